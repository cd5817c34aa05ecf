//! What an error keeps of its cause, and the patterns that are read out of other libraries' messages.

use std::error::Error as _;

use datafusion::error::DataFusionError;
use datafusion::execution::memory_pool::{GreedyMemoryPool, MemoryConsumer, MemoryPool};
use datafusion::prelude::SessionContext;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use veilql::{LoadOptions, Placement};
use veilql_dialect::syntax::Grammar;
use veilql_exec::error_text::{self, Position, Subject};
use veilql_protocol::{Fault, FaultKind};

use crate::support::{Scratch, package_folder};

#[tokio::test]
async fn an_error_keeps_its_cause_and_names_no_flag() {
    let scratch = Scratch::new();
    let database = scratch.create(Placement::Client).await;
    let failure = async |statement| database.sql(statement).await.unwrap_err();
    assert!(failure("SELECT 1 +").await.source().unwrap().is::<ParserError>());
    assert!(failure("SELECT * FROM absent").await.source().unwrap().is::<DataFusionError>());

    let load = async |file| database.load("t", &[file], &LoadOptions::new()).await.unwrap_err();
    let absent = load(scratch.path("absent.csv")).await;
    let cause = absent.source().unwrap().downcast_ref::<std::io::Error>();
    assert_eq!(cause.unwrap().kind(), std::io::ErrorKind::NotFound);

    let message = load(scratch.write("latin.csv", b"name\nJos\xe9\n")).await.to_string();
    assert!(message.contains("option `encoding`") && !message.contains("--"), "{message}");
    scratch.run(&["load", "db", "t", "latin.csv"]).failed(1, "give --encoding");
}

#[test]
fn the_parsers_messages_give_a_position() {
    let position = |statement| match Parser::parse_sql(&Grammar::default(), statement) {
        Err(ParserError::ParserError(text)) => {
            let (message, position) = error_text::syntax(&text);
            assert!(message.starts_with("Expected") && !message.contains("Line"), "{message}");
            position
        }
        other => panic!("{other:?}"),
    };
    assert_eq!(position("SELECT 1\n  + )"), Some(Position::At(2, 5)));
    assert_eq!(position("SELECT 1 +"), Some(Position::End));
}

#[tokio::test]
async fn the_planners_messages_say_what_is_wrong() {
    let session = SessionContext::new();
    session.sql("CREATE TABLE t (amount INT)").await.unwrap();
    let failure = async |statement| match session.sql(statement).await {
        Ok(rows) => rows.collect().await.unwrap_err(),
        Err(error) => error,
    };
    for (statement, subject) in [
        ("SELECT * FROM absent", Subject::UnknownTable),
        ("SELECT amout FROM t", Subject::UnknownColumn { has_guess: true }),
        ("SELECT xyz FROM t", Subject::UnknownColumn { has_guess: false }),
        ("SELECT absent(1)", Subject::Other),
    ] {
        assert_eq!(error_text::subject(&failure(statement).await), subject, "{statement}");
    }
    let absent = failure("SELECT * FROM absent").await.to_string();
    assert!(error_text::without_catalog(&absent).contains("table 'absent'"), "{absent}");

    for (statement, said) in [
        ("SELECT amount LIKE true FROM t", "INT and BOOLEAN"),
        ("SELECT sqrt(true)", "sqrt"),
        (
            "SELECT array_slice(amount, 1, 2) FROM t",
            "array_slice does not take (INT, BIGINT, BIGINT)",
        ),
        ("SELECT 'a' COLLATE c", "not implemented: Collate"),
        ("SELECT 1 FROM t SEMI JOIN t u ON u.amount = 1", "JOIN operator Semi"),
        ("SELECT 1 + 2, 1 + 2", "\"1 + 2\""),
        ("SELECT * FROM t MATCH_RECOGNIZE (PATTERN (a) DEFINE a AS true)", "MatchRecognize"),
    ] {
        let message = error_text::in_sql_terms(&failure(statement).await.to_string());
        let is_plain =
            !["Int32", "Int64", "{", "On(", "Candidate"].iter().any(|it| message.contains(it));
        assert!(is_plain && message.contains(said), "{message}");
    }
}

#[test]
fn a_clusters_messages_give_the_kind_of_failure() {
    let pool: std::sync::Arc<dyn MemoryPool> = std::sync::Arc::new(GreedyMemoryPool::new(1));
    let exhausted = MemoryConsumer::new("join").register(&pool).try_grow(2).unwrap_err();
    let task = "runtime execution error: {other:?}";
    let source = |name, file| std::fs::read_to_string(package_folder(name).join(file)).unwrap();
    assert!(source("ballista-core", "src/error.rs").contains(task));
    let failed = |error| task.replace("{other:?}", &format!("{error:?}"));
    for (text, kind) in [
        (failed(veilql_exec::raise(Fault::integrity("altered"))), FaultKind::Integrity),
        (failed(veilql_exec::raise(Fault::unavailable("gone"))), FaultKind::Unavailable),
        (failed(exhausted), FaultKind::Memory),
        (failed(DataFusionError::Execution("overflow".into())), FaultKind::Query),
        ("connection reset".to_owned(), FaultKind::Unavailable),
    ] {
        assert_eq!(error_text::kind_of_cluster_failure(&text), kind, "{text}");
    }
}
