//! DuckDB and PostgreSQL, behind `oracles.py`.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::json;

use super::spelling::{Engine, PRELUDE, spell};
use super::value::{Row, Value};
use crate::support::repository;

/// Rows, or the text of an error.
pub type Answer = Result<Vec<Row>, String>;

pub struct Oracles {
    process: Child,
    replies: BufReader<ChildStdout>,
}

impl Oracles {
    pub fn start() -> Self {
        let mut process = Command::new(repository().join("scripts/python"))
            .arg(repository().join("tests/differential/oracles.py"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let replies = BufReader::new(process.stdout.take().unwrap());
        let mut oracles = Self { process, replies };
        for statements in PRELUDE {
            for answer in oracles.ask_each(statements) {
                answer.unwrap();
            }
        }
        oracles
    }

    /// DuckDB's answer, then PostgreSQL's.
    pub fn ask(&mut self, statement: &str) -> [Answer; 2] {
        self.ask_each([&spell(statement, Engine::DuckDb), &spell(statement, Engine::Postgres)])
    }

    /// For a statement that both must accept.
    pub fn run(&mut self, statement: &str) {
        for answer in self.ask(statement) {
            answer.unwrap_or_else(|error| panic!("{statement}: {error}"));
        }
    }

    /// Puts one statement to DuckDB and another to PostgreSQL, as they are written.
    pub fn ask_each(&mut self, statements: [&str; 2]) -> [Answer; 2] {
        let request = format!("{}\n", json!(statements));
        self.process.stdin.as_ref().unwrap().write_all(request.as_bytes()).unwrap();
        let mut reply = String::new();
        self.replies.read_line(&mut reply).unwrap();
        assert!(!reply.is_empty(), "the oracles ended at {}", statements[0]);
        let answers: [serde_json::Value; 2] = serde_json::from_str(&reply).unwrap();
        let row = |row: &serde_json::Value| {
            row.as_array().unwrap().iter().map(Value::of_json).collect::<Row>()
        };
        answers.map(|answer| match answer.as_array() {
            Some(rows) => Ok(rows.iter().map(row).collect()),
            None => Err(answer.as_str().unwrap().to_owned()),
        })
    }
}

impl Drop for Oracles {
    /// Waiting closes the process's input, at which it stops its server.
    fn drop(&mut self) {
        let _ = self.process.wait();
    }
}
