//! The parts of a manifest, and the statistics in them.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_bytes::ByteBuf;
use veilql_protocol::layout::{self, Format, HEADER_BYTES, ObjectKind, padded};
use veilql_protocol::manifest::{ColumnStatistics, Split};
use veilql_protocol::name::ObjectName;
use veilql_protocol::parts::{PartRef, SplitList};
use veilql_protocol::{Digest, Fault, Id};

use crate::ColumnKey;
use crate::aead::{Secret, pad};
use crate::keys::open_padded;

const PART: &str = "part";
const STATISTICS: &str = "statistics";

/// By their ids.
pub type ColumnKeys = BTreeMap<Id, ColumnKey>;

pub fn seal_part(id: Id, cbor: &[u8]) -> (PartRef, Vec<u8>) {
    let (key, header) = (Secret::generate(), layout::header(Format::NEWEST, ObjectKind::Part));
    let stored = [&header[..], &key.seal_once(PART, &id.0, &pad(cbor))].concat();
    (PartRef { id, digest: Digest::of(&stored), key: key.0 }, stored)
}

/// Its CBOR.
pub fn open_part(part: &PartRef, stored: &[u8]) -> Result<Vec<u8>, Fault> {
    let sealed = stored.get(HEADER_BYTES..).filter(|_| Digest::of(stored) == part.digest);
    let cbor = sealed.and_then(|sealed| open_padded(&Secret(part.key), PART, &part.id.0, sealed));
    let altered = || Fault::integrity(format!("{} is altered", ObjectName::Part(part.id)));
    cbor.ok_or_else(altered)
}

/// A column's statistics, and by how much its pages and its footer are shorter than their entry says.
const RECORD_BYTES: usize = STATISTICS_BYTES + 16;
const STATISTICS_BYTES: usize = 40;

/// `keys` has those of all the splits' columns. The entries get padded lengths, so that they tell a
/// reader no more of other columns' sizes than the host sees.
pub fn seal_splits(splits: &[Arc<Split>], keys: &ColumnKeys) -> SplitList {
    let mut splits = Vec::from_iter(splits.iter().map(|split| Split::clone(split)));
    let mut records = BTreeMap::<_, Vec<u8>>::new();
    for column in splits.iter_mut().flat_map(|split| &mut split.columns) {
        let mut paddings = [0; 2];
        // In format 1 a column's place in its file rests on the others' exact lengths.
        if let Some(footer) = &mut column.footer_length {
            paddings = [&mut column.length, footer]
                .map(|length| padded(*length) - std::mem::replace(length, padded(*length)));
        }
        let record = records.entry(column.key).or_default();
        record.extend(column.statistics.to_bytes());
        record.extend(paddings.into_iter().flat_map(u64::to_be_bytes));
    }
    let seal = |(id, records): (Id, Vec<u8>)| {
        Some((id, ByteBuf::from(keys.get(&id)?.secret.seal_once(STATISTICS, &[], &records))))
    };
    SplitList { splits, statistics: records.into_iter().filter_map(seal).collect() }
}

/// A column that is under none of `keys` gets no statistics, and keeps its padded lengths.
pub fn open_splits(list: SplitList, keys: &ColumnKeys) -> Result<Vec<Arc<Split>>, Fault> {
    let SplitList { mut splits, statistics } = list;
    let damaged = || Fault::integrity("a manifest lacks a column's statistics");
    for (id, key) in keys {
        let open = |sealed: &ByteBuf| key.secret.open_once(STATISTICS, &[], sealed);
        let plain = statistics.get(id).and_then(open).unwrap_or_default();
        let mut records = plain.as_chunks::<RECORD_BYTES>().0.iter();
        for column in splits.iter_mut().flat_map(|it| &mut it.columns).filter(|it| it.key == *id) {
            let record = records.next().and_then(|it| it.split_first_chunk::<STATISTICS_BYTES>());
            let (statistics, paddings) = record.ok_or_else(damaged)?;
            column.statistics = ColumnStatistics::from_bytes(statistics);
            let lengths = [&mut column.length].into_iter().chain(&mut column.footer_length);
            for (length, padding) in lengths.zip(paddings.as_chunks().0) {
                *length = length.checked_sub(u64::from_be_bytes(*padding)).ok_or_else(damaged)?;
            }
        }
    }
    Ok(splits.into_iter().map(Arc::new).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whoever_can_open_a_part_cannot_write_another() {
        let (part, stored) = seal_part(Id([1; 16]), b"true");
        assert_eq!(open_part(&part, &stored).unwrap(), b"true");
        let forged = Secret(part.key).seal_once(PART, &part.id.0, &pad(b"false"));
        assert!(open_part(&part, &[&stored[..HEADER_BYTES], &forged].concat()).is_err());
    }
}
