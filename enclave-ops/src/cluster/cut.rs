//! Cuts a physical plan into stages, at the nodes where partitions exchange rows.
//!
//! A task runs one partition of its stage. A stage with an operator whose partitions must share
//! memory has one task, which runs them all.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::physical_expr::{LexOrdering, PhysicalExpr};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::{
    ExecutionPlanProperties, Partitioning, replace_children_if_necessary,
};
use veilql_dialect::Plan;
use veilql_exec::broadcast::SharedLeft;
use veilql_protocol::cluster::{Delivery, Origin, Stage};

use super::receive_exec::ReceiveExec;
use crate::host_input::HostInputExec;
use crate::scan::SealedScanExec;

/// Each partition of these comes from that partition of their inputs alone. Any operator that is
/// not known here runs in one task, with all that is below it.
const PARTITIONWISE: [&str; 21] = [
    "AggregateExec",
    "BoundedWindowAggExec",
    "CoalesceBatchesExec",
    "CooperativeExec",
    "DataSourceExec",
    "EmptyExec",
    "FilterExec",
    "ForgetExec",
    "GlobalLimitExec",
    "HashJoinExec",
    "HostInputExec",
    "LocalLimitExec",
    "PacedExec",
    "PartialSortExec",
    "PartitionWindowExec",
    "PlaceholderRowExec",
    "ProjectionExec",
    "SealedScanExec",
    "SortMergeJoinExec",
    "UnionExec",
    "UnnestExec",
];

/// One stage's part of the plan. Its leaves are scans, host inputs and [`ReceiveExec`]s.
pub(super) struct Fragment {
    pub plan: Plan,
    pub stage: Stage,
    pub scans: Vec<Scan>,
    pub output: Output,
}

impl Fragment {
    /// Copies of an operator that is not known here may share their state.
    pub fn is_repeatable(&self) -> bool {
        let is_unknown = |node: &Plan| Ok(!is_known(node) && !node.is::<ReceiveExec>());
        self.plan.exists(is_unknown).is_ok_and(|found| !found)
    }
}

pub(super) struct Scan {
    pub label: u32,
    /// The positions of each partition's splits.
    splits: Vec<Range<usize>>,
    delivery: Delivery,
}

impl Scan {
    pub fn splits_of(&self, task: u32) -> Range<usize> {
        match (&self.delivery, self.delivery.receiver(task)) {
            (Delivery::Everyone, _) => 0..self.splits.last().map_or(0, |last| last.end),
            (_, Some(partition)) => self.splits[partition as usize].clone(),
            (_, None) => 0..0,
        }
    }
}

/// Where a stage's rows go.
#[derive(Clone)]
pub(super) enum Output {
    /// To one receiver, in order.
    Gathered,
    /// Evenly, to the mixers of a private shuffle.
    Dealt { receivers: u32 },
    /// By a keyed function of `keys`. A mixer also permutes them.
    Keyed { keys: Vec<Arc<dyn PhysicalExpr>>, receivers: u32, mixes: bool },
}

impl Output {
    pub fn receivers(&self) -> u32 {
        match *self {
            Self::Gathered => 1,
            Self::Dealt { receivers } | Self::Keyed { receivers, .. } => receivers,
        }
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Gathered => f.write_str("gathered"),
            Self::Dealt { receivers } => write!(f, "dealt to {receivers}"),
            Self::Keyed { keys, receivers, mixes } => {
                let keys = Vec::from_iter(keys.iter().map(ToString::to_string)).join(", ");
                write!(f, "{} by [{keys}] to {receivers}", if *mixes { "mixed" } else { "keyed" })
            }
        }
    }
}

/// The stages, each after those that feed it.
pub(super) fn cut(plan: &Plan, private: bool) -> Result<Vec<Fragment>> {
    let mut cutter = Cutter { fragments: Vec::new(), private };
    let root = match partitions(plan) {
        1 => plan.clone(),
        _ => Arc::new(CoalescePartitionsExec::new(plan.clone())),
    };
    cutter.stage(&root, Output::Gathered)?;
    Ok(cutter.fragments)
}

struct Cutter {
    fragments: Vec<Fragment>,
    private: bool,
}

/// What has been found in the stage that is being cut out.
#[derive(Default)]
struct Leaves {
    inputs: Vec<(Origin, Delivery)>,
    scans: Vec<Scan>,
}

/// The task that runs a node's first partition; `None` if the stage's only task runs them all.
type First = Option<u32>;

impl Cutter {
    fn stage(&mut self, root: &Plan, output: Output) -> Result<u32> {
        let first = (partitions(root) > 1 && is_divisible(root)).then_some(0);
        let mut leaves = Leaves::default();
        let plan = self.visit(root, first, &mut leaves)?;
        let stage = Stage { tasks: first.map_or(1, |_| partitions(root)), inputs: leaves.inputs };
        Ok(self.add(Fragment { plan, stage, scans: leaves.scans, output }))
    }

    fn add(&mut self, fragment: Fragment) -> u32 {
        self.fragments.push(fragment);
        count(self.fragments.len() - 1)
    }

    fn visit(&mut self, node: &Plan, first: First, leaves: &mut Leaves) -> Result<Plan> {
        let delivery =
            first.map_or(Delivery::Everyone, |it| Delivery::Each(it..it + partitions(node)));
        if !is_known(node) {
            leaves.note_all(node);
            return Ok(node.clone());
        }
        if let (Some(keys), Delivery::Each(_)) = (keys_of(node), &delivery) {
            return self.shuffled(node, keys, delivery, leaves);
        }
        // A lone task still takes its input from many, and repartitions it for itself.
        if is_exchange(node) && partitions(node.children()[0]) > 1 {
            return self.gathered(node, delivery, leaves);
        }
        leaves.note(node, delivery);
        let (mut children, mut next) = (Vec::new(), first);
        let copies_left =
            first.is_some() && partitions(node) > 1 && SharedLeft::of(&**node).is_some();
        for child in node.children() {
            children.push(match copies_left && children.is_empty() {
                true => self.broadcast(child, leaves)?,
                false => self.visit(child, next, leaves)?,
            });
            if node.is::<UnionExec>() {
                next = next.map(|task| task + partitions(child));
            }
        }
        replace_children_if_necessary(node.clone(), children)
    }

    /// Stands for a repartitioning node.
    fn shuffled(
        &mut self,
        node: &Plan,
        keys: Vec<Arc<dyn PhysicalExpr>>,
        delivery: Delivery,
        leaves: &mut Leaves,
    ) -> Result<Plan> {
        let (input, receivers) = (node.children()[0], partitions(node));
        let keyed = Output::Keyed { keys, receivers, mixes: self.private };
        let stage = if self.private {
            let mappers = self.stage(input, Output::Dealt { receivers })?;
            let unknown = Partitioning::UnknownPartitioning(receivers as usize);
            let plan = Arc::new(ReceiveExec::new(mappers, input, unknown, false));
            let inputs = vec![(Origin::Stage(mappers), Delivery::Each(0..receivers))];
            let stage = Stage { tasks: receivers, inputs };
            self.add(Fragment { plan, stage, scans: Vec::new(), output: keyed })
        } else {
            self.stage(input, keyed)?
        };
        leaves.inputs.push((Origin::Stage(stage), delivery));
        let received = ReceiveExec::new(stage, node, node.output_partitioning().clone(), false);
        Ok(sorted(received, node.output_ordering()))
    }

    /// Keeps an exchange, with its limit, over one partition that has all of its input's rows.
    fn gathered(&mut self, node: &Plan, delivery: Delivery, leaves: &mut Leaves) -> Result<Plan> {
        let input = node.children()[0];
        let stage = self.stage(input, Output::Gathered)?;
        leaves.inputs.push((Origin::Stage(stage), delivery));
        let order =
            node.downcast_ref::<SortPreservingMergeExec>().map(SortPreservingMergeExec::expr);
        let received = ReceiveExec::new(stage, input, Partitioning::UnknownPartitioning(1), false);
        let sorted = sorted(received, order.or(node.output_ordering()));
        let limited = node.fetch().and_then(|rows| sorted.with_fetch(Some(rows)));
        replace_children_if_necessary(node.clone(), vec![limited.unwrap_or(sorted)])
    }

    /// Gives every task the same rows of a node that has one partition.
    fn broadcast(&mut self, node: &Plan, leaves: &mut Leaves) -> Result<Plan> {
        // With a limit, each task might keep other rows.
        if node.is::<CoalescePartitionsExec>()
            && node.fetch().is_none()
            && partitions(node.children()[0]) > 1
        {
            return self.gathered(node, Delivery::Everyone, leaves);
        }
        let stage = self.stage(node, Output::Gathered)?;
        leaves.inputs.push((Origin::Stage(stage), Delivery::Everyone));
        Ok(Arc::new(ReceiveExec::new(stage, node, node.output_partitioning().clone(), true)))
    }
}

impl Leaves {
    fn note(&mut self, node: &Plan, delivery: Delivery) {
        if let Some(scan) = node.downcast_ref::<SealedScanExec>() {
            self.scans.push(Scan { label: scan.label(), splits: scan.positions(), delivery });
        } else if let Some(host) = node.downcast_ref::<HostInputExec>() {
            self.inputs.push((Origin::Host(host.input.input), delivery));
        }
    }

    fn note_all(&mut self, node: &Plan) {
        self.note(node, Delivery::Everyone);
        node.children().into_iter().for_each(|child| self.note_all(child));
    }
}

/// Whether each partition of the stage that has this root can be a task of its own.
fn is_divisible(node: &Plan) -> bool {
    let children = node.children();
    match SharedLeft::of(&**node) {
        _ if !is_known(node) => false,
        _ if keys_of(node).is_some() => true,
        _ if is_exchange(node) && partitions(children[0]) > 1 => true,
        Some(SharedLeft::Marked) if partitions(node) > 1 => false,
        Some(SharedLeft::Copied) if partitions(node) > 1 => is_divisible(children[1]),
        _ => children.into_iter().all(is_divisible),
    }
}

fn is_known(node: &Plan) -> bool {
    PARTITIONWISE.contains(&node.name())
        || node.is::<SortExec>()
        || is_exchange(node)
        || SharedLeft::of(&**node).is_some()
}

fn is_exchange(node: &Plan) -> bool {
    node.is::<CoalescePartitionsExec>()
        || node.is::<SortPreservingMergeExec>()
        || keys_of(node).is_some()
}

fn keys_of(node: &Plan) -> Option<Vec<Arc<dyn PhysicalExpr>>> {
    match node.downcast_ref::<RepartitionExec>()?.partitioning() {
        Partitioning::Hash(keys, _) => Some(keys.clone()),
        _ => None,
    }
}

/// Streams arrive mingled, so an order that the plan counts on is made again.
fn sorted(received: ReceiveExec, order: Option<&LexOrdering>) -> Plan {
    let received = Arc::new(received);
    match order {
        Some(order) => {
            Arc::new(SortExec::new(order.clone(), received).with_preserve_partitioning(true))
        }
        None => received,
    }
}

pub(super) fn partitions(node: &Plan) -> u32 {
    count(node.output_partitioning().partition_count())
}

fn count(count: usize) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}
