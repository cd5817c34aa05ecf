//! The files that a nightly job loads into a table with keys.

use crate::support::{Ran, Scratch};

const SETUP: &str = "CREATE TABLE t (id INT PRIMARY KEY, day DATE, paid DECIMAL(8,2) CONSTRAINT positive CHECK (paid > 0),
    source TEXT DEFAULT 'feed')";

fn load(scratch: &Scratch, file: &str, options: &[&str]) -> Ran {
    scratch.write("in.csv", file);
    scratch.run(&[&["load", "db", "t", "in.csv"], options].concat())
}

fn contents(scratch: &Scratch) -> String {
    let query = "SELECT string_agg(concat_ws(' ', id, day, paid), '; ' ORDER BY id) FROM t";
    let csv = scratch.run(&["sql", "db", "--format", "csv", "-c", query]).succeeded().out;
    csv.lines().last().unwrap().trim_matches('"').to_owned()
}

#[test]
fn a_broken_rule_names_its_constraint_and_line() {
    let scratch = Scratch::initialised();
    scratch.sql(SETUP).succeeded();
    load(&scratch, "id,paid\n1,5\n", &[]).succeeded();
    for (file, reasons) in [
        ("id,paid\n2,5\n\n1,5\n", ["t_pkey", "line 4"]),
        ("id,paid\n2,5\n3,5\n2,6\n", ["t_pkey", "line 4"]),
        ("Claims\n\nid,paid\n2,5\n3,-5\n", ["positive", "line 5"]),
    ] {
        for options in [&[][..], &["--dry-run"]] {
            let ran = load(&scratch, file, options);
            reasons.iter().for_each(|reason| ran.failed(1, reason));
        }
    }
    let before = scratch.objects();
    load(&scratch, "id,paid\n2,5\n", &["--dry-run"]).succeeded();
    assert_eq!((scratch.objects(), contents(&scratch)), (before, "1 5.00".into()));
    assert!(scratch.sql("SELECT source FROM t").succeeded().out.contains("feed"));
}

#[test]
fn an_upsert_goes_by_the_primary_key_and_the_last_row_can_win() {
    let scratch = Scratch::initialised();
    scratch.sql(SETUP).succeeded();
    let file = "id,day,paid,source\n1,,5,\n2,,6,\n1,,7,\nTotal,,18,\n";
    load(&scratch, file, &["--mode", "upsert", "--last-wins"]).failed(1, "line 5");
    load(&scratch, file, &["--mode", "upsert", "--skip-footer", "1"]).failed(1, "--last-wins");
    for _ in 0..2 {
        load(&scratch, file, &["--mode", "upsert", "--skip-footer", "1", "--last-wins"])
            .succeeded();
        assert_eq!(contents(&scratch), "1 7.00; 2 6.00");
    }
}

#[test]
fn a_table_remembers_how_its_files_spell_dates_and_numbers() {
    let scratch = Scratch::initialised();
    scratch.sql(SETUP).succeeded();
    let ambiguous = "id;day;paid\n2;02/03/2026;1.234\n";
    load(&scratch, ambiguous, &[]).failed(1, "day");
    load(&scratch, "id;day;paid\n1;25/03/2026;1.000,50\n", &[]).succeeded();
    load(&scratch, ambiguous, &[]).succeeded();
    assert_eq!(contents(&scratch), "1 2026-03-25 1000.50; 2 2026-03-02 1234.00");
}
