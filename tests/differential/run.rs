//! Runs each seed's statements, counts the verdicts, and prints what was wrong.

use std::collections::BTreeMap;
use std::ops::Range;

use veilql::{ErrorKind, Placement};

use super::Mode;
use super::engines::Engines;
use super::generator::{Generator, TABLES};
use super::statement::{Kind, Statement};
use super::verdict::{Outcome, Totals, Verdict};
use crate::support::{ALWAYS_SELECT, rows, seeds};

/// A manifest lists every commit, so a long run starts afresh now and then.
const SEEDS_PER_DATABASE: usize = 50;
/// Shrinking runs a statement dozens of times, so it is spared once so many were wrong.
const MOST_SHRUNK: usize = 300;
/// The test must not pass because VeilQL refuses, or because the generator writes nonsense.
const PERCENT_LIMITS: [(Verdict, usize); 3] =
    [(Verdict::OnlyWeRefused, 3), (Verdict::BothRefused, 20), (Verdict::NotJudged, 1)];

#[derive(Default)]
struct Run {
    seed: u64,
    totals: Totals,
    /// How many relational queries there were, and how many of them had each feature.
    queries: usize,
    features: BTreeMap<String, usize>,
    writes: usize,
    effective_writes: usize,
}

/// Fails if any answer was wrong. Returns the percentage of relational queries that gave rows, that
/// ran each operator on the host, and that used KEYWORDS and ORE.
pub async fn compare(
    placement: Placement,
    usual: Range<u64>,
    mode: Mode,
) -> BTreeMap<String, usize> {
    let mut run = Run::default();
    let seeds = seeds(usual);
    for chunk in seeds.clone().collect::<Vec<_>>().chunks(SEEDS_PER_DATABASE) {
        let mut engines = Engines::start(placement, mode).await;
        for &seed in chunk {
            run.seed = seed;
            run.one_seed(&mut engines, mode).await;
        }
    }
    let Run { totals, queries, features, writes, effective_writes, .. } = run;
    println!("-- {placement:?}, {mode:?}, seeds {seeds:?}: {totals}");
    assert!(totals.of(Verdict::Wrong) == 0, "{totals}");
    for (verdict, percent) in PERCENT_LIMITS {
        assert!(totals.of(verdict) * 100 <= totals.statements() * percent, "{verdict:?}: {totals}");
    }
    assert!(effective_writes * 3 >= writes, "{effective_writes} of {writes} writes changed a row");
    features.into_iter().map(|(name, count)| (name, count * 100 / queries)).collect()
}

impl Run {
    async fn one_seed(&mut self, engines: &mut Engines, mode: Mode) {
        let generator = match mode {
            Mode::Searchable => Generator::searchable(self.seed),
            _ => Generator::new(self.seed),
        };
        let script = generator.script();
        let shuffle = if self.seed.is_multiple_of(2) { "ordinary" } else { "private" };
        let is_trusted = match mode {
            Mode::Cluster | Mode::Searchable => self.seed.is_multiple_of(2),
            _ => mode == Mode::Trusted,
        };
        let integrity = if is_trusted { "trust-host" } else { "default" };
        let settings =
            format!("SET veilql.shuffle = '{shuffle}'; SET veilql.integrity = '{integrity}'");
        rows(&engines.database, &format!("{settings}; {ALWAYS_SELECT}")).await;
        let drops = TABLES.map(|table| format!("DROP TABLE IF EXISTS {table}"));
        for setup in drops.iter().chain(&script.setup) {
            if let Err(error) = engines.set_up(setup).await {
                println!("-- Wrong, seed {}: cannot set up: {error}\n{setup};\n", self.seed);
                return self.totals.add(Verdict::Wrong);
            }
        }
        for query in &script.queries {
            let outcome = engines.query(query).await;
            if query.kind == Kind::Relational {
                self.note_features(engines, &outcome, mode).await;
            }
            self.judge_query(engines, outcome).await;
        }
        self.judge_writes(engines, script.writes).await;
        engines.database.verify().await.unwrap();
    }

    async fn judge_query(&mut self, engines: &mut Engines, whole: Outcome) {
        if whole.verdict() == Verdict::Agreed || whole.statement.parts.is_empty() {
            let outcome = self.shrunk(engines, whole).await;
            return self.record(&outcome);
        }
        let mut parts = Vec::new();
        for part in &whole.statement.parts {
            parts.push(engines.query(part).await);
        }
        parts.iter().for_each(|part| self.record(part));
        // One row may have DuckDB's answer and the next PostgreSQL's, but each must have its own.
        let alone: Result<Vec<_>, _> = parts.iter().map(|part| part.ours.clone()).collect();
        let is_explained = match (&whole.ours, alone) {
            (Ok(ours), Ok(alone)) => whole.statement.leeway.same_rows(ours, &alone.concat()),
            (Err((ErrorKind::Invalid, _)), Err(_)) => true,
            _ => parts.iter().any(|part| part.verdict() == Verdict::Wrong),
        };
        if !is_explained {
            self.record(&whole);
        }
    }

    async fn judge_writes(&mut self, engines: &mut Engines, writes: Vec<Statement>) {
        let mut history = Vec::new();
        for mut write in writes {
            write.setup.extend(history.iter().cloned());
            let outcome = engines.write(&write).await;
            self.record(&outcome);
            self.writes += 1;
            let Ok(rows) = &outcome.ours else { continue };
            self.effective_writes += usize::from(rows[0][0].to_string() != "0");
            if outcome.agreeing() < 2 {
                // The three tables are no longer the same.
                return;
            }
            history.push(write.text());
        }
    }

    async fn shrunk(&self, engines: &mut Engines, mut outcome: Outcome) -> Outcome {
        if outcome.verdict() != Verdict::Wrong || self.totals.of(Verdict::Wrong) >= MOST_SHRUNK {
            return outcome;
        }
        let mut mark = 0;
        while let Some(simpler) = outcome.statement.simpler(mark) {
            let candidate = engines.query(&simpler).await;
            if candidate.verdict() == Verdict::Wrong {
                outcome = candidate;
            } else {
                mark += 1;
            }
        }
        outcome
    }

    fn record(&mut self, outcome: &Outcome) {
        let verdict = outcome.verdict();
        self.totals.add(verdict);
        let wanted = std::env::var("VEILQL_TEST_LIST").unwrap_or_default();
        if verdict == Verdict::Wrong || wanted.contains(&format!("{verdict:?}")) {
            println!(
                "-- {verdict:?}, seed {}: {}\n{outcome}",
                self.seed, outcome.statement.template
            );
        }
    }

    async fn note_features(&mut self, engines: &Engines, outcome: &Outcome, mode: Mode) {
        self.queries += 1;
        let Ok(ours) = &outcome.ours else { return };
        let mut features = outcome.host_operators.clone();
        features.extend((!ours.is_empty()).then(|| "rows".to_owned()));
        if mode == Mode::Searchable {
            let explain = format!("EXPLAIN {}", outcome.statement.sql());
            let plan = rows(&engines.database, &explain).await.remove(0);
            let used =
                ["KEYWORDS", "ORE"].into_iter().filter(|it| plan.contains(&format!("{it}(")));
            features.extend(used.map(str::to_owned));
        }
        for feature in features {
            *self.features.entry(feature).or_default() += 1;
        }
    }
}
