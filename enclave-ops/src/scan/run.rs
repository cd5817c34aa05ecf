//! What the parts of a running scan have in common.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use arrow::datatypes::SchemaRef;
use datafusion::common::Statistics;
use datafusion::physical_plan::metrics::Count;

use super::ledger::SplitRead;
use super::pruning::Pruning;
use crate::estimate::Estimate;

/// What does not change as the plan is optimised.
#[derive(Debug)]
pub(super) struct Scan {
    /// Its source's number in the job.
    pub label: u32,
    pub schema: SchemaRef,
    /// The id of each field's column.
    pub columns: Vec<u32>,
    pub statistics: Arc<Statistics>,
    pub estimate: Estimate,
    pub batch_rows: usize,
    /// How much may be fetched before it is wanted.
    pub ahead_bytes: usize,
    /// In a cluster, one for each partition.
    pub shares: Vec<Share>,
}

/// The splits of one task.
#[derive(Debug)]
pub(super) struct Share {
    pub positions: Range<usize>,
    pub rows: f64,
}

impl Scan {
    /// One group for all partitions or, in a cluster, one for each.
    pub fn grouped(&self, reads: Vec<SplitRead>) -> Vec<Vec<SplitRead>> {
        let own = |share: &Share| {
            let at = |bound| reads.partition_point(|read| read.split.position < bound);
            reads[at(share.positions.start)..at(share.positions.end)].to_vec()
        };
        if self.shares.is_empty() { vec![reads] } else { self.shares.iter().map(own).collect() }
    }
}

/// What the partitions of one run share.
#[derive(Debug)]
pub(super) struct Run {
    pub scan: Arc<Scan>,
    pub pruning: Pruning,
    /// Set once the plan has all its rows. What is left is then fetched and checked, and no more.
    pub is_unwanted: Arc<AtomicBool>,
    pub blocks_skipped: Count,
    pub blocks_decoded: Count,
    pub blocks_cached: Count,
}
