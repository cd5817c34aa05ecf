//! Random schemas, protections, data and statements, against DuckDB and PostgreSQL.
//!
//! The `generator` writes a seed's statements, mostly from the text files in `grammar/`. `engines`
//! runs each on all three, `verdict` judges the answers, and `run` counts and reports.

mod agreements;
mod coverage;
mod engines;
mod generator;
mod large;
mod oracles;
mod run;
mod spelling;
mod statement;
mod value;
mod verdict;

use std::collections::BTreeMap;

use veilql::Placement;

pub use generator::Generator;
use run::compare;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mode {
    /// The host selects wherever it can, and is checked.
    Checked,
    Trusted,
    /// Each query runs as it would after running out of memory.
    Retried,
    Searchable,
    /// Every other seed has the private shuffle, and a host that is not trusted.
    Cluster,
}

#[track_caller]
fn assert_shares(shares: &BTreeMap<String, usize>, least: &[(&str, usize)]) {
    for (name, percent) in least {
        assert!(shares.get(*name).is_some_and(|share| share >= percent), "{name}: {shares:?}");
    }
}

const HOSTS_SHARE: [(&str, usize); 7] = [
    ("rows", 40),
    ("scan", 40),
    ("filter", 25),
    ("join", 4),
    ("aggregate", 4),
    ("top-k", 1),
    ("sort", 1),
];

const CHECKED_SHARE: [(&str, usize); 2] = [("rows", 40), ("filter: counted and rechecked", 15)];

#[tokio::test]
async fn client() {
    assert_shares(&compare(Placement::Client, 0..10, Mode::Checked).await, &CHECKED_SHARE);
}

#[tokio::test]
async fn trusted() {
    assert_shares(&compare(Placement::Client, 14..22, Mode::Trusted).await, &HOSTS_SHARE);
}

#[tokio::test]
async fn emulated() {
    assert_shares(&compare(Placement::Emulated, 10..14, Mode::Checked).await, &CHECKED_SHARE);
}

#[tokio::test]
async fn after_running_out_of_memory() {
    let shares = compare(Placement::Client, 22..27, Mode::Retried).await;
    assert!(shares["rows"] >= 40 && shares.len() == 1, "{shares:?}");
}

#[tokio::test]
async fn keywords_and_ore() {
    for (placement, seeds) in [(Placement::Client, 27..34), (Placement::Emulated, 34..38)] {
        let shares = compare(placement, seeds, Mode::Searchable).await;
        assert_shares(&shares, &[("rows", 40), ("KEYWORDS", 5), ("ORE", 5)]);
    }
}

#[tokio::test]
async fn on_a_cluster() {
    let shares = compare(Placement::Emulated, 38..40, Mode::Cluster).await;
    assert_shares(&shares, &[("rows", 40), ("join", 2), (CHECKED_SHARE[1].0, 5)]);
}
