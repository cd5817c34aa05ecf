//! Runs each file in `sql/` on plaintext: with the corrections, where it must pass, and on stock
//! DataFusion, where it must not. The expected rows are PostgreSQL's or DuckDB's.
//!
//! `VEILQL_TEST_FILES` picks the files whose names contain it.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

use std::path::{Path, PathBuf};

use arrow::array::RecordBatch;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use async_trait::async_trait;
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::{SessionConfig, SessionContext};
use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType, Runner};
use veilql_dialect::plaintext;

#[derive(Clone)]
enum Session {
    Corrected(SessionContext),
    Stock(SessionContext),
}

async fn corrected(context: &SessionContext, sql: &str) -> Result<Vec<RecordBatch>> {
    let mut state = context.state();
    state.mark_start_execution();
    let plan = plaintext::plan(sql, &state).await?;
    if let LogicalPlan::Ddl(_) = plan {
        return context.execute_logical_plan(plan).await?.collect().await;
    }
    plaintext::run(plan, &state).await
}

#[async_trait]
impl AsyncDB for Session {
    type Error = DataFusionError;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>> {
        let batches = match self {
            Self::Stock(context) => context.sql(sql).await?.collect().await?,
            Self::Corrected(context) => corrected(context, sql).await.inspect_err(|error| {
                let is_a_bug = matches!(error.find_root(), DataFusionError::Internal(_));
                assert!(!is_a_bug, "{sql}: {error}");
            })?,
        };
        let options = FormatOptions::new().with_null("NULL");
        let visible = |cell: String| match cell.is_empty() {
            true => "(empty)".to_owned(),
            false => cell.replace(' ', "·"),
        };
        let mut rows = Vec::<Vec<String>>::new();
        for batch in &batches {
            let columns = batch.columns().iter().map(|it| ArrayFormatter::try_new(it, &options));
            let columns = columns.collect::<Result<Vec<_>, _>>()?;
            let cells = |row| columns.iter().map(move |it| visible(it.value(row).to_string()));
            rows.extend((0..batch.num_rows()).map(|row| cells(row).collect()));
        }
        let types = vec![DefaultColumnType::Any; rows.first().map_or(0, Vec::len)];
        Ok(DBOutput::Rows { types, rows })
    }

    async fn shutdown(&mut self) {}
}

fn files() -> Vec<PathBuf> {
    let wanted = std::env::var("VEILQL_TEST_FILES").unwrap_or_default();
    let all = std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/sql")).unwrap();
    let all = all.map(|file| file.unwrap());
    let chosen = all.filter(|file| file.file_name().to_string_lossy().contains(&wanted));
    let chosen: Vec<_> = chosen.map(|file| file.path()).collect();
    assert!(!chosen.is_empty());
    chosen
}

/// The product's tests run the same files, with a protection in place of `PROTECTED`.
async fn failures(session: Session, file: PathBuf) -> Vec<String> {
    let script = std::fs::read_to_string(&file).unwrap().replace(" PROTECTED", "");
    let mut runner = Runner::new(|| async { Ok(session.clone()) });
    let mut failures = Vec::new();
    for record in sqllogictest::parse_with_name(&script, file.to_str().unwrap()).unwrap() {
        let outcome = runner.run_async(record).await;
        failures.extend(outcome.err().map(|error| error.display(false).to_string()));
    }
    failures
}

#[tokio::test]
async fn the_answers_are_right() {
    let mut all = Vec::new();
    for file in files() {
        let config = veilql_dialect::config().with_target_partitions(2);
        let context = SessionContext::from(veilql_dialect::planning_session(config));
        all.extend(failures(Session::Corrected(context), file).await);
    }
    assert!(all.is_empty(), "{}", all.join("\n"));
}

#[tokio::test]
async fn stock_datafusion_still_needs_each_correction() {
    for file in files() {
        let config = SessionConfig::new().with_target_partitions(2);
        let config = config.set_bool("datafusion.sql_parser.parse_float_as_decimal", true);
        let stock = Session::Stock(SessionContext::new_with_config(config));
        // It panics on some of them.
        let outcome = tokio::task::LocalSet::new()
            .run_until(async { tokio::task::spawn_local(failures(stock, file.clone())).await })
            .await;
        assert!(!outcome.is_ok_and(|it| it.is_empty()), "{} is no longer needed", file.display());
    }
}

/// A copy of a session registers its functions again, in no set order. One of DataFusion's that
/// lived on under an alias could then take its name back.
#[test]
fn a_replacement_takes_every_name_of_the_function_that_it_replaces() {
    let state = veilql_dialect::running_session(veilql_dialect::config());
    let (scalars, aggregates) = (state.scalar_functions(), state.aggregate_functions());
    for (name, function) in scalars {
        assert!(scalars[function.name()] == *function, "{name}");
    }
    for (name, function) in aggregates {
        assert!(aggregates[function.name()] == *function, "{name}");
    }
}
