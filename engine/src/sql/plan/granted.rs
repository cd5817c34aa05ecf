//! Views that a role is granted without their tables.

use std::collections::BTreeSet;

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use veilql_dialect::interrupt::TIMED_OUT;
use veilql_planner::StoredTable;

use crate::access::{Access, Action};
use crate::{Error, ErrorKind, Receipt};

/// More rows than any table has, and few enough that planning can add to the number.
const NO_LIMIT: usize = 1 << 48;

/// What one statement reads through such views.
#[derive(Debug, Default)]
pub(crate) struct GrantedReads {
    views: BTreeSet<String>,
    tables: BTreeSet<String>,
    /// As `table.column`.
    columns: BTreeSet<String>,
}

impl GrantedReads {
    /// Returns the view's plan behind a barrier. No rule may move a condition or a join below a limit, so
    /// the reader's expressions never meet a row that the view leaves out.
    pub(super) fn add(&mut self, view: &str, plan: LogicalPlan) -> Result<LogicalPlan> {
        self.views.insert(view.to_owned());
        plan.apply_with_subqueries(|node| {
            if let LogicalPlan::TableScan(scan) = node
                && let Some(table) = StoredTable::of(scan).map(StoredTable::table)
            {
                self.tables.insert(table.name.clone());
                self.columns.extend(
                    table.columns.iter().map(|it| format!("{}.{}", table.name, it.field.name())),
                );
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        LogicalPlanBuilder::from(plan).limit(0, Some(NO_LIMIT))?.build()
    }

    pub fn is_empty(&self) -> bool {
        self.views.is_empty()
    }

    /// `access`, without those reads.
    pub fn apart(&self, access: &Access) -> Access {
        let mut own = access.clone();
        if access.action == Action::Read {
            own.tables.retain(|table| !self.tables.contains(table));
            own.columns.retain(|column| !self.columns.contains(column));
        }
        own
    }

    pub fn refuse_explain(&self) -> crate::Result<()> {
        let refusal = |view| {
            Error::new(ErrorKind::Denied, format!("EXPLAIN would show what view {view} hides"))
        };
        self.views.first().map_or(Ok(()), |view| Err(refusal(view)))
    }

    /// An error in running a query can quote any value that it has met, or tell of their number.
    pub fn censor(&self, error: Error) -> Error {
        match self.views.first() {
            Some(view)
                if matches!(
                    error.kind(),
                    ErrorKind::Invalid | ErrorKind::Memory | ErrorKind::Internal
                ) && error.message() != TIMED_OUT =>
            {
                let what =
                    if error.kind() == ErrorKind::Memory { "ran out of memory" } else { "failed" };
                Error::new(
                    error.kind(),
                    format!(
                        "the query {what}; since it reads view {view}, the details are withheld"
                    ),
                )
            }
            _ => error,
        }
    }

    /// Without the columns and counts of the work.
    pub fn censor_receipt(&self, receipt: Receipt) -> Receipt {
        if self.is_empty() {
            return receipt;
        }
        let Receipt {
            integrity,
            measurement,
            attestation,
            danger_trust_emulated,
            format_1_splits,
            ..
        } = receipt;
        let own = receipt.columns_read.into_iter().filter(|column| !self.columns.contains(column));
        Receipt {
            integrity,
            measurement,
            attestation,
            danger_trust_emulated,
            format_1_splits: format_1_splits.min(1),
            earlier_snapshots: receipt.earlier_snapshots,
            trusted_on_first_use: receipt.trusted_on_first_use,
            columns_read: own.chain(self.views.iter().map(|view| format!("{view}.*"))).collect(),
            ..Receipt::new(receipt.enclave, receipt.snapshot)
        }
    }
}
