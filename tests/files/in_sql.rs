//! Local files in queries, and export.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use veilql::{Database, ErrorKind, Placement};

use crate::support::{PLACEMENTS, Scratch, Server, Wiretap, contains, leak, refused, rows};

#[tokio::test]
async fn a_local_file_is_joined_and_never_reaches_the_host() {
    for placement in PLACEMENTS {
        let scratch = Scratch::new();
        let server = Server::start(&scratch, &["--enclave", "emulated"]);
        let wiretap = Wiretap::before(server.address());
        let options = scratch.options(placement).danger_trust_emulated();
        let database = Database::create(wiretap.url(), &options).await.unwrap();
        let setup = "CREATE TABLE t (k TEXT ENCRYPTED WITH DET, open TEXT PLAIN, n INT);
            INSERT INTO t VALUES ('zq9x 1', 'a', 1), ('b', 'b', 2)";
        rows(&database, setup).await;
        let lines: String = (0..20_000).map(|row| format!("zq9x {row};{row},5\n")).collect();
        let file = scratch.write("zq9x List.csv", format!("Key;Bonus\nb;7,0\n{lines}"));
        let (file, before) = (file.display(), wiretap.heard().len());

        for (query, expected) in [
            (
                format!("SELECT n, bonus FROM t JOIN '{file}' ON k = zq9x_list.key ORDER BY n"),
                &["1|1.5", "2|7.0"][..],
            ),
            (format!("SELECT n FROM t JOIN '{file}' f ON open = f.key WHERE k <> 'x'"), &["2"]),
            (
                format!("SELECT n FROM t JOIN '{file}' f ON open = f.key WHERE f.key = 'zq9x 1'"),
                &[],
            ),
            (
                format!(
                    "SELECT max(bonus) FROM read_file('{file}', text = 'bonus') WHERE key IN (SELECT open FROM t)"
                ),
                &["7,0"],
            ),
            (
                format!(
                    "UPDATE t SET n = bonus FROM '{file}' f WHERE k = f.key; SELECT max(n) FROM t"
                ),
                &["7"],
            ),
        ] {
            assert_eq!(rows(&database, &query).await, expected, "{query}");
        }
        let heard = wiretap.heard();
        assert_eq!(leak(&heard), None);
        // With an enclave it travels, sealed; and then the wiretap sees that it does.
        assert_eq!(heard.len() - before < 100_000, placement == Placement::Client);

        let view = format!("CREATE VIEW v AS SELECT * FROM '{file}'");
        refused(database.sql(&view).await, ErrorKind::Invalid, "as in a view");
    }
}

#[test]
fn text_that_a_spreadsheet_would_run_stays_text() {
    let scratch = Scratch::initialised();
    let query = "SELECT * FROM (VALUES ('=1+1', -1), ('+1', -2), ('-A1', NULL), ('@SUM(1,2)', 0),
        (' =1', 0), (chr(9) || 'x', 0), ('a=b', 0)) AS t(\"=name\", n)";
    let guarded =
        "'=name,n\n'=1+1,-1\n'+1,-2\n'-A1,\n\"'@SUM(1,2)\",0\n\"' =1\",0\n\"'\tx\",0\na=b,0\n";
    let raw = guarded.replace('\'', "");

    let ran = scratch.sql(query);
    assert!(ran.out == guarded && ran.err.contains("6 values got a leading '"), "{ran:?}");
    assert_eq!(scratch.run(&["sql", "db", "--format=csv", "--raw", "-c", query]).out, raw);
    scratch
        .sql(&format!("COPY ({query}) TO 'a.csv'; COPY ({query}) TO 'b' (FORMAT CSV, RAW)"))
        .succeeded();
    let read = |name| fs::read_to_string(scratch.path(name)).unwrap();
    assert_eq!([read("a.csv"), read("b")], [guarded, &raw]);
}

#[test]
fn an_export_goes_only_where_it_should_and_holds_only_its_rows() {
    let scratch = Scratch::initialised();
    let setup = "CREATE TABLE t AS VALUES (1, 'the first long value'), (2, 'zq9x, a long secret')";
    scratch.sql(setup).succeeded();
    symlink(scratch.path("db/later.csv"), scratch.path("link.csv")).unwrap();
    symlink(scratch.path(""), scratch.path("db/away")).unwrap();
    for (target, reason) in [
        ("'db/away/t.csv'", "where the host would read it"),
        ("'state.history' (FORMAT csv)", "the state file"),
        ("'db/data/../t.csv'", "where the host would read it"),
        ("'link.csv'", "where the host would read it"),
        ("'./keyring' (FORMAT json)", "is the keyring"),
        ("'s3://bucket/t.csv'", "only on this machine"),
        ("'t.xlsx'", "must be csv, tsv"),
        ("'t.parquet' (HEADER false)", "header is no option here"),
    ] {
        scratch.sql(&format!("COPY t TO {target}")).failed(1, reason);
    }

    fs::remove_file(scratch.path("db/away")).unwrap();

    let hidden = "SELECT [column2] AS a, nullif(column2, column2) AS b FROM t WHERE column1 = 1
        UNION ALL SELECT NULL, nullif(column2, column2) FROM t";
    scratch.sql(&format!("COPY ({hidden}) TO 't.arrow'")).succeeded();
    let exported = fs::read(scratch.path("t.arrow")).unwrap();
    assert!(contains(&exported, b"the first long value") && leak(&exported).is_none());
    assert_eq!(fs::metadata(scratch.path("t.arrow")).unwrap().permissions().mode() & 0o777, 0o600);

    fs::write(&scratch.objects_of_kind("sealed")[0], "altered").unwrap();
    scratch.sql("COPY t TO 't.arrow'").failed(3, "integrity");
    assert_eq!(fs::read(scratch.path("t.arrow")).unwrap(), exported);
}

#[test]
fn an_export_that_fails_leaves_the_older_file_whole() {
    let scratch = Scratch::initialised();
    let copy = "veilql sql db -c \"COPY (SELECT * FROM range(100000)) TO 'out/t.csv'\"";
    scratch.shell("mkdir out; echo older > out/t.csv; chmod 640 out/t.csv").succeeded();
    scratch.shell(&format!("trap '' XFSZ; ulimit -f 64; {copy}")).failed(1, "File too large");
    assert_eq!(scratch.shell("ls -A out; cat out/t.csv").out, "t.csv\nolder\n");
    let replaced = scratch.shell(&format!("{copy}; stat -c %a out/t.csv; wc -l < out/t.csv"));
    assert_eq!(replaced.out, "640\n100001\n");
}
