//! `veilql advise`.

use serde_json::{Value, json};

use super::staff;
use crate::support::{Scratch, TRUST_HOST};

const QUERIES: &str = "
    SELECT pay FROM staff WHERE age BETWEEN 25 AND 30 ORDER BY age LIMIT 9;
    SELECT sum(cost) FROM staff JOIN visits ON id = person WHERE lower(email) = 'p1@example.org';
    SELECT smoker, count(*) FROM staff GROUP BY smoker ORDER BY smoker LIMIT 1;
    SELECT \"order\" FROM visits ORDER BY cost;
    DELETE FROM visits WHERE cost > 1000";
const BY_DEFAULT: [&str; 5] =
    ["advise", "staff.csv", "visits=log*.csv", "--queries", "queries.sql"];
/// Whatever moves work to the host, however much it shows or little it saves.
const ANYTHING: [&str; 3] = ["--untimed", "--max-recovered=100", "--trust-host"];

fn scratch() -> Scratch {
    let scratch = Scratch::new();
    staff(&scratch);
    let rows: String = (0..500).map(|it| format!("p{it},{it},1,2024-02-29T08:00:00Z\n")).collect();
    scratch.write("log1.csv", format!("person,cost,Order,at\n{rows}"));
    scratch.write("queries.sql", QUERIES);
    scratch
}

fn advice(scratch: &Scratch, flags: &[&str]) -> Value {
    let ran = scratch.run(&[&BY_DEFAULT[..], &["--format", "json"], flags].concat());
    serde_json::from_str(&ran.succeeded().out).unwrap()
}

fn protections(advice: &Value) -> Vec<String> {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let columns = advice["columns"].as_array().unwrap().iter();
    columns.map(|it| format!("{} {}", text(&it["column"]), text(&it["protection"]))).collect()
}

#[test]
fn the_schema_is_the_least_that_moves_the_work_and_can_be_used_as_it_is() {
    let scratch = scratch();
    let advice = advice(&scratch, &ANYTHING);
    let expected =
        ["id DET(staff_id)", "smoker DET", "age OPE", "email DET LOWER", "person DET(staff_id)"];
    assert_eq!(protections(&advice), expected);
    assert_eq!(
        advice["host_operators"],
        json!([["filter", "top-k"], ["filter", "join"], ["aggregate"], [], null])
    );

    let attacks =
        |column: usize, attack: &str| advice["columns"][column]["attacks"][attack].as_f64();
    assert_eq!([attacks(0, "frequency"), attacks(0, "sorting")], [Some(1.0 / 2000.0), None]);
    assert_eq!([attacks(1, "guessing"), attacks(1, "frequency")], [Some(0.8), Some(1.0)]);
    assert_eq!([attacks(2, "frequency"), attacks(2, "sorting")], [Some(1.0 / 40.0), Some(1.0)]);

    let ran = scratch.run(&[&BY_DEFAULT[..], &ANYTHING].concat()).succeeded();
    assert!(ran.err.contains("this schema gives away staff.smoker, staff.age;"), "{ran:?}");
    assert!(!scratch.path("keyring").exists());
    scratch.write("schema.sql", ran.out);
    scratch.write("queries.sql", format!("{TRUST_HOST}; {QUERIES}"));
    let script = "veilql init db; veilql sql db -f schema.sql; veilql load db staff staff.csv
        veilql load db visits log1.csv; veilql sql db -f queries.sql --receipt receipts";
    scratch.shell(script).succeeded();
    let receipts = std::fs::read_to_string(scratch.path("receipts")).unwrap();
    let operators = |line| serde_json::from_str::<Value>(line).unwrap()["host_operators"].take();
    let expected = json!([
        [],
        ["filter", "scan", "top-k"],
        ["filter", "join", "scan"],
        ["aggregate", "scan"],
        [],
        []
    ]);
    assert_eq!(receipts.lines().map(operators).collect::<Value>(), expected);
}

#[test]
fn unless_the_host_is_trusted_only_what_it_can_select_by_earns_tokens() {
    let advice = advice(&scratch(), &ANYTHING[..2]);
    let expected = ["id DET(staff_id)", "age ORE", "email DET LOWER", "person DET(staff_id)"];
    assert_eq!(protections(&advice), expected);
    assert_eq!(
        advice["host_operators"],
        json!([["filter"], ["filter", "semi-join"], [], [], null])
    );
}

#[test]
fn by_default_nothing_is_proposed_that_falls_to_an_attack_or_does_not_pay() {
    let scratch = scratch();
    let advice = advice(&scratch, &[]);
    // On so few rows, tokens are more to read than the columns that they spare.
    assert!(protections(&advice).iter().all(|it| it.ends_with(" SEALED")), "{advice}");
    let columns = advice["columns"].as_array().unwrap();
    let column = |name: &str| columns.iter().find(|it| it["column"] == name).unwrap();
    assert_eq!([&column("age")["withheld"][0], &column("id")["unpaid"]], ["OPE", "DET"]);
    assert!(column("id")["added_bytes"].as_u64().unwrap() > 16 * 2000);
    assert_eq!(advice["stored_bytes"]["proposed"], advice["stored_bytes"]["sealed"]);

    let ran = scratch.run(&BY_DEFAULT).succeeded();
    assert!(
        ran.out.contains("Not DET, which does not pay: it adds") && ran.err.is_empty(),
        "{ran:?}"
    );
}

#[test]
fn a_limit_or_a_policy_leaves_more_to_the_trusted_stage() {
    let scratch = scratch();
    let joined = ["id DET(staff_id)", "email DET LOWER", "person DET(staff_id)"];
    let limited = [joined[0], "smoker SEALED", "age ORE", joined[1], joined[2]];
    assert_eq!(protections(&advice(&scratch, &["--untimed", "--trust-host"])), limited);
    let without_ope = [joined[0], "smoker DET", "age ORE", joined[1], joined[2]];
    assert_eq!(
        protections(&advice(&scratch, &[&ANYTHING[..], &["--policy=no OPE"]].concat())),
        without_ope
    );
    assert_eq!(protections(&advice(&scratch, &["--policy", "always strict"])), [""; 0]);

    for (queries, reason) in [
        ("SELECT 1; SELECT * FROM staf", "query 2: "),
        ("SELECT 1 FROM staff WHERE age = ?", "a typical constant"),
        ("-- none", "no queries"),
    ] {
        scratch.write("queries.sql", queries);
        scratch.run(&BY_DEFAULT).failed(1, reason);
    }
}

#[test]
fn tests_against_constants_get_the_schemes_that_hide_at_rest() {
    let scratch = scratch();
    let proposed = |queries: &str, flags: &[&str]| {
        scratch.write("queries.sql", queries);
        protections(&advice(&scratch, &[&ANYTHING[..], flags].concat()))
    };
    let queries = "SELECT avg(pay) FROM staff WHERE age < 30;
        SELECT pay FROM staff WHERE id IN ('p1', 'p2'); SELECT pay FROM staff WHERE matches(email, 'p1')";
    assert_eq!(proposed(queries, &[]), ["id KEYWORDS", "age ORE", "email KEYWORDS"]);
    let ran = scratch.run(&[&BY_DEFAULT[..], &ANYTHING].concat()).succeeded();
    assert!(ran.out.contains("Not OPE, under which 100%") && !ran.err.contains("gives away"));
    assert!(ran.out.contains("For: index search in query 3."), "{ran:?}");
    scratch.write("schema.sql", ran.out);
    scratch
        .shell("veilql init db; veilql sql db -f schema.sql; veilql sql db -f queries.sql")
        .succeeded();
    assert_eq!(proposed(queries, &["--policy", "no pruning"]), ["id DET", "age ORE"]);
    assert_eq!(
        proposed(queries, &["--policy", "always strict"]),
        ["id KEYWORDS", "email KEYWORDS"]
    );

    // An index cannot serve these, or would take a join from the host.
    assert_eq!(proposed("SELECT pay FROM staff WHERE id <> 'p1'", &[]), ["id DET"]);
    let joined = "SELECT cost FROM staff JOIN visits ON id = person WHERE email = 'x'";
    assert_eq!(proposed(joined, &[])[1], "email DET");
}

#[test]
fn lower_and_domains_go_to_the_right_columns() {
    let scratch = Scratch::new();
    ["a", "a_b"]
        .iter()
        .for_each(|it| _ = scratch.write(&format!("{it}.csv"), "b_c,c,email\n1,x,y\n"));
    scratch.write("z.csv", "n,t\n1,x\n");
    let queries = "SELECT 1 FROM (SELECT email AS e FROM a) WHERE lower(e) = 'x';
        SELECT 1 FROM a_b WHERE email = 'x'; SELECT lower(email) FROM a_b WHERE email IS NOT NULL;
        SELECT 1 FROM a WHERE b_c IN (SELECT n FROM z); SELECT 1 FROM a_b WHERE c IN (SELECT t FROM z)";
    scratch.write("q.sql", queries);
    let ran = scratch.run(
        &[&["advise", "a.csv", "a_b.csv", "z.csv", "-q", "q.sql", "--format=json"][..], &ANYTHING]
            .concat(),
    );
    let expected = [
        "b_c DET(a.b_c)",
        "email DET LOWER",
        "c DET(a_b.c)",
        "email DET",
        "n DET(a.b_c)",
        "t DET(a_b.c)",
    ];
    assert_eq!(protections(&serde_json::from_str(&ran.succeeded().out).unwrap()), expected);
}

#[test]
fn a_column_falls_with_its_domain() {
    let scratch = scratch();
    scratch.write("ages.csv", "years\n21\n33\n38\n50\n58\n");
    scratch.write("q.sql", "SELECT pay FROM staff JOIN ages ON age = years WHERE age < 30");
    let ran = scratch
        .run(&[&["advise", "staff.csv", "ages.csv", "-q", "q.sql"][..], &ANYTHING].concat())
        .succeeded();
    assert!(ran.out.contains("wherever it has a value of staff.age"), "{ran:?}");
    assert!(ran.err.contains("gives away ages.years, staff.age;"), "{ran:?}");
}
