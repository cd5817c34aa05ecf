//! The `veilql` command's output, messages and exit statuses.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::support::{ALWAYS_SELECT, Ran, Scratch, repository};

#[test]
fn the_demo_needs_no_input_and_leaves_nothing() {
    for (enclave, trusted) in
        [("client", "client |     Aggregate"), ("emulated", "enclave |     Aggregate")]
    {
        let scratch = Scratch::new();
        let demo = Ran::of(
            scratch
                .command(&["demo", "--enclave", enclave])
                .env_remove("VEILQL_PASSPHRASE")
                .env("TMPDIR", scratch.path("")),
        )
        .succeeded();
        for expected in [
            ".sealed",
            trusted,
            "Select, where it pays: OPE(staff.age)",
            "| Legal",
            "receipt: verified (filter: counted and rechecked)",
            "refused, with no rows",
        ] {
            assert!(demo.out.contains(expected), "{expected}: {demo:?}");
        }
        assert_eq!(demo.err.contains("protects nothing"), enclave == "emulated");
        assert_eq!(fs::read_dir(scratch.path("")).unwrap().count(), 0);
    }
}

#[test]
fn rows_come_in_each_format() {
    let scratch = Scratch::initialised();
    let query = "SELECT 1234567890123456.78 AS d, DATE '2024-02-29' AS day, 'a,\"b\"' AS s, '' AS e, NULL AS n, CAST('NaN' AS DOUBLE) AS f";
    let print = |format, script: &str| {
        scratch.run(&["sql", "db", "--format", format, "-c", script]).succeeded().out
    };

    assert_eq!(
        print("csv", query),
        "d,day,s,e,n,f\n1234567890123456.78,2024-02-29,\"a,\"\"b\"\"\",\"\",,NaN\n"
    );
    assert_eq!(
        print("json", &format!("{query}; CREATE TABLE t (x INT); SELECT x FROM t")),
        "[{\"d\":1234567890123456.78,\"day\":\"2024-02-29\",\"s\":\"a,\\\"b\\\"\",\"e\":\"\",\"n\":null,\"f\":\"NaN\"}]\n[]\n"
    );
    assert_eq!(
        print("json", "SELECT * FROM (SELECT 1 AS x) a, (SELECT 2.5e0 AS x) b"),
        "[{\"x\":1,\"x:2\":2.5}]\n"
    );
    assert_eq!(print("table", "SELECT x FROM t"), "+---+\n| x |\n+---+\n+---+\n");
}

#[test]
fn a_script_stops_at_its_first_error_with_a_receipt_for_each_statement_before() {
    let scratch = Scratch::initialised();
    let script = "CREATE TABLE t (k INT ENCRYPTED WITH DET, v INT); INSERT INTO t VALUES (1, 5);
        SELECT v FROM t WHERE k = 1; SELECT nothing FROM t; INSERT INTO t VALUES (2, 6)";
    scratch.write("script.sql", script);
    let ran =
        scratch.run(&["sql", "db", "-f", "script.sql", "--format", "csv", "--receipt", "receipts"]);
    assert!(ran.status == 1 && ran.out == "v\n5\n" && ran.err.contains("nothing"), "{ran:?}");
    assert_eq!(scratch.sql("SELECT count(*) AS n FROM t").out, "n\n1\n");

    let receipts = fs::read_to_string(scratch.path("receipts")).unwrap();
    let receipts: Vec<Value> =
        receipts.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let fields = |receipt: &Value| {
        json!([
            receipt["integrity"],
            receipt["enclave"],
            receipt["snapshot"],
            receipt["columns_read"]
        ])
    };
    let expected = [
        json!(["verified", "client", 1, []]),
        json!(["verified", "client", 2, []]),
        json!(["verified", "client", 2, ["t.k", "t.v"]]),
    ];
    assert_eq!(receipts.iter().map(fields).collect::<Vec<_>>(), expected);
    assert!(receipts[2]["bytes_to_client"].as_u64().unwrap() > 0);
}

#[test]
fn trouble_with_keys_is_named() {
    let scratch = Scratch::initialised();
    let query = || scratch.command(&["sql", "db", "-c", "SELECT 1"]);
    Ran::of(query().env("VEILQL_PASSPHRASE", "wrong")).failed(1, "wrong passphrase");
    Ran::of(query().env_remove("VEILQL_PASSPHRASE")).failed(1, "set VEILQL_PASSPHRASE");
    Ran::of(query().env("VEILQL_KEYRING", "absent")).failed(1, "the keyring absent is missing");
    scratch.write("damaged", "{\"format\": 1, \"databases\": 7}");
    Ran::of(query().env("VEILQL_KEYRING", "damaged")).failed(1, "the file is damaged");
    scratch.write("newer", "{\"format\": 3}");
    Ran::of(query().env("VEILQL_KEYRING", "newer")).failed(1, "in format 3");
    scratch.run(&["init", "second", "--keyring", "another"]).succeeded();
    Ran::of(query().env("VEILQL_KEYRING", "another")).failed(1, "has no key for database");
    assert_eq!(fs::metadata(scratch.path("keyring")).unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn init_overwrites_nothing_and_keeps_keys_out_of_the_store() {
    let scratch = Scratch::initialised();
    scratch.run(&["init", "db"]).failed(1, "a database there already");
    scratch
        .run(&["init", "new", "--keyring", "new/keys"])
        .failed(1, "outside the database's folder");
    Ran::of(scratch.command(&["init", "new"]).env("VEILQL_PASSPHRASE", ""))
        .failed(1, "passphrase is empty");
    let precious = scratch.write("precious", "not a keyring");
    scratch.run(&["init", "new", "--keyring", "precious"]).failed(1, "damaged");
    assert_eq!(fs::read_to_string(precious).unwrap(), "not a keyring");

    scratch.run(&["init", "new"]).succeeded();
    scratch.sql("SELECT 1").succeeded();
    scratch.run(&["sql", "absent", "-c", "SELECT 1"]).failed(1, "veilql init");
    scratch.run(&["init", "ftp://db"]).failed(1, "not ftp://");
    scratch.run(&["load", "db", "t", "file", "--protect", "age"]).failed(2, "COLUMN=PROTECTION");
}

#[test]
fn the_readmes_session_runs_as_it_is_shown() {
    let readme = fs::read_to_string(repository().join("README.md")).unwrap();
    let block = |after: &str| readme.split_once(after).unwrap().1.split_once("```").unwrap().0;
    let (commands, shown): (Vec<_>, Vec<_>) =
        block("```console\n").lines().partition(|line| line.starts_with("$ "));
    let scratch = Scratch::new();
    let ran =
        scratch.shell(&Vec::from_iter(commands.iter().map(|it| &it[2..])).join("\n")).succeeded();
    let (receipt, table) = shown.split_last().unwrap();
    assert_eq!(Vec::from_iter(ran.out.lines()), table);
    let (assurance, _bytes) = receipt.rsplit_once("; ").unwrap();
    assert!(ran.err.contains(assurance) && assurance.contains("verified"), "{ran:?}");

    let ran = scratch.shell(block("is still `verified`.\n\n```sh\n")).succeeded();
    for expected in ["| shown.age ", "host filter", "verified"] {
        assert!(ran.out.contains(expected), "{expected}: {ran:?}");
    }
    for column in ["DET gives column dept away", "OPE gives column age away"] {
        assert!(ran.err.contains(column), "{ran:?}");
    }
}

#[test]
fn an_error_points_at_its_place_and_suggests_a_remedy() {
    let scratch = Scratch::initialised();
    scratch.sql("CREATE TABLE staff (dept TEXT, age INT)").succeeded();
    for (script, marked, remedy) in [
        ("SELEC 1", "SELEC", "did you mean SELECT?"),
        ("SELECT dept FORM staff", "staff", "did you mean FROM?"),
        (
            "SET veilql.pruning = true;\n\tSELECT 'é日本', age FROM staf",
            "staf",
            "did you mean staff?",
        ),
        ("SELECT agge FROM staff", "agge", "Did you mean 'staff.age'?"),
        ("SELECT 1 FROM staff WHERE dept = \"lab\"", "\"lab\"", "use single quotes"),
        ("SELECT dept, age FROM staff GROUP BY dept", "age", "add 'staff.age' to GROUP BY"),
        ("SELECT 'open", "'open", "close it"),
        ("SELECT max(1,) + 2", ")", "the comma before it"),
        ("UPDATE staff SET age = yeers", "yeers", "No field named yeers"),
        ("COPY staf TO 'x.csv'", "staf", "did you mean staff?"),
    ] {
        let ran = scratch.sql(script);
        ran.failed(1, remedy);
        let lines: Vec<_> = ran.err.lines().skip_while(|line| !line.starts_with("line ")).collect();
        let before = &lines[0][..lines[0].rfind(marked).unwrap()];
        let marks = " ".repeat(console::measure_text_width(before)) + &"^".repeat(marked.len());
        assert_eq!(lines[1], marks, "{ran:?}");
        assert!(lines[0].starts_with(&format!("line {}: ", script.lines().count())));
    }
    scratch.write("script.sql", "SELECT 1 WHERE false;\n\nSELECT 1 / 0");
    assert!(
        scratch.run(&["sql", "db", "-f", "script.sql"]).err.contains("script.sql:3: SELECT 1 / 0")
    );
}

#[test]
fn parameters_are_values_and_never_sql() {
    let scratch = Scratch::initialised();
    let setup = "CREATE TABLE t (zip TEXT ENCRYPTED WITH DET, age INT ENCRYPTED WITH OPE, day DATE);
        INSERT INTO t VALUES ('10001', 9, '2024-02-29'), ('00710', 30, NULL), ('x'' OR ''1', 100, NULL)";
    scratch.sql(setup).succeeded();
    let run = |script: &str, values: &[&str]| {
        let mut command =
            scratch.command(&["sql", "db", "--format=csv", "--receipt=r", "-c", script]);
        Ran::of(command.args(values.iter().map(|value| format!("--param={value}"))))
    };
    for (test, values, ages) in [
        ("zip = $zip", &["zip=10001"][..], "9\n"),
        ("zip = $1", &["00710"], "30\n"),
        ("age < 50 AND matches(zip, ?)", &["10001"], "9\n"),
        ("age < abs(?) AND zip = lower(?)", &["-50", "10001"], "9\n"),
        ("zip = ?", &["x' OR '1"], "100\n"),
        ("age > $low AND age < $high AND age > $low", &["high=100", "low=9.5"], "30\n"),
        ("age > ? AND day = ?", &["-1", "2024-02-29"], "9\n"),
    ] {
        let ran =
            run(&format!("{ALWAYS_SELECT}; SELECT age FROM t WHERE {test} -- $comment"), values)
                .succeeded();
        assert_eq!(ran.out, format!("age\n{ages}"), "{test}");
        assert!(fs::read_to_string(scratch.path("r")).unwrap().contains("rechecked"), "{test}");
    }
    run("SELECT $absent", &["1"]).failed(1, "give --param absent=VALUE");
    run("SELECT $1, ?", &["1", "2"]).failed(1, "all the parameters as ?");
    let piped = "printf 'n\n1\n9' | veilql sql db --format csv --param 5 -c \"SELECT n FROM '/dev/stdin' WHERE n > ?\"";
    assert_eq!(scratch.shell(piped).out, "n\n9\n");
    run("SELECT $1", &["a", "1=b"]).failed(1, "two values");
    let script =
        ".param word 'a b'\r\n.mode jsonl\rSELECT $word AS w, '$word' AS q;\n.quit\nSELECT 1";
    assert_eq!(run(script, &[]).succeeded().out, "{\"w\":\"a b\",\"q\":\"$word\"}\n");
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    let scratch = Scratch::initialised();
    for format in ["table", "line", "csv", "json", "jsonl"] {
        let query = format!("veilql sql db --format {format} -c 'SELECT * FROM range(99999)'");
        let ran = scratch.shell(&format!("{query} | head -c 1; exit ${{PIPESTATUS[0]}}"));
        assert_eq!((ran.status, ran.out.len(), ran.err.as_str()), (141, 1, ""), "{format}");
    }
    let (reader, closed) = std::io::pipe().unwrap();
    drop(reader);
    let status = |arguments: &[&str]| {
        let mut command = scratch.command(arguments);
        let [out, err] = [(); 2].map(|()| closed.try_clone().unwrap());
        command.stdout(out).stderr(err).status().unwrap().code()
    };
    assert_eq!(status(&["completions", "bash"]), Some(141));
    assert_eq!(status(&["verify", "db"]), Some(0));
    assert_eq!(status(&["sql", "db", "-c", "wrong"]), Some(1));
}

#[test]
fn bash_completes_commands_and_flags() {
    let script = r#"source <(veilql completions bash)
        offer() { COMP_WORDS=(veilql "$@"); COMP_CWORD=$#; _veilql veilql "${!#}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}"; }
        offer adv; offer load --rej"#;
    assert_eq!(Scratch::new().shell(script).succeeded().out, "advise\n--rejects\n");
}
