//! The parts of a manifest, and the statistics in them.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_bytes::ByteBuf;
use veilql_protocol::layout::{self, Format, HEADER_BYTES, ObjectKind};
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

/// `keys` has those of all the splits' columns.
pub fn seal_splits(splits: &[Arc<Split>], keys: &ColumnKeys) -> SplitList {
    let sealed = keys.iter().filter_map(|(id, key)| {
        let own = splits.iter().flat_map(|split| &split.columns).filter(|it| it.key == *id);
        let plain = Vec::from_iter(own.flat_map(|column| column.statistics.to_bytes()));
        let sealed = || ByteBuf::from(key.secret.seal_once(STATISTICS, &[], &plain));
        (!plain.is_empty()).then(|| (*id, sealed()))
    });
    let splits = splits.iter().map(|split| Split::clone(split)).collect();
    SplitList { splits, statistics: sealed.collect() }
}

/// A column that is under none of `keys` gets no statistics.
pub fn open_splits(list: SplitList, keys: &ColumnKeys) -> Result<Vec<Arc<Split>>, Fault> {
    let SplitList { mut splits, statistics } = list;
    let damaged = || Fault::integrity("a manifest lacks a column's statistics");
    for (id, key) in keys {
        let open = |sealed: &ByteBuf| key.secret.open_once(STATISTICS, &[], sealed);
        let plain = statistics.get(id).and_then(open).unwrap_or_default();
        let mut each = plain.as_chunks().0.iter().map(ColumnStatistics::from_bytes);
        for column in splits.iter_mut().flat_map(|it| &mut it.columns).filter(|it| it.key == *id) {
            column.statistics = each.next().ok_or_else(damaged)?;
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
