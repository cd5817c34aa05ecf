//! Takes the owners' splits, and nothing by which one owner could watch another's rows.

use veilql_protocol::Fault;
use veilql_protocol::agreement::Source;
use veilql_protocol::encoding::from_cbor;

use crate::job::SealedSplit;

/// What one owner gives: the splits of each table of its source.
pub type Input = Vec<Vec<SealedSplit>>;

pub(super) fn tables_of(source: &Source, input: &[u8]) -> Result<Input, Fault> {
    let input: Input = from_cbor(input)?;
    // A split with no hash could be changed. If statistics could rule one out, its reads would tell the
    // host which keys the other side of a join has.
    let is_sound = |split: &SealedSplit| {
        split.tree.is_some() && split.prunable.is_empty() && !split.skips_decoding
    };
    // With more tables, it would stand in for the next owner.
    match input.len() == source.tables.len() && input.iter().flatten().all(is_sound) {
        true => Ok(input),
        false => Err(Fault::integrity(format!("the input of {} is malformed", source.name))),
    }
}
