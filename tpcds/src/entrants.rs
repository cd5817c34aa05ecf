//! Starts every engine, and loads it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use datafusion::prelude::SessionContext;
use veilql::{Database, LoadOptions};

use crate::baseline::Baseline;
use crate::cluster::{self, OnCluster};
use crate::contest::{Contest, Entrant};
use crate::data::{self, Table};
use crate::duckdb::DuckDb;
use crate::error::{AtPath, Error, Result};
use crate::new_process::{NewProcess, Subject};
use crate::report::{Contender, Load, NOTICE, Report, Rival, Start};
use crate::setup::{DATE_KEYS, Place, Setup, Store, Trust};
use crate::{Benchmark, StageChoice, delay, lookups, name_of, progress};

pub(crate) async fn load_all(
    benchmark: &Benchmark,
    runner: PathBuf,
    scratch: &Path,
) -> Result<Contest> {
    let threads = std::thread::available_parallelism()?.get();
    // Whatever can be missing is started before anything slow.
    let mut duckdbs = start_duckdbs(benchmark, scratch)?;
    let mut referee = benchmark.oracle.as_deref().map(DuckDb::oracle).transpose()?;
    let Ours { stores, in_bucket, entrants, contenders, ballista } =
        Ours::start(benchmark, &runner, scratch).await?;

    let data = benchmark.data.as_deref().unwrap_or(scratch);
    let tables = data::generate(data, benchmark.scale, threads).await?;
    let into = async |database: &Database, table: &Table| {
        Ok(database.load(table.name, &[&table.file], &LoadOptions::new()).await.map(drop)?)
    };
    let mut loads = Vec::new();
    for (Place { setup, location, .. }, database) in &stores {
        let one = async |table: &Table| into(database, table).await;
        loads.push((*setup, load(&name_of(*setup), &tables, location, one).await?));
    }
    for (database, table) in
        in_bucket.iter().flat_map(|it| tables.iter().map(move |table| (it, table)))
    {
        into(database, table).await?;
    }
    let (baseline, plaintext) = (Baseline::new(), scratch.join("baseline"));
    std::fs::create_dir(&plaintext)?;
    let rival = |name: String, load| Rival { name, load, queries: BTreeMap::new() };
    let one = async |table: &Table| baseline.load(table, &plaintext).await;
    let name = format!("DataFusion {}", datafusion::DATAFUSION_VERSION);
    let mut report = Report {
        notice: NOTICE,
        scale: benchmark.scale,
        runs: benchmark.runs,
        threads,
        processor: proc_field("/proc/cpuinfo", "model name"),
        optimised: !cfg!(debug_assertions),
        baseline: rival(name, load("baseline", &tables, &plaintext, one).await?),
        baseline_in_new_process: BTreeMap::new(),
        duckdb: Vec::new(),
        lookups: Vec::new(),
        oracle: referee.as_ref().map(|it| format!("DuckDB {}", it.version)),
        rows: BTreeMap::new(),
        unanswered: BTreeMap::new(),
        not_on_ballista: ballista.as_ref().map(|_| BTreeMap::new()),
        loads,
        contenders,
    };
    for (duckdb, folder, keys) in &mut duckdbs {
        let name =
            format!("DuckDB {}{}", duckdb.version, if keys.is_empty() { "" } else { " sorted" });
        let key = |table: &Table| keys.iter().find(|it| it.0 == table.name).map(|it| it.1);
        let load =
            load(&name, &tables, folder, async |table: &Table| duckdb.load(table, key(table)))
                .await?;
        report.duckdb.push(rival(name, Load { peak_memory_bytes: None, ..load }));
    }
    if let Some((thousands, (duckdb, ..))) = benchmark.lookups.zip(duckdbs.first_mut()) {
        let place = Place {
            setup: Setup::Sealed,
            location: scratch.join("lookups"),
            scratch: scratch.into(),
        };
        let database = Store::at(place, &runner).create().await?;
        report.lookups = lookups::measure(thousands, &database, duckdb).await?;
    }
    if let Some(referee) = &mut referee {
        tables.iter().try_for_each(|table| referee.load(table, None))?;
    }

    let names = Vec::from_iter(tables.iter().map(|table| table.name.to_owned()));
    let ballista = match ballista {
        Some(session) => Some(on_ballista(session, &names, &plaintext).await?),
        None => None,
    };
    let subject = Subject::Baseline { folder: plaintext, tables: names };
    Ok(Contest {
        corrected: baseline.corrected(),
        baseline,
        new_baseline: benchmark.new_process.then_some(NewProcess {
            runner,
            subject,
            endpoint: None,
        }),
        ballista,
        duckdbs: duckdbs.into_iter().map(|(duckdb, ..)| duckdb).collect(),
        referee,
        entrants,
        tables,
        report,
    })
}

/// Each table that is sorted, and by what.
type Keys = &'static [(&'static str, &'static str)];

/// One loads the files as they are. With the clustered setup, another sorts them as that does.
fn start_duckdbs(benchmark: &Benchmark, scratch: &Path) -> Result<Vec<(DuckDb, PathBuf, Keys)>> {
    let sorted =
        benchmark.setup.contains(&Setup::Clustered).then_some(("duckdb-sorted", &DATE_KEYS[..]));
    let Some(python) = &benchmark.duckdb else { return Ok(Vec::new()) };
    let start = |(name, keys): (&str, Keys)| {
        let folder = scratch.join(name);
        std::fs::create_dir(&folder)?;
        Ok((DuckDb::rival(python, &folder.join("tpcds.duckdb"))?, folder, keys))
    };
    [("duckdb", &[][..])].into_iter().chain(sorted).map(start).collect()
}

async fn on_ballista(
    session: SessionContext,
    tables: &[String],
    folder: &Path,
) -> Result<Baseline> {
    let ballista = Baseline::over(session, tables, folder).await?;
    let remedy = |error| {
        Error::other(format!(
            "plain Ballista cannot read a table; do the nodes have --allow-files? {error}"
        ))
    };
    ballista.sql(&format!("SELECT * FROM {}", tables[0])).await.map_err(remedy)?;
    Ok(ballista)
}

/// VeilQL's databases, still empty, and the ways in which they are queried.
#[derive(Default)]
struct Ours {
    stores: Vec<(Place, Database)>,
    in_bucket: Option<Database>,
    entrants: Vec<Entrant>,
    contenders: Vec<Contender>,
    ballista: Option<SessionContext>,
}

impl Ours {
    async fn start(benchmark: &Benchmark, runner: &Path, scratch: &Path) -> Result<Self> {
        let (OnCluster { scheduler, store: shared }, mut ours) =
            (&benchmark.cluster, Self::default());
        if scheduler.is_some() && unique(&benchmark.setup).count() > 1 {
            return Err(Error::other("a cluster serves one store: choose one --setup"));
        }
        for setup in unique(&benchmark.setup) {
            let location = shared.clone().unwrap_or_else(|| scratch.join(name_of(setup)));
            let mut store = Store::at(Place { setup, location, scratch: scratch.into() }, runner);
            ours.stores.push((store.place.clone(), store.create().await?));
            let (mut placements, mut strict_in) =
                (benchmark.placement.clone(), StageChoice::Client);
            if let Some(scheduler) = scheduler {
                let (options, plain) = cluster::connect(scheduler, store.options).await?;
                (store.options, ours.ballista) = (options, Some(plain));
                (placements, strict_in) = (vec![StageChoice::Emulated], StageChoice::Emulated);
            }
            let trusts_host = setup.has_tokens() && !benchmark.no_trust_host;
            let placed = |trust| unique(&placements).map(move |placement| (placement, trust));
            let ways = (placed(Trust::Default).chain(placed(Trust::Host).filter(|_| trusts_host)))
                .chain((!benchmark.no_strict).then_some((strict_in, Trust::Strict)));
            for (placement, trust) in ways {
                ours.entrants.push(Entrant::Session(store.open(placement, trust).await?));
                ours.contenders.push(Contender::new(setup, placement, trust, Start::Warm));
            }
        }

        let Some(first) = ours.stores.first().map(|it| it.0.clone()) else { return Ok(ours) };
        let mut places =
            Vec::from_iter(benchmark.new_process.then(|| (first.clone(), None, Start::NewProcess)));
        if let Some(location) = benchmark.bucket.clone() {
            let endpoint =
                benchmark.bucket_delay.map(Duration::from_millis).map(delay::relay).transpose()?;
            // The relay is another address, which only a keyring with one database takes unasked.
            let place = Place { location, scratch: scratch.join("bucket"), ..first };
            std::fs::create_dir(&place.scratch)?;
            ours.in_bucket = Some(Store::at(place.clone(), runner).create().await?);
            places.push((place, endpoint, Start::Bucket));
        }
        for (place, endpoint, start) in places {
            ours.contenders.push(Contender::new(
                place.setup,
                StageChoice::Client,
                Trust::Default,
                start,
            ));
            let (runner, subject) = (runner.into(), Subject::Veilql(place));
            ours.entrants.push(Entrant::NewProcess(NewProcess { runner, subject, endpoint }));
        }
        Ok(ours)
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
