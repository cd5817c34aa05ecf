//! Keeps one of the new rows that share a key. That depends on their order, so the client does it.

use std::collections::{HashMap, HashSet};

use arrow::array::{ArrayRef, BooleanArray};
use arrow::compute::filter;
use veilql_files::read::row_hashes;

use crate::spool::Batches;
use crate::storage::Rows;
use crate::{Error, ErrorKind, Result};

/// What a key takes in a hash table, at worst.
const KEY_BYTES: usize = 96;

type Key = [u8; 16];

/// Leaves out each row that has any of its `keys` in common with an earlier row that was kept.
pub(super) fn first_of_each(rows: Rows, keys: Vec<Vec<usize>>, memory_bytes: usize) -> Rows {
    let mut seen = vec![HashSet::new(); keys.len()];
    Box::new(rows.map(move |columns| {
        let columns = columns?;
        let hashes = keys.iter().map(|key| hashes(&columns, key)).collect::<Result<Vec<_>>>()?;
        let nulls = Vec::from_iter(columns.iter().map(|values| values.logical_nulls()));
        let is_first = |row: usize| {
            let has_value =
                |it: &usize| nulls[*it].as_ref().is_none_or(|nulls| nulls.is_valid(row));
            let own = || (0..keys.len()).filter(|&it| keys[it].iter().all(has_value));
            let is_first = own().all(|key| !seen[key].contains(&hashes[key][row]));
            own().filter(|_| is_first).for_each(|key| _ = seen[key].insert(hashes[key][row]));
            is_first
        };
        let kept = only(&columns, (0..columns[0].len()).map(is_first));
        check_room(seen.iter().map(HashSet::len).sum(), memory_bytes).and(kept)
    }))
}

/// Leaves out each row whose key a later row has. NULL matches NULL. It blocks.
pub(super) fn last_of_each(rows: &Batches, key: Vec<usize>, memory_bytes: usize) -> Result<Rows> {
    let (mut last, mut numbers) = (HashMap::new(), 0_u64..);
    for batch in rows.iter() {
        last.extend(hashes(batch?.columns(), &key)?.into_iter().zip(&mut numbers));
        check_room(last.len(), memory_bytes)?;
    }
    let mut numbers = 0_u64..;
    Ok(Box::new(rows.iter().map(move |batch| {
        let batch = batch?;
        let own = hashes(batch.columns(), &key)?.into_iter().zip(&mut numbers);
        only(batch.columns(), own.map(|(hash, number)| last[&hash] == number))
    })))
}

fn hashes(columns: &[ArrayRef], key: &[usize]) -> Result<Vec<Key>> {
    let own = Vec::from_iter(key.iter().map(|&position| columns[position].clone()));
    let hashes = row_hashes(&own).map_err(Error::rejected)?;
    Ok(hashes.iter().filter_map(|hash| hash.first_chunk().copied()).collect())
}

fn only(columns: &[ArrayRef], is_kept: impl Iterator<Item = bool>) -> Result<Vec<ArrayRef>> {
    let kept = BooleanArray::from_iter(is_kept);
    columns.iter().map(|values| filter(values, &kept).map_err(Error::rejected)).collect()
}

fn check_room(keys: usize, memory_bytes: usize) -> Result<()> {
    if keys * KEY_BYTES > memory_bytes {
        let why = format!(
            "the new rows' keys do not fit in veilql.memory_limit, {} MiB",
            memory_bytes >> 20
        );
        return Err(Error::new(ErrorKind::Memory, why).with_remedy("write them in several parts"));
    }
    Ok(())
}
