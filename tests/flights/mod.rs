//! The 336,776 flights that left New York in 2013, through the command line, against DuckDB.

use serde_json::Value;

use crate::support::{Scratch, repository, run_script};

const PROTECTIONS: [(&str, &str); 4] = [
    (
        "flights",
        "carrier=det(carrier),tailnum=det(plane),dest=det(airport),origin=det(airport),month=det,dep_delay=ope,distance=ope,time_hour=ope",
    ),
    ("airlines", "carrier=det(carrier)"),
    ("airports", "faa=det(airport),alt=ope,lat=ope"),
    ("planes", "tailnum=det(plane),year=ope,manufacturer=det"),
];

fn same(ours: &Value, theirs: &Value) -> bool {
    match (ours, theirs) {
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(a, b))
        }
        (Value::Object(a), Value::Object(b)) => {
            a.keys().eq(b.keys()) && a.values().zip(b.values()).all(|(a, b)| same(a, b))
        }
        _ => ours
            .as_f64()
            .zip(theirs.as_f64())
            .map_or(ours == theirs, |(a, b)| (a - b).abs() <= 1e-9 * b.abs()),
    }
}

fn lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn an_analysts_queries_give_duckdbs_answers() {
    let scratch = Scratch::new();
    let (folder, queries) = (scratch.path(""), repository().join("tests/flights/queries.sql"));
    let queries = queries.to_str().unwrap();
    let expected: Vec<Value> = serde_json::from_str(&run_script(
        "scripts/python",
        &["tests/flights/oracle.py", folder.to_str().unwrap(), queries],
    ))
    .unwrap();
    assert!(
        expected.len() >= 12 && expected.iter().all(|rows| !rows.as_array().unwrap().is_empty())
    );

    scratch.run(&["init", "db"]).succeeded();
    for (table, protections) in PROTECTIONS {
        scratch
            .run(&[
                "load",
                "db",
                table,
                &format!("{table}.csv"),
                "--protect",
                protections,
                "--null",
                "NA",
            ])
            .succeeded();
    }
    assert_eq!(scratch.sql("SELECT count(*) AS n FROM flights").out, "n\n336776\n");

    for enclave in ["client", "emulated"] {
        let ran = scratch
            .run(&[
                "sql",
                "db",
                "-f",
                queries,
                "--format",
                "json",
                "--enclave",
                enclave,
                "--receipt",
                "receipts",
            ])
            .succeeded();
        let answers = lines(&ran.out);
        assert_eq!(answers.len(), expected.len());
        for (number, (ours, theirs)) in answers.iter().zip(&expected).enumerate() {
            assert!(same(ours, theirs), "{enclave}, query {}:\n{ours}\n{theirs}", number + 1);
        }
        let receipts = lines(&std::fs::read_to_string(scratch.path("receipts")).unwrap());
        assert!(receipts.iter().all(|receipt| receipt["enclave"] == enclave), "{receipts:?}");
        assert!(receipts.iter().all(|receipt| receipt["integrity"] == "verified"), "{receipts:?}");
        assert!(
            receipts.iter().any(|receipt| receipt["host_operators"][0].is_string()),
            "{receipts:?}"
        );
    }
}
