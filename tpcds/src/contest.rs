//! Runs each query on all the engines in turn.

use arrow::util::display::array_value_to_string;
use veilql::{Database, Integrity};

use crate::answers::Oracle;
use crate::baseline::Baseline;
use crate::data::Table;
use crate::duckdb::DuckDb;
use crate::error::{Error, Result};
use crate::host_joins::joins_largest_table;
use crate::new_process::NewProcess;
use crate::queries::Queries;
use crate::report::{Outcome, Report};
use crate::{progress, timed};

/// A query that takes the baseline longer than this is timed once.
const LONG_SECONDS: f64 = 10.0;

pub(crate) struct Contest {
    pub baseline: Baseline,
    pub corrected: Baseline,
    pub new_baseline: Option<NewProcess>,
    /// On a cluster, it is timed in the place of `baseline`, where it gives the same rows.
    pub ballista: Option<Baseline>,
    /// One for each of the report's.
    pub duckdbs: Vec<DuckDb>,
    /// It checks the rows of `corrected`.
    pub referee: Option<DuckDb>,
    /// One for each of the report's contenders.
    pub entrants: Vec<Entrant>,
    pub tables: Vec<Table>,
    pub report: Report,
}

pub(crate) enum Entrant {
    Session(Database),
    NewProcess(NewProcess),
}

impl Contest {
    pub async fn run(mut self, queries: &Queries) -> Result<Report> {
        let bar = progress("querying", queries.len());
        for (&number, query) in queries {
            bar.set_message(format!("query {number}"));
            let named = |error| Error::other(format!("query {number}: {error}"));
            self.query(number, query).await.map_err(named)?;
            bar.inc(1);
        }
        Ok(self.report)
    }

    async fn query(&mut self, number: u32, query: &str) -> Result<()> {
        // Not counted, so the baseline's timed runs all find its caches warm.
        let (first_seconds, expected) = timed(self.corrected.sql(query)).await;
        let expected = match expected {
            Ok(expected) => expected,
            Err(error) => {
                self.report.unanswered.insert(number, error.to_string());
                return Ok(());
            }
        };
        let mut oracle = Oracle::new(&self.corrected, query, &expected)?;
        let disputed = match &mut self.referee {
            Some(referee) => oracle.fault_in_values(&referee.rows(query)?).await?,
            None => None,
        };
        let disputed = disputed.map(|fault| format!("DuckDB disagrees: its {fault}"));
        let mut yardstick = &self.baseline;
        if let (Some(ballista), Some(listed)) = (&self.ballista, &mut self.report.not_on_ballista) {
            let fault = match (ballista.sql(query).await, self.baseline.sql(query).await) {
                // The nodes have VeilQL's functions in place of DataFusion's, so its types may come.
                (Ok(rows), _) if oracle.fault(&rows).await?.is_none() => None,
                (Ok(rows), Ok(alone)) => {
                    Oracle::new(&self.baseline, query, &alone)?.fault(&rows).await?
                }
                (Err(error), _) | (_, Err(error)) => Some(error.to_string()),
            };
            match fault {
                Some(fault) => _ = listed.insert(number, fault),
                None => yardstick = ballista,
            }
        }
        // The others' run that is not counted. Times from an unoptimised build mean nothing anyway.
        if self.report.optimised {
            self.duckdbs.iter_mut().try_for_each(|duckdb| duckdb.time(query).map(drop))?;
            for (entrant, contender) in self.entrants.iter().zip(&mut self.report.contenders) {
                if let Entrant::Session(_) = entrant {
                    entrant
                        .run(query, &mut oracle, contender.queries.entry(number).or_default())
                        .await?;
                }
            }
        }
        for _ in 0..if first_seconds > LONG_SECONDS { 1 } else { self.report.runs } {
            let (seconds, rows) = timed(yardstick.sql(query)).await;
            if let Err(error) = rows {
                self.report.unanswered.insert(number, error.to_string());
                return Ok(());
            }
            self.report.rows.insert(number, oracle.rows());
            self.report.baseline.queries.entry(number).or_default().0.push(seconds);
            if let Some(baseline) = &self.new_baseline {
                let times = self.report.baseline_in_new_process.entry(number).or_default();
                times.0.push(baseline.time(query)?.0);
            }
            for (duckdb, rival) in self.duckdbs.iter_mut().zip(&mut self.report.duckdb) {
                rival.queries.entry(number).or_default().0.push(duckdb.time(query)?);
            }
            for (entrant, contender) in self.entrants.iter().zip(&mut self.report.contenders) {
                let outcome = contender.queries.entry(number).or_default();
                let seconds = entrant.run(query, &mut oracle, outcome).await?;
                outcome.fault = outcome.fault.take().or(disputed.clone());
                outcome.seconds.0.push(seconds);
            }
        }

        let rows = |name: &str| {
            self.tables.iter().find(|table| table.name == name).map_or(0, |table| table.rows)
        };
        for (entrant, contender) in self.entrants.iter().zip(&mut self.report.contenders) {
            let Entrant::Session(session) = entrant else { continue };
            let outcome = contender.queries.entry(number).or_default();
            // A query that ran out of memory was run again without the host, whatever EXPLAIN says.
            if outcome
                .receipt
                .iter()
                .flat_map(|receipt| &receipt.host_operators)
                .any(|name| name == "join")
            {
                let plans = session.sql(&format!("EXPLAIN {query}")).await?.batches;
                let placement =
                    array_value_to_string(plans[0].column(1), 0).map_err(Error::other)?;
                outcome.largest_table_joined_on_host = joins_largest_table(&placement, rows);
            }
        }
        Ok(())
    }
}

impl Entrant {
    /// Returns the seconds, and notes all else in `outcome`.
    async fn run(
        &self,
        query: &str,
        oracle: &mut Oracle<'_>,
        outcome: &mut Outcome,
    ) -> Result<f64> {
        let ran = match self {
            Self::Session(session) => {
                let (seconds, output) = timed(session.sql(query)).await;
                output.map_err(Error::from).map(|output| {
                    outcome.is_verified = output.receipt.integrity == Integrity::Verified;
                    // The first run's, which fetched the most.
                    outcome.receipt.get_or_insert(output.receipt);
                    (seconds, output.batches)
                })
            }
            Self::NewProcess(process) => {
                process.time(query).inspect(|_| outcome.is_verified = true)
            }
        };
        let (seconds, fault) = match ran {
            Ok((seconds, rows)) => (seconds, oracle.fault(&rows).await?),
            Err(error) => (0.0, Some(error.to_string())),
        };
        outcome.fault = outcome.fault.take().or(fault);
        Ok(seconds)
    }
}
