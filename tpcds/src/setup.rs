//! The schemas under test, and the databases made from them.

use std::path::{Path, PathBuf};

use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use veilql::{Database, Options, Placement};

use crate::StageChoice;
use crate::error::Result;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Setup {
    /// Every column SEALED
    Sealed,
    /// As sealed, with CLUSTER BY the date of each table of facts
    Clustered,
    /// DET for joins, equality and grouping; OPE for ranges and ordering
    Det,
    /// As det, with OPE for grouping
    Ope,
    /// DET for joins and grouping, OPE for ordering, and no filter on the host
    Sgx,
}

/// The tables of facts, and the columns that [`Setup::Clustered`] sorts them by.
pub(crate) const DATE_KEYS: [(&str, &str); 7] = [
    ("catalog_returns", "cr_returned_date_sk"),
    ("catalog_sales", "cs_sold_date_sk"),
    ("inventory", "inv_date_sk"),
    ("store_returns", "sr_returned_date_sk"),
    ("store_sales", "ss_sold_date_sk"),
    ("web_returns", "wr_returned_date_sk"),
    ("web_sales", "ws_sold_date_sk"),
];

/// A value of `veilql.integrity`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Trust {
    Default,
    Host,
    Strict,
}

impl Setup {
    pub fn has_tokens(self) -> bool {
        !matches!(self, Self::Sealed | Self::Clustered)
    }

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
            Self::Clustered => {
                let clause = |(table, key)| format!("ALTER TABLE {table} CLUSTER BY ({key});\n");
                det.lines().map(sealed).chain(DATE_KEYS.map(clause)).collect()
            }
            Self::Det => det.to_owned(),
            Self::Ope => det.to_owned() + include_str!("../setups/ope.sql"),
            Self::Sgx => include_str!("../setups/sgx.sql").to_owned(),
        };
        let is_setting =
            |statement: &String| statement.lines().any(|line| line.starts_with("SET "));
        veilql::statements(&script).into_iter().map(str::to_owned).partition(is_setting)
    }
}

/// Where one setup's database is.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Place {
    pub setup: Setup,
    pub location: PathBuf,
    /// It has the keyring. The data is made up, and the passphrase public.
    pub scratch: PathBuf,
}

pub(crate) struct Store {
    pub place: Place,
    pub options: Options,
}

impl Store {
    pub fn at(place: Place, runner: &Path) -> Self {
        let options = Options::new()
            .passphrase("only for made-up data")
            .keyring(place.scratch.join("keyring.json"))
            .state(place.scratch.join("state.json"))
            .enclave_runner(runner);
        Self { place, options }
    }

    /// Makes the database, with its tables empty.
    pub async fn create(&self) -> Result<Database> {
        let database = Database::create(&self.place.location, &self.options).await?;
        for statement in self.place.setup.statements().1 {
            database.sql(&statement).await?;
        }
        Ok(database)
    }

    /// A session whose trusted stage has started, so that no query pays for that.
    pub async fn open(&self, stage: StageChoice, trust: Trust) -> Result<Database> {
        let placement = match stage {
            StageChoice::Client => Placement::Client,
            StageChoice::Emulated => Placement::Emulated,
        };
        let database =
            Database::open(&self.place.location, &self.options.clone().placement(placement))
                .await?;
        let integrity = match trust {
            Trust::Default => None,
            Trust::Host => Some("SET veilql.integrity = 'trust-host'"),
            Trust::Strict => Some("SET veilql.integrity = 'strict'"),
        };
        // As Ballista, the baseline on a cluster, pads nothing.
        let always = ["SET veilql.shuffle = 'ordinary'", "SELECT 1"];
        let (settings, _) = self.place.setup.statements();
        for statement in settings.iter().map(String::as_str).chain(integrity).chain(always) {
            database.sql(statement).await?;
        }
        Ok(database)
    }
}
