//! Runs files of SQLite's sqllogictest, which `scripts/sqllogictest` names.

use std::path::Path;

use md5::{Digest, Md5};
use sqllogictest::{DefaultColumnType, QueryExpect, Record, SortMode, StatementExpect};
use veilql::{Database, ErrorKind, Placement};

use crate::support::{Scratch, cells};

#[derive(Debug, Default, PartialEq)]
struct Counts {
    right: usize,
    refused: usize,
    wrong: usize,
}

/// Prints each query that is refused or wrong.
async fn run(script: &str) -> Counts {
    let (scratch, mut counts) = (Scratch::new(), Counts::default());
    let database = scratch.create(Placement::Client).await;
    // The crate's parser takes no comment after a condition.
    let lines =
        script.lines().map(|line| match line.starts_with("skipif") || line.starts_with("onlyif") {
            true => line.split('#').next().unwrap(),
            false => line,
        });
    let script = Vec::from_iter(lines).join("\n");
    let applies = |conditions: &[_]| {
        conditions.iter().all(|it| match it {
            sqllogictest::Condition::OnlyIf { label } => label == "postgresql",
            sqllogictest::Condition::SkipIf { label } => label != "postgresql",
        })
    };
    let mut is_changed = false;
    for record in sqllogictest::parse::<DefaultColumnType>(&script).unwrap() {
        // The rows come one statement at a time, and so each in a split of its own.
        is_changed |= matches!(record, Record::Statement { .. });
        if matches!(record, Record::Query { .. }) && std::mem::take(&mut is_changed) {
            database.compact(None).await.unwrap();
        }
        match record {
            Record::Statement { sql, conditions, expected: StatementExpect::Ok, .. }
                if applies(&conditions) =>
            {
                set_up(&database, &sql).await;
            }
            Record::Query {
                sql,
                conditions,
                expected: QueryExpect::Results { types, sort_mode, results, .. },
                ..
            } if applies(&conditions) => match database.sql(&sql).await {
                Ok(output) if matches(cells(&output.batches), &types, sort_mode, &results) => {
                    counts.right += 1
                }
                Err(error) if error.kind() != ErrorKind::Internal => {
                    counts.refused += 1;
                    println!("-- refused: {error}\n{sql};");
                }
                other => {
                    counts.wrong += 1;
                    println!("-- wrong: {:?}\n{sql};", other.err());
                }
            },
            _ => {}
        }
    }
    counts
}

/// Keys and indexes change no answer.
async fn set_up(database: &Database, statement: &str) {
    if !statement.starts_with("CREATE INDEX") && !statement.starts_with("CREATE UNIQUE INDEX") {
        database.sql(&statement.replace(" PRIMARY KEY", "")).await.expect(statement);
    }
}

/// `expected` has a line for each value, or one with their hash.
fn matches(
    rows: Vec<Vec<String>>,
    types: &[DefaultColumnType],
    sort: Option<SortMode>,
    expected: &[String],
) -> bool {
    let spelled = |(value, kind): (String, &DefaultColumnType)| match (kind, value.parse::<f64>()) {
        (DefaultColumnType::Integer, Ok(number)) => (number.trunc() + 0.0).to_string(),
        (DefaultColumnType::FloatingPoint, Ok(number)) => format!("{number:.3}"),
        _ if value.is_empty() => "(empty)".to_owned(),
        _ => value,
    };
    let mut rows = Vec::from_iter(
        rows.into_iter().map(|row| Vec::from_iter(row.into_iter().zip(types).map(spelled))),
    );
    if sort == Some(SortMode::RowSort) {
        rows.sort();
    }
    let mut values = rows.concat();
    if sort == Some(SortMode::ValueSort) {
        values.sort();
    }
    let hash = hex::encode(Md5::digest(String::from_iter(values.iter().flat_map(|it| [it, "\n"]))));
    expected == values || expected == [format!("{} values hashing to {hash}", values.len())]
}

#[tokio::test]
#[ignore = "it needs SQLite's files"]
async fn no_answer_is_wrong() {
    let folder = std::env::var("VEILQL_SQLITE_TESTS").expect("run scripts/sqllogictest");
    let files = Path::new(&folder).read_dir().unwrap().map(|it| it.unwrap().path());
    let mut files =
        Vec::from_iter(files.filter(|it| it.extension().is_some_and(|it| it == "test")));
    assert!(!files.is_empty(), "{folder} has no .test file");
    files.sort();
    let mut wrong = 0;
    for file in files {
        let counts = run(&std::fs::read_to_string(&file).unwrap()).await;
        println!("-- {}: {counts:?}", file.display());
        wrong += counts.wrong;
    }
    assert_eq!(wrong, 0);
}

#[tokio::test]
async fn answers_are_counted_by_their_values_or_their_hash() {
    let script = "statement ok\nCREATE TABLE t(a INTEGER PRIMARY KEY)\n\n\
        statement ok\nINSERT INTO t VALUES (2), (1)\n\n\
        query I rowsort\nSELECT a + 0.5 FROM t\n----\n1\n2\n\n\
        query I valuesort\nSELECT a FROM t\n----\n2 values hashing to 6ddb4095eb719e2a9f0a3f95677d24e0\n\n\
        query I nosort\nSELECT max(a) FROM t\n----\n1\n\n\
        onlyif sqlite # its own\nquery I nosort\nSELECT 1\n----\n2\n\n\
        query I nosort\nSELECT absent FROM t\n----\n1\n";
    assert_eq!(run(script).await, Counts { right: 2, refused: 1, wrong: 1 });
}
