//! Decides what the host does for a query, and rewrites that to ciphertext.
//!
//! The passes, in order:
//!
//! 1. `lineage` reads the plan just *before* DataFusion optimises it, and finds the PLAIN columns
//!    that a protected column's constants could be copied onto.
//! 2. `search` gives scans the searches of keyword indexes that their filters imply.
//! 3. `selection` gives scans the conditions that the host may select their rows by, under the trusted
//!    stage's check. Every operator stays in the trusted plan.
//! 4. `shared` takes out the subplans that are there several times, to be computed once.
//! 5. `assemble` numbers the scans, and gathers the keys and hashes that each side needs.
//!
//! Under an agreement, `groups` comes first, and gives each aggregate its least size.
//!
//! For a host that is trusted, two passes take the place of `selection`:
//!
//! - `place` walks the optimised plan upwards, and keeps on the host the largest subtrees that
//!   tokens allow. Data that has entered the trusted stage never goes back.
//! - `check` reads each host subtree afresh, and rejects any that shows more than the schema
//!   declares.

#![forbid(unsafe_code)]

mod aggregate;
mod assemble;
mod check;
mod constant;
mod explain;
mod expression;
mod groups;
mod inline;
mod join;
mod lineage;
mod opened;
mod ore;
mod origins;
mod place;
mod scalar_subqueries;
mod scans;
mod search;
mod selection;
mod shared;
mod subtree;
mod table;
mod uses;

use std::collections::{BTreeMap, BTreeSet};

use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use veilql_cryptoboxes::Keys;
use veilql_enclave_ops::job::{Job, Settings};
use veilql_protocol::Id;
use veilql_protocol::host::HostPlan;

pub use groups::{Guarded, drop_small_groups};
pub use inline::MAX_INLINE_BYTES;
pub use origins::{Dependencies, dependencies, origins_of_calls};
pub use scalar_subqueries::ScalarSubquery;
pub use table::StoredTable;
pub use uses::{Act, Use};

/// Which of the operators that tokens allow are given to the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostShare {
    Nothing,
    /// Selections that the trusted stage checks. With `always`, even those that do not pay.
    Checked {
        always: bool,
    },
    /// Filters, joins, groups and sorts, which nothing checks.
    Trusted {
        filters: bool,
    },
}

/// What a placement may use.
#[derive(Clone, Copy, Debug)]
pub struct Allowed {
    pub host: HostShare,
    pub indexes: bool,
    /// Whether rows come from the host in the order in which it sorted them. A cluster's do not.
    pub host_order: bool,
}

/// A query, divided between the host and the trusted stage.
pub struct Placed {
    /// The trusted stage's plan; some of its scans are host subtrees.
    plan: LogicalPlan,
}

/// What is sent to run a query, and what its receipt will say.
pub struct Assembled {
    pub job: Job,
    pub host: HostPlan,
    pub due: Due,
    /// Those that run unchecked.
    pub host_operators: BTreeSet<&'static str>,
    /// The name of each of the job's tables.
    pub tables_opened: Vec<String>,
    pub tables_read: BTreeSet<String>,
    /// Of those tables.
    pub format_1_splits: u64,
    /// As `table.column`.
    pub columns_read: BTreeSet<String>,
}

/// What the job must read, by the manifest. The client holds the trusted stage's account against it.
#[derive(Clone, Default)]
pub struct Due {
    /// For each split of each sealed scan, whether the scan must open it. It need not if an index,
    /// counts or `CLUSTER BY` can rule it out, or if the scan wants none of its columns.
    pub splits: BTreeMap<(u32, Id), bool>,
    /// Whether the plan has an operator that can leave a scan unfinished.
    pub may_stop: bool,
}

impl Placed {
    /// Optimises and places `plan`, which is as the SQL planner left it.
    pub fn new(
        plan: &LogicalPlan,
        state: &SessionState,
        keys: Keys,
        allowed: Allowed,
    ) -> Result<Self> {
        let analysed = veilql_dialect::analyze(plan.clone(), state)?;
        let mut optimised = veilql_dialect::optimize(analysed.clone(), state)?;
        if allowed.indexes {
            optimised = search::use_indexes(optimised)?;
        }
        if allowed.host == HostShare::Nothing {
            return Ok(Self { plan: optimised });
        }
        let exposure = lineage::Exposure::of(&analysed)?;
        if let HostShare::Checked { always } = allowed.host {
            return Ok(Self {
                plan: selection::Selector { keys, exposure, always }.rewrite(optimised)?,
            });
        }
        let mut placer = place::Placer::new(keys, exposure, allowed);
        let placed = placer.trusted(&optimised)?;
        if placer.inputs() == 0 {
            return Ok(Self { plan: optimised });
        }
        let plan = subtree::narrow_inputs(veilql_dialect::prune_columns(placed)?)?;
        check::check(&plan, &placer.exposure, &placer.constants)?;
        Ok(Self { plan })
    }

    /// The plan as an indented tree, each line marked `host` or `trusted`.
    pub fn explain(&self, trusted: &str) -> Result<String> {
        explain::explain(&self.plan, trusted)
    }

    /// What the host does with each stored column, and what it can see being done.
    pub fn uses(&self) -> Result<Vec<Use>> {
        uses::uses(&self.plan)
    }

    /// Builds a job with a fresh id and key.
    pub async fn assemble(
        &self,
        state: &SessionState,
        keys: Keys<'_>,
        settings: Settings,
    ) -> Result<Assembled> {
        assemble::assemble(self.plan.clone(), state, keys, settings).await
    }
}
