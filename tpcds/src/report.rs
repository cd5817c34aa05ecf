//! What a run measured. `report.json` is this, as it stands.

use std::collections::BTreeMap;

use serde::Serialize;
use veilql::Receipt;

use crate::setup::{Setup, Trust};
use crate::{StageChoice, name_of};

pub(crate) const NOTICE: &str = "Derived from TPC-DS; these are not official TPC results. \
    Emulated figures are not SGX's: they leave out its memory encryption.";

/// The queries that SafeSpark (Carvalho et al., DAIS 2020) ran, and its published range of ratios.
pub(crate) const SAFESPARK_QUERIES: [u32; 8] = [24, 27, 31, 37, 40, 46, 73, 82];
pub(crate) const SAFESPARK_RANGE: (f64, f64) = (1.13, 4.1);

#[derive(Serialize)]
pub(crate) struct Report {
    pub notice: &'static str,
    pub scale: f64,
    pub runs: u32,
    pub threads: usize,
    pub processor: Option<String>,
    pub optimised: bool,
    pub baseline: Rival,
    pub baseline_in_new_process: BTreeMap<u32, Times>,
    /// With the files' order of rows, and perhaps with the clustered setup's.
    pub duckdb: Vec<Rival>,
    pub lookups: Vec<Lookups>,
    /// The other engine that checked the answers, if one did.
    pub oracle: Option<String>,
    /// How many rows each query returns.
    pub rows: BTreeMap<u32, usize>,
    /// The queries that the baseline fails on, as it can on small data by dividing by zero.
    pub unanswered: BTreeMap<u32, String>,
    /// On a cluster: the queries that plain Ballista fails or gets wrong. Their baseline is one node.
    pub not_on_ballista: Option<BTreeMap<u32, String>>,
    pub loads: Vec<(Setup, Load)>,
    pub contenders: Vec<Contender>,
}

/// An engine that is not VeilQL.
#[derive(Serialize)]
pub(crate) struct Rival {
    pub name: String,
    pub load: Load,
    pub queries: BTreeMap<u32, Times>,
}

#[derive(Serialize)]
pub(crate) struct Load {
    pub seconds: f64,
    pub stored_bytes: u64,
    /// Of the whole process, where the system tells.
    pub peak_memory_bytes: Option<u64>,
}

#[derive(Serialize)]
pub(crate) struct Lookups {
    pub rows: u64,
    /// Whether each engine had scanned all of the table before.
    pub after_scan: bool,
    pub veilql: Times,
    pub duckdb: Times,
}

/// A setup in one placement.
#[derive(Serialize)]
pub(crate) struct Contender {
    pub setup: Setup,
    pub placement: StageChoice,
    pub strict: bool,
    pub trust_host: bool,
    pub start: Start,
    pub queries: BTreeMap<u32, Outcome>,
}

/// What a timed query starts from.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Start {
    /// A session that has run it before.
    Warm,
    NewProcess,
    /// A new process too.
    Bucket,
}

#[derive(Default, Serialize)]
pub(crate) struct Outcome {
    pub seconds: Times,
    /// The first error or wrong answer of any run.
    pub fault: Option<String>,
    pub receipt: Option<Receipt>,
    pub is_verified: bool,
    pub largest_table_joined_on_host: bool,
}

/// The seconds of each run.
#[derive(Default, Serialize)]
pub(crate) struct Times(pub Vec<f64>);

impl Times {
    pub fn median(&self) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        f64::midpoint(sorted[(sorted.len() - 1) / 2], sorted[sorted.len() / 2])
    }
}

impl Contender {
    pub fn new(setup: Setup, placement: StageChoice, trust: Trust, start: Start) -> Self {
        let (strict, trust_host) = (trust == Trust::Strict, trust == Trust::Host);
        Self { setup, placement, strict, trust_host, start, queries: BTreeMap::new() }
    }

    pub fn name(&self) -> String {
        format!(
            "{} {}{}",
            name_of(self.setup),
            match self.start {
                Start::Warm if self.strict => "strict".into(),
                Start::Warm => name_of(self.placement),
                Start::NewProcess => "new process".into(),
                Start::Bucket => "bucket".into(),
            },
            if self.trust_host { " trust-host" } else { "" }
        )
    }

    /// A query that failed has no time.
    pub fn times(&self) -> impl Iterator<Item = (u32, &Times)> {
        let right = self.queries.iter().filter(|(_, outcome)| outcome.fault.is_none());
        right.map(|(&query, outcome)| (query, &outcome.seconds))
    }
}

/// One engine's median for each query, as a ratio to the baseline's from the same start.
pub(crate) struct Ratios {
    pub name: String,
    pub queries: BTreeMap<u32, f64>,
}

impl Ratios {
    pub fn geometric_mean(&self) -> f64 {
        (self.queries.values().map(|ratio| ratio.ln()).sum::<f64>() / self.queries.len() as f64)
            .exp()
    }
}

impl Report {
    /// Each contender's, in order, and then DuckDB's.
    pub fn ratios(&self) -> Vec<Ratios> {
        let ratio = |start, (query, times): (u32, &Times)| match start {
            Start::Warm => (query, times.median() / self.baseline_seconds(query)),
            _ => (query, times.median() / self.baseline_in_new_process[&query].median()),
        };
        let ours = self.contenders.iter().map(|contender| Ratios {
            name: contender.name(),
            queries: contender.times().map(|it| ratio(contender.start, it)).collect(),
        });
        let duckdb = self.duckdb.iter().map(|duckdb| Ratios {
            name: duckdb.name.clone(),
            queries: duckdb
                .queries
                .iter()
                .map(|(&query, times)| ratio(Start::Warm, (query, times)))
                .collect(),
        });
        ours.chain(duckdb).collect()
    }

    pub fn baseline_seconds(&self, query: u32) -> f64 {
        self.baseline.queries[&query].median()
    }

    pub fn faults(&self) -> impl Iterator<Item = String> {
        let unanswered = self.unanswered.iter().map(|(query, why)| format!("query {query}: {why}"));
        let wrong = self.contenders.iter().flat_map(|contender| {
            contender.queries.iter().filter_map(|(query, outcome)| {
                Some(format!("query {query}, {}: {}", contender.name(), outcome.fault.as_ref()?))
            })
        });
        unanswered.chain(wrong)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn medians_and_means() {
        assert_eq!(Times(vec![9.0, 1.0, 2.0]).median(), 2.0);
        assert_eq!(Times(vec![9.0, 1.0, 2.0, 4.0]).median(), 3.0);
        let ratios = Ratios { name: String::new(), queries: [(1, 0.5), (2, 8.0)].into() };
        assert!((ratios.geometric_mean() - 2.0).abs() < 1e-12);
    }
}
