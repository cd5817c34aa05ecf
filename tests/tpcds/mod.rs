//! The 99 queries on small data. The harness compares each answer with that on plaintext, and
//! that with DuckDB's.

use std::path::Path;

use serde_json::Value;

use crate::support::{Nodes, Scratch, repository};

/// Writes the 99 queries into a folder, with the changes of `parameters.txt`.
fn write_queries(folder: &Path) {
    let mut queries = veilql_tpcds::queries(None, &[]).unwrap();
    for line in include_str!("parameters.txt").lines().filter(|line| !line.starts_with('#')) {
        let [number, part, other] = Vec::from_iter(line.split(" | ")).try_into().unwrap();
        let text = queries.get_mut(&number.parse().unwrap()).unwrap();
        let one_line = Vec::from_iter(text.split_whitespace()).join(" ");
        assert!(one_line.contains(part), "{line}");
        *text = one_line.replace(part, other);
    }
    std::fs::create_dir(folder).unwrap();
    for (number, text) in queries {
        std::fs::write(folder.join(format!("q{number}.sql")), text).unwrap();
    }
}

/// Runs the harness, and returns its report and its contenders.
fn report(scratch: &Scratch, arguments: &[&str]) -> (Value, Vec<Value>) {
    write_queries(&scratch.path("queries"));
    let fixed =
        ["tpcds", "--scale", "0.03", "--runs", "1", "--queries", "queries", "--output", "out"];
    let ran = scratch.run(&[&fixed, arguments].concat()).succeeded();
    assert!(ran.out.contains("not official TPC results"), "{ran:?}");
    let read = |name: &str| std::fs::read_to_string(scratch.path("out").join(name)).unwrap();
    assert!(read("report.svg").contains("<circle"));
    let report: Value = serde_json::from_str(&read("report.json")).unwrap();
    assert_eq!(count(&report["rows"], |rows| *rows != 0), 99, "{}", report["rows"]);
    let contenders = report["contenders"].as_array().unwrap().clone();
    (report, contenders)
}

fn count(by_query: &Value, counts: impl Fn(&Value) -> bool) -> usize {
    by_query.as_object().unwrap().values().filter(|value| counts(value)).count()
}

fn check_all_99(setups: &str, placement: &str) {
    let python = repository().join("scripts/python");
    let python = python.to_str().unwrap();
    let arguments =
        ["--setup", setups, "--placement", placement, "--no-strict", "--oracle", python];
    let (_, contenders) = report(&Scratch::new(), &arguments);
    let due =
        setups.split(',').map(|setup| if matches!(setup, "sealed" | "clustered") { 1 } else { 2 });
    assert_eq!(contenders.len(), due.sum::<usize>());
    for contender in contenders {
        let (setup, queries) = (contender["setup"].as_str().unwrap(), &contender["queries"]);
        let right = |outcome: &Value| {
            outcome["fault"].is_null() && outcome["receipt"]["enclave"] == placement
        };
        assert_eq!(count(queries, right), 99);

        let on_host = |operator: &'static str| {
            count(queries, |outcome| {
                outcome["receipt"]["host_operators"].as_array().unwrap().contains(&operator.into())
            })
        };
        let joined = count(queries, |outcome| outcome["largest_table_joined_on_host"] == true);
        let as_declared = match setup {
            _ if contender["trust_host"] == false => {
                count(queries, |it| it["receipt"]["integrity"] == "verified") == 99
            }
            "sgx" => on_host("filter") == 0 && on_host("join") > 0,
            _ => joined >= 80,
        };
        assert!(as_declared, "{setup}: {joined} joined, {} filtered", on_host("filter"));
    }
}

#[test]
fn every_answer_is_right_in_the_client() {
    check_all_99("clustered,ope,sgx", "client");
}

#[test]
fn every_answer_is_right_in_the_enclave() {
    check_all_99("det", "emulated");
}

#[test]
fn every_answer_is_right_on_a_cluster() {
    let scratch = Scratch::new();
    let nodes = Nodes::start(&scratch, &["--allow-files"]);
    let arguments =
        ["--cluster", nodes.address(), "--store", "db", "--setup", "sealed", "--no-strict"];
    let (report, contenders) = report(&scratch, &arguments);
    let is_right = |outcome: &Value| {
        outcome["fault"].is_null() && outcome["receipt"]["integrity"] == "host-trusted"
    };
    let on_both = |outcome: &Value| {
        let executors = outcome["receipt"]["cluster"]["executors"].as_array().unwrap();
        executors.iter().filter(|executor| executor["tasks"] != 0).count() == 2
    };
    assert_eq!(count(&contenders[0]["queries"], is_right), 99);
    // A query whose tables have one split each may have one task at a time.
    assert!(count(&contenders[0]["queries"], on_both) >= 60);
    assert!(nodes.tasks_run().iter().all(|&tasks| tasks > 99));
    // A plan that mixes VeilQL's functions with DataFusion's operators may match neither oracle.
    assert!(count(&report["not_on_ballista"], |_| true) < 20, "{}", report["not_on_ballista"]);
}

#[test]
fn a_query_in_a_new_process_is_checked_and_has_its_own_baseline() {
    let scratch = Scratch::new();
    scratch.write("q1.sql", "SELECT count(*) AS n, random() AS r FROM reason");
    let fixed = ["--scale", "0.01", "--setup", "sealed", "--runs", "1", "--no-strict"];
    let ran = scratch.run(&[&["tpcds", "--queries", ".", "--new-process"], &fixed[..]].concat());
    assert!(ran.status == 1 && ran.err.contains("query 1, sealed new process: row 1"), "{ran:?}");
    let report = std::fs::read(scratch.path("tpcds-report/report.json")).unwrap();
    let report: Value = serde_json::from_slice(&report).unwrap();
    assert_eq!(count(&report["baseline_in_new_process"], |times| times[0].is_f64()), 1);
    assert_eq!(report["contenders"][1]["queries"]["1"]["is_verified"], true);
}

#[test]
fn a_wrong_answer_fails_the_run_and_bad_options_are_named() {
    let scratch = Scratch::new();
    let run = |arguments: &[&str]| scratch.run(&[&["tpcds", "--queries", "."], arguments].concat());
    run(&[]).failed(1, "there is no .sql file");
    scratch.write("q7.sql", "SELECT random() AS r FROM reason LIMIT 1;");
    run(&["--only", "8"]).failed(1, "there is no query 8");
    run(&["--scale", "0"]).failed(2, "from 0.01");
    run(&["--duckdb", "absent"]).failed(1, "absent");

    let ran = run(&["--scale", "0.01", "--setup", "sealed", "--runs", "1"]);
    assert!(ran.status == 1 && ran.err.contains("query 7, sealed strict: row 1"), "{ran:?}");
    assert!(ran.out.contains("0 of 1"), "{ran:?}");

    scratch.write("q7.sql", "SELECT version() AS v");
    let python = repository().join("scripts/python");
    let ran = run(&["--scale", "0.01", "--setup", "sealed", "--oracle", python.to_str().unwrap()]);
    assert!(ran.status == 1 && ran.err.contains("DuckDB disagrees"), "{ran:?}");
}
