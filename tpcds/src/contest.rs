//! Loads every engine, then runs each query on all of them in turn.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Instant;

use arrow::util::display::array_value_to_string;
use veilql::{Database, LoadOptions};

use crate::answers::Oracle;
use crate::baseline::Baseline;
use crate::cluster::{self, OnCluster};
use crate::data::{self, Table};
use crate::duckdb::DuckDb;
use crate::error::{AtPath, Error, Result};
use crate::host_joins::joins_largest_table;
use crate::queries::Queries;
use crate::report::{Contender, Load, NOTICE, Outcome, Report, Rival};
use crate::setup::{Setup, Store, Trust};
use crate::{Benchmark, StageChoice, name_of, progress};

/// A query that takes the baseline longer than this is timed once.
const LONG_SECONDS: f64 = 10.0;

pub(crate) async fn run(
    benchmark: &Benchmark,
    runner: PathBuf,
    queries: &Queries,
) -> Result<Report> {
    let threads = std::thread::available_parallelism()?.get();
    let parent = benchmark.data.clone().unwrap_or_else(std::env::temp_dir);
    std::fs::create_dir_all(&parent).at(&parent)?;
    let scratch = tempfile::tempdir_in(&parent).at(&parent)?;
    let scratch = scratch.path();

    // Whatever can be missing is started before anything slow.
    let [plaintext, encrypted_file] = ["baseline", "duckdb"].map(|name| scratch.join(name));
    [&plaintext, &encrypted_file].into_iter().try_for_each(std::fs::create_dir)?;
    let start = |python: &PathBuf| DuckDb::rival(python, &encrypted_file.join("tpcds.duckdb"));
    let mut duckdb = benchmark.duckdb.as_ref().map(start).transpose()?;
    let mut referee = benchmark.oracle.as_deref().map(DuckDb::oracle).transpose()?;
    let (mut stores, mut sessions, mut contenders) = (Vec::new(), Vec::new(), Vec::new());
    let (OnCluster { scheduler, store: shared }, mut ballista) = (&benchmark.cluster, None);
    if scheduler.is_some() && unique(&benchmark.setup).count() > 1 {
        return Err(Error::other("a cluster serves one store: choose one --setup"));
    }
    for setup in unique(&benchmark.setup) {
        let folder = shared.clone().unwrap_or_else(|| scratch.join(name_of(setup)));
        let (mut store, database) = Store::create(setup, folder, scratch, &runner).await?;
        let (mut placements, mut strict_in) = (benchmark.placement.clone(), StageChoice::Client);
        if let Some(scheduler) = scheduler {
            let (options, plain) = cluster::connect(scheduler, store.options).await?;
            (store.options, ballista) = (options, Some(plain));
            (placements, strict_in) = (vec![StageChoice::Emulated], StageChoice::Emulated);
        }
        let trusts_host = setup != Setup::Sealed && !benchmark.no_trust_host;
        let placed = |trust| unique(&placements).map(move |placement| (placement, trust));
        let ways = (placed(Trust::Default).chain(placed(Trust::Host).filter(|_| trusts_host)))
            .chain((!benchmark.no_strict).then_some((strict_in, Trust::Strict)));
        for (placement, trust) in ways {
            sessions.push(store.open(placement, trust).await?);
            let (strict, trust_host) = (trust == Trust::Strict, trust == Trust::Host);
            contenders.push(Contender {
                setup,
                placement,
                strict,
                trust_host,
                queries: BTreeMap::new(),
            });
        }
        stores.push((setup, store, database));
    }

    let tables =
        data::generate(benchmark.data.as_deref().unwrap_or(scratch), benchmark.scale, threads)
            .await?;
    let mut loads = Vec::new();
    for (setup, store, database) in stores {
        let one = async |table: &Table| {
            Ok(database.load(table.name, &[&table.file], &LoadOptions::new()).await.map(drop)?)
        };
        loads.push((setup, load(&name_of(setup), &tables, &store.folder, one).await?));
    }
    let baseline = Baseline::new();
    let rival =
        |version: &str, load| Rival { version: version.to_owned(), load, queries: BTreeMap::new() };
    let one = async |table: &Table| baseline.load(table, &plaintext).await;
    let mut report = Report {
        notice: NOTICE,
        scale: benchmark.scale,
        runs: benchmark.runs,
        threads,
        processor: proc_field("/proc/cpuinfo", "model name"),
        optimised: !cfg!(debug_assertions),
        baseline: rival(
            datafusion::DATAFUSION_VERSION,
            load("baseline", &tables, &plaintext, one).await?,
        ),
        duckdb: None,
        oracle: referee.as_ref().map(|it| format!("DuckDB {}", it.version)),
        rows: BTreeMap::new(),
        unanswered: BTreeMap::new(),
        not_on_ballista: ballista.as_ref().map(|_| BTreeMap::new()),
        loads,
        contenders,
    };
    if let Some(duckdb) = &mut duckdb {
        let version = duckdb.version.clone();
        let one = async |table: &Table| duckdb.load(table);
        let load = load("DuckDB", &tables, &encrypted_file, one).await?;
        report.duckdb = Some(rival(&version, Load { peak_memory_bytes: None, ..load }));
    }

    if let Some(referee) = &mut referee {
        tables.iter().try_for_each(|table| referee.load(table))?;
    }

    let ballista = match ballista {
        Some(session) => Some(Baseline::over(session, &tables, &plaintext).await?),
        None => None,
    };
    if let (Some(ballista), Some(table)) = (&ballista, tables.first()) {
        let remedy = |error| {
            format!("plain Ballista cannot read a table; do the nodes have --allow-files? {error}")
        };
        ballista
            .sql(&format!("SELECT * FROM {}", table.name))
            .await
            .map_err(|error| Error::other(remedy(error)))?;
    }

    let mut contest = Contest {
        corrected: baseline.corrected(),
        baseline,
        ballista,
        duckdb,
        referee,
        sessions,
        tables,
        report,
    };
    let bar = progress("querying", queries.len());
    for (&number, query) in queries {
        bar.set_message(format!("query {number}"));
        contest
            .query(number, query)
            .await
            .map_err(|error| Error::other(format!("query {number}: {error}")))?;
        bar.inc(1);
    }
    Ok(contest.report)
}

struct Contest {
    baseline: Baseline,
    corrected: Baseline,
    /// On a cluster, it is timed in the place of `baseline`, where it gives the same rows.
    ballista: Option<Baseline>,
    duckdb: Option<DuckDb>,
    /// It checks the rows of `corrected`.
    referee: Option<DuckDb>,
    /// One for each of the report's contenders.
    sessions: Vec<Database>,
    tables: Vec<Table>,
    report: Report,
}

impl Contest {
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
        for _ in 0..if first_seconds > LONG_SECONDS { 1 } else { self.report.runs } {
            let (seconds, rows) = timed(yardstick.sql(query)).await;
            if let Err(error) = rows {
                self.report.unanswered.insert(number, error.to_string());
                return Ok(());
            }
            self.report.rows.insert(number, oracle.rows());
            self.report.baseline.queries.entry(number).or_default().0.push(seconds);
            if let (Some(duckdb), Some(rival)) = (&mut self.duckdb, &mut self.report.duckdb) {
                rival.queries.entry(number).or_default().0.push(duckdb.time(query)?);
            }
            for (session, contender) in self.sessions.iter().zip(&mut self.report.contenders) {
                let (seconds, output) = timed(session.sql(query)).await;
                let outcome: &mut Outcome = contender.queries.entry(number).or_default();
                let fault = match output {
                    Ok(output) => {
                        outcome.receipt = Some(output.receipt);
                        oracle.fault(&output.batches).await?
                    }
                    Err(error) => Some(error.to_string()),
                };
                outcome.fault = outcome.fault.take().or(fault).or(disputed.clone());
                outcome.seconds.0.push(seconds);
            }
        }

        let rows = |name: &str| {
            self.tables.iter().find(|table| table.name == name).map_or(0, |table| table.rows)
        };
        for (session, contender) in self.sessions.iter().zip(&mut self.report.contenders) {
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

async fn load(
    name: &str,
    tables: &[Table],
    folder: &Path,
    mut one: impl AsyncFnMut(&Table) -> Result<()>,
) -> Result<Load> {
    let bar = progress(format!("loading {name}"), tables.len());
    let peak_is_reset = std::fs::write("/proc/self/clear_refs", "5").is_ok();
    let start = Instant::now();
    for table in tables {
        bar.set_message(table.name);
        one(table).await?;
        bar.inc(1);
    }
    let seconds = start.elapsed().as_secs_f64();
    let peak = proc_field("/proc/self/status", "VmHWM").filter(|_| peak_is_reset);
    let peak_kib = peak.and_then(|peak| peak.strip_suffix(" kB")?.parse::<u64>().ok());
    Ok(Load {
        seconds,
        stored_bytes: size(folder).at(folder)?,
        peak_memory_bytes: peak_kib.map(|kib| kib << 10),
    })
}

async fn timed<T>(work: impl Future<Output = T>) -> (f64, T) {
    let start = Instant::now();
    let result = work.await;
    (start.elapsed().as_secs_f64(), result)
}

fn size(path: &Path) -> std::io::Result<u64> {
    if path.is_dir() {
        std::fs::read_dir(path)?.map(|entry| size(&entry?.path())).sum()
    } else {
        Ok(path.metadata()?.len())
    }
}

fn proc_field(file: &str, name: &str) -> Option<String> {
    let text = std::fs::read_to_string(file).ok()?;
    text.lines()
        .find_map(|line| Some(line.strip_prefix(name)?.split_once(':')?.1.trim().to_owned()))
}

fn unique<T: Copy + PartialEq>(choices: &[T]) -> impl Iterator<Item = T> {
    let first =
        |(index, choice): (usize, &T)| (!choices[..index].contains(choice)).then_some(*choice);
    choices.iter().enumerate().filter_map(first)
}
