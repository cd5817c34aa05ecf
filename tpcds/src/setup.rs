//! The schemas under test, and the databases made from them.

use std::path::{Path, PathBuf};

use clap::ValueEnum;
use serde::Serialize;
use veilql::{Database, Options, Placement};

use crate::StageChoice;
use crate::error::Result;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Setup {
    /// Every column SEALED
    Sealed,
    /// DET for joins, equality and grouping; OPE for ranges and ordering
    Det,
    /// As det, with OPE for grouping
    Ope,
    /// DET for joins and grouping, OPE for ordering, and no filter on the host
    Sgx,
}

/// A value of `veilql.integrity`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Trust {
    Default,
    Host,
    Strict,
}

impl Setup {
    /// Its `SET` statements, and its others.
    fn statements(self) -> (Vec<String>, Vec<String>) {
        let det = include_str!("../setups/det.sql");
        let sealed = |line: &str| match line.split_once(" ENCRYPTED WITH") {
            Some((column, rest)) => {
                format!("{column}{}\n", if rest.ends_with(',') { "," } else { "" })
            }
            None => format!("{line}\n"),
        };
        let script = match self {
            Self::Sealed => det.lines().map(sealed).collect(),
            Self::Det => det.to_owned(),
            Self::Ope => det.to_owned() + include_str!("../setups/ope.sql"),
            Self::Sgx => include_str!("../setups/sgx.sql").to_owned(),
        };
        let is_setting =
            |statement: &String| statement.lines().any(|line| line.starts_with("SET "));
        veilql::statements(&script).into_iter().map(str::to_owned).partition(is_setting)
    }
}

/// One setup's database, with a keyring of its own. The data is made up, and the passphrase public.
pub(crate) struct Store {
    setup: Setup,
    pub folder: PathBuf,
    pub options: Options,
}

impl Store {
    /// Makes the database, with its tables empty.
    pub async fn create(
        setup: Setup,
        folder: PathBuf,
        scratch: &Path,
        runner: &Path,
    ) -> Result<(Self, Database)> {
        let options = Options::new()
            .passphrase("only for made-up data")
            .keyring(scratch.join("keyring.json"))
            .state(scratch.join("state.json"))
            .enclave_runner(runner);
        let database = Database::create(&folder, &options).await?;
        for statement in setup.statements().1 {
            database.sql(&statement).await?;
        }
        Ok((Self { setup, folder, options }, database))
    }

    /// A session whose trusted stage has started, so that no query pays for that.
    pub async fn open(&self, stage: StageChoice, trust: Trust) -> Result<Database> {
        let placement = match stage {
            StageChoice::Client => Placement::Client,
            StageChoice::Emulated => Placement::Emulated,
        };
        let database =
            Database::open(&self.folder, &self.options.clone().placement(placement)).await?;
        let integrity = match trust {
            Trust::Default => None,
            Trust::Host => Some("SET veilql.integrity = 'trust-host'"),
            Trust::Strict => Some("SET veilql.integrity = 'strict'"),
        };
        // As Ballista, the baseline on a cluster, pads nothing.
        let always = ["SET veilql.shuffle = 'ordinary'", "SELECT 1"];
        let (settings, _) = self.setup.statements();
        for statement in settings.iter().map(String::as_str).chain(integrity).chain(always) {
            database.sql(statement).await?;
        }
        Ok(database)
    }
}
