//! The size to which a private shuffle pads each stage's streams.
//!
//! The host sees these, so they come from what it knows already, the plan's outline and the job's
//! [`Padding`]: the rows of each split, the kinds of operator and the types of the columns. No
//! statistic or constant counts, but for a limit of more than [`FEW_ROWS`].

use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::union::UnionExec;
use veilql_dialect::Plan;

use super::cut::{Fragment, Output, partitions};
use super::packing::packed_width;
use super::receive_exec::ReceiveExec;
use crate::host_input::HostInputExec;
use crate::job::Padding;
use crate::scan::SealedScanExec;

/// Where rows have been routed by their keys, a task may have this much of an even share.
const SKEW: f64 = 1.5;
/// Groups have different keys, so only chance makes their shares uneven.
const SKEW_OF_GROUPS: f64 = 1.05;
const FEW_ROWS: usize = 1024;
/// A first guess at a text or a list, and its offset.
const VARYING_BYTES: usize = 32 + size_of::<i32>();
/// For a stream's schema and headers, and the chance differences between small shares.
const SPARE_BYTES_PER_COLUMN: f64 = 2048.0;

/// In bytes, for each stage but the last. No stream can be longer than the `memory` that holds it.
pub(super) fn bounds(
    fragments: &[Fragment],
    Padding { groups, doublings }: &Padding,
    memory: u64,
) -> Vec<u64> {
    let mut guesses = Guesses { groups: *groups as f64, rows_received: Vec::new() };
    let mut bounds = Vec::new();
    for (number, Fragment { plan, stage, output, .. }) in
        (0..).zip(&fragments[..fragments.len() - 1])
    {
        let growth = f64::from(doublings.get(&number).copied().unwrap_or(0)).exp2();
        let rows = guesses.rows(plan);
        let of_task = if stage.tasks == 1 { rows.total } else { rows.largest };
        let of_stream = of_task / f64::from(output.receivers());
        guesses.rows_received.push(rows.total * growth / f64::from(output.receivers()));

        let is_keyed = |fragment: &Fragment| matches!(fragment.output, Output::Keyed { .. });
        let is_uneven = matches!(output, Output::Keyed { .. })
            || any_input(plan, &|it| is_keyed(&fragments[it]));
        let skew = match (is_uneven, gives_groups(plan, output, fragments)) {
            (false, _) => 1.0,
            (true, true) => SKEW_OF_GROUPS,
            (true, false) => SKEW,
        };
        let schema = plan.schema();
        let widths =
            schema.fields().iter().map(|it| packed_width(it.data_type()).unwrap_or(VARYING_BYTES));
        // The extra byte is for validity bits and the headers of batches.
        let width = widths.map(|width| width + 1).sum::<usize>() as f64;
        let spare = SPARE_BYTES_PER_COLUMN * (schema.fields().len() + 1) as f64;
        let bytes = (of_stream * width * skew + spare) * growth;
        #[expect(
            clippy::cast_possible_truncation,
            clippy::cast_sign_loss,
            reason = "it saturates"
        )]
        bounds.push((bytes as u64).min(memory));
    }
    bounds
}

/// Whether the node's rows are groups, which are or will be routed by the keys that made them.
fn gives_groups(node: &Plan, output: &Output, fragments: &[Fragment]) -> bool {
    if let Some(aggregate) = node.downcast_ref::<AggregateExec>() {
        return *aggregate.mode() == AggregateMode::Partial || matches!(output, Output::Gathered);
    }
    if let Some(input) = node.downcast_ref::<ReceiveExec>() {
        let sender = &fragments[input.stage as usize];
        return matches!(sender.output, Output::Dealt { .. })
            && gives_groups(&sender.plan, output, fragments);
    }
    matches!(node.children()[..], [only] if gives_groups(only, output, fragments))
}

fn any_input(node: &Plan, test: &impl Fn(usize) -> bool) -> bool {
    node.downcast_ref::<ReceiveExec>().is_some_and(|input| test(input.stage as usize))
        || node.children().into_iter().any(|child| any_input(child, test))
}

struct Guesses {
    groups: f64,
    /// By each receiver of each stage so far.
    rows_received: Vec<f64>,
}

#[derive(Clone, Copy)]
struct Rows {
    total: f64,
    /// In the largest partition.
    largest: f64,
}

impl Rows {
    fn in_each(partition: f64, node: &Plan) -> Self {
        Self { total: partition * f64::from(partitions(node)), largest: partition }
    }
}

impl Guesses {
    /// A filter passes every row, and a join matches each once.
    fn rows(&self, node: &Plan) -> Rows {
        let parts = f64::from(partitions(node));
        let inputs = node.children().into_iter().map(|child| match self.rows(child) {
            rows if partitions(child) == partitions(node) || node.is::<UnionExec>() => rows,
            // A side that every partition of a join is given counts once, not once for each.
            Rows { total, .. } => Rows { total, largest: total / parts },
        });
        let combine = |a: Rows, b: Rows| Rows {
            total: if node.is::<UnionExec>() { a.total + b.total } else { a.total.max(b.total) },
            largest: a.largest.max(b.largest),
        };
        let rows = inputs.reduce(combine).unwrap_or_else(|| self.rows_of_leaf(node));
        let groups = node.downcast_ref::<AggregateExec>().and_then(|it| match it.mode() {
            _ if it.group_expr().is_true_no_grouping() => Some(1.0),
            AggregateMode::Partial => Some(self.groups),
            AggregateMode::FinalPartitioned => Some(self.groups_of_reducer(rows.largest, parts)),
            _ => None,
        });
        let limit = node.fetch().and_then(|it| it.max(FEW_ROWS).checked_next_power_of_two());
        let most = groups.into_iter().chain(limit.map(|it| it as f64)).fold(f64::MAX, f64::min);
        Rows { total: rows.total.min(most * parts), largest: rows.largest.min(most) }
    }

    fn groups_of_reducer(&self, received: f64, reducers: f64) -> f64 {
        if received < 1.5 * self.groups {
            return self.groups / reducers;
        }
        // The combiners found more than was expected. They may have found the same groups or
        // different ones, and this is the geometric mean of those two cases.
        received / reducers.sqrt()
    }

    fn rows_of_leaf(&self, node: &Plan) -> Rows {
        if let Some(input) = node.downcast_ref::<ReceiveExec>() {
            return Rows::in_each(self.rows_received[input.stage as usize], node);
        }
        if let Some(rows) = node.downcast_ref::<HostInputExec>().and_then(|input| input.estimate) {
            return Rows::in_each(rows as f64 / f64::from(partitions(node)), node);
        }
        let Some(scan) = node.downcast_ref::<SealedScanExec>() else {
            return Rows::in_each(FEW_ROWS as f64, node);
        };
        let each = scan.rows_by_partition();
        Rows { total: each.iter().sum(), largest: each.into_iter().fold(0.0, f64::max) }
    }
}
