//! Tells one input from another, whatever its files' names, order and compression, and wherever
//! its batches end.

use std::sync::{Arc, Mutex};

use arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchIterator, RecordBatchReader};
use arrow::error::ArrowError;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use veilql_protocol::{Digest, lock};

use super::source::Source;
use super::typed::Reader;
use crate::{Error, Result};

/// The hash of an input, so far. Its clones share it.
#[derive(Clone, Default)]
pub struct Contents(Arc<Mutex<blake3::Hasher>>);

impl Contents {
    pub fn digest(&self) -> Digest {
        Digest(lock(&self.0).finalize().into())
    }

    pub(super) fn add_files(&self, sources: &[Source]) -> Result<()> {
        let hash = |source: &Source| {
            let hashed = (source.stream(false)).and_then(|bytes| {
                Ok(blake3::Hasher::new().update_reader(bytes)?.finalize().into())
            });
            hashed.map_err(|error| Error::rejected(error).within(&source.name))
        };
        let mut hashes = sources.iter().map(hash).collect::<Result<Vec<[u8; 32]>>>()?;
        hashes.sort_unstable();
        self.add(&hashes);
        Ok(())
    }

    /// Adds the names of the columns now, and the rows as they are read.
    pub(super) fn watching(self, batches: Reader) -> Reader {
        let schema = batches.schema();
        let names = schema.fields().iter().map(|field| Digest::of(field.name().as_bytes()).0);
        self.add(&names.collect::<Vec<_>>());
        let watch = move |batch: Result<RecordBatch, ArrowError>| {
            let batch = batch?;
            self.add(&row_hashes(batch.columns())?);
            Ok(batch)
        };
        Box::new(RecordBatchIterator::new(batches.map(watch), schema))
    }

    fn add(&self, hashes: &[[u8; 32]]) {
        lock(&self.0).update(hashes.as_flattened());
    }
}

/// Of the values as they print, which does not depend on how Arrow lays them out.
pub fn row_hashes(columns: &[ArrayRef]) -> Result<Vec<[u8; 32]>, ArrowError> {
    let mut rows = vec![String::new(); columns.first().map_or(0, |first| first.len())];
    let options = FormatOptions::new().with_null("\0");
    for values in columns {
        let (printed, nulls) = (ArrayFormatter::try_new(values, &options)?, values.logical_nulls());
        for (position, row) in rows.iter_mut().enumerate() {
            let is_valid = nulls.as_ref().is_none_or(|nulls| nulls.is_valid(position));
            let text = if is_valid { printed.value(position).to_string() } else { String::new() };
            row.push_str(&format!("{is_valid} {} {text}", text.len()));
        }
    }
    Ok(rows.iter().map(|row| Digest::of(row.as_bytes()).0).collect())
}
