//! Runs a statement on VeilQL and on both oracles, and keeps their tables the same.

use std::time::Duration;

use arrow::array::RecordBatchIterator;
use veilql::{Database, LoadMode, LoadOptions, Output, Placement};

use super::Mode;
use super::oracles::{Answer, Oracles};
use super::spelling::{Engine, spell};
use super::statement::{Kind, Statement};
use super::value::{Row, Value, rows_of};
use super::verdict::Outcome;
use crate::support::{Nodes, Scratch, TestHost, rows};

/// The filter lets the host work on the tokens that were written.
const WRITTEN_TABLE: &str = "SELECT * FROM t WHERE k IS NULL OR k <> -77";

/// Far longer than any of these queries takes, on the busiest machine.
const HANG: Duration = Duration::from_secs(300);

pub struct Engines {
    pub database: Database,
    host: TestHost,
    mode: Mode,
    oracles: Oracles,
    _nodes: Option<Nodes>,
    _scratch: Scratch,
}

impl Engines {
    pub async fn start(placement: Placement, mode: Mode) -> Self {
        let scratch = Scratch::new();
        let nodes = (mode == Mode::Cluster).then(|| Nodes::start(&scratch, &[]));
        let (database, host) = match &nodes {
            Some(nodes) => (nodes.create(&scratch, 7).await, TestHost::default()),
            None => {
                // Splits of three rows or more can be skipped, and writes merge the others.
                let host = TestHost::default();
                let options = host.install(scratch.options(placement).split_rows(96));
                (Database::create(scratch.store(), &options).await.unwrap(), host)
            }
        };
        rows(&database, "SET veilql.allow_weakening = true").await;
        Self { database, host, mode, oracles: Oracles::start(), _nodes: nodes, _scratch: scratch }
    }

    /// Runs a statement that all three should accept.
    pub async fn set_up(&mut self, statement: &str) -> veilql::Result<()> {
        self.host.behave();
        // The host's record of what it saw would only grow.
        self.host.take_seen();
        self.oracles.run(statement);
        self.database.sql(&spell(statement, Engine::Ours)).await.map(drop)
    }

    pub async fn query(&mut self, statement: &Statement) -> Outcome {
        self.arm_host();
        let sql = statement.sql();
        let output = tokio::time::timeout(HANG, self.database.sql(&sql)).await;
        let output = output.unwrap_or_else(|_| panic!("it hangs: {sql}"));
        let operators = output.as_ref().map(|output| output.receipt.host_operators.clone());
        Outcome {
            statement: statement.clone(),
            host_operators: operators.unwrap_or_default(),
            ours: output.map(|output| rows_of(&output.batches)).map_err(described),
            theirs: self.oracles.ask(&statement.text()),
        }
    }

    /// Each answer is the table afterwards, and a row with the count. The oracles keep the change
    /// only if VeilQL made it.
    pub async fn write(&mut self, statement: &Statement) -> Outcome {
        self.arm_host();
        self.oracles.run("BEGIN");
        let text = statement.text();
        let (output, counts) = match &statement.kind {
            Kind::Upsert { key } => {
                let same = key.iter().map(|it| format!("t.{it} IS NOT DISTINCT FROM x.{it}"));
                let same = same.collect::<Vec<_>>().join(" AND ");
                self.oracles.run(&format!("DELETE FROM t USING ({text}) x WHERE {same}"));
                let counts = self.oracles.ask(&format!("INSERT INTO t {text}"));
                (self.upsert(&statement.sql(), key).await, counts)
            }
            _ => (self.database.sql(&statement.sql()).await, self.oracles.ask(&text)),
        };
        let mut tables = self.oracles.ask(WRITTEN_TABLE).into_iter();
        let theirs = counts.map(|count| -> Answer {
            let table = tables.next().unwrap();
            Ok([count?, table?].concat())
        });
        // An oracle that failed may have ended its transaction, and may object.
        let _ = self.oracles.ask(if output.is_ok() { "COMMIT" } else { "ROLLBACK" });
        let ours = async {
            let count: Row = vec![Value::exact(&output?.rows_written.unwrap().to_string())];
            Ok([vec![count], rows_of(&self.database.sql(WRITTEN_TABLE).await?.batches)].concat())
        };
        let ours = ours.await.map_err(described);
        Outcome { statement: statement.clone(), ours, theirs, host_operators: Vec::new() }
    }

    async fn upsert(&self, source: &str, key: &[String]) -> veilql::Result<Output> {
        let Output { batches, schema, .. } = self.database.sql(source).await?;
        let batches = RecordBatchIterator::new(batches.into_iter().map(Ok), schema.unwrap());
        let options = key.iter().fold(LoadOptions::new().mode(LoadMode::Upsert), LoadOptions::key);
        self.database.load_batches("t", batches, &options).await
    }

    fn arm_host(&self) {
        if self.mode == Mode::Retried {
            self.host.force_retry();
        }
    }
}

fn described(error: veilql::Error) -> (veilql::ErrorKind, String) {
    (error.kind(), error.to_string())
}
