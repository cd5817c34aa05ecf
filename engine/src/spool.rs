//! What is too large for memory, kept in sealed temporary files: a result, or a stream that must be read twice.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use veilql_cryptoboxes::SpoolKey;
use veilql_files::read::{BLOCK_BYTES, Input, Spool};
use veilql_protocol::encoding::{from_ipc, to_ipc};
use veilql_protocol::layout::index;
use veilql_protocol::lock;

use crate::error::OrError;
use crate::{Error, Result};

/// The rows of a result. They have all been verified, and can be read any number of times.
///
/// A large result waits in a sealed temporary file, which goes with the last clone of this.
#[derive(Clone, Default)]
pub struct Batches {
    held: Arc<[RecordBatch]>,
    file: Option<Arc<Blocks>>,
    rows: u64,
    bytes: u64,
}

impl Batches {
    /// Of all the batches.
    pub fn num_rows(&self) -> u64 {
        self.rows
    }

    /// About how much memory all the rows would take.
    pub fn num_bytes(&self) -> u64 {
        self.bytes
    }

    /// One batch at a time, in order. It may block to read the file, and fails only if that does.
    pub fn iter(&self) -> impl Iterator<Item = Result<RecordBatch>> + Send + use<> {
        let Self { held, file, .. } = self.clone();
        let blocks = file.into_iter().flat_map(|file| {
            (0..file.count())
                .map(move |it| from_ipc(file.block(it).map_err(failed)?.into()).or_error())
        });
        let set_aside = blocks.flat_map(|block| match block {
            Ok((_, batches)) => Vec::from_iter(batches.into_iter().map(Ok)),
            Err(error) => vec![Err(error)],
        });
        let all = (0..held.len()).map(move |it| Ok(held[it].clone())).chain(set_aside);
        all.filter(|batch| !batch.as_ref().is_ok_and(|it| it.num_rows() == 0))
    }

    pub(crate) fn to_vec(&self) -> Result<Vec<RecordBatch>> {
        self.iter().collect()
    }
}

impl From<Vec<RecordBatch>> for Batches {
    fn from(batches: Vec<RecordBatch>) -> Self {
        let rows = batches.iter().map(|batch| batch.num_rows() as u64).sum();
        let bytes = batches.iter().map(|batch| batch.get_array_memory_size() as u64).sum();
        Self { held: batches.into(), file: None, rows, bytes }
    }
}

impl std::fmt::Debug for Batches {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Batches({} rows)", self.rows)
    }
}

/// Gathers [`Batches`]: in memory up to a size, and beyond that all in a file.
pub(crate) struct Spooler {
    budget: u64,
    /// Each with the bytes that its batches point into.
    held: Vec<(Bytes, Vec<RecordBatch>)>,
    file: Option<Blocks>,
    rows: u64,
    bytes: u64,
}

impl Spooler {
    pub fn new(budget: u64) -> Self {
        Self { budget, held: Vec::new(), file: None, rows: 0, bytes: 0 }
    }

    pub fn push(&mut self, batch: RecordBatch) -> Result<()> {
        self.push_encoded(to_ipc(&batch.schema(), &[batch]).or_error()?.into()).map(drop)
    }

    /// Takes an Arrow IPC stream, and returns its schema.
    pub fn push_encoded(&mut self, encoded: Bytes) -> Result<SchemaRef> {
        let (schema, batches) = from_ipc(encoded.clone()).or_error()?;
        self.rows += batches.iter().map(|batch| batch.num_rows() as u64).sum::<u64>();
        self.bytes += encoded.len() as u64;
        self.held.push((encoded, batches));
        if self.bytes > self.budget {
            let file = match &mut self.file {
                Some(file) => file,
                none => none.insert(Blocks::new().map_err(failed)?),
            };
            self.held.drain(..).try_for_each(|(encoded, _)| file.push(&encoded)).map_err(failed)?;
        }
        Ok(schema)
    }

    /// It is then empty.
    pub fn finish(&mut self) -> Batches {
        let Self { held, file, rows, bytes, .. } = std::mem::replace(self, Self::new(self.budget));
        let held = held.into_iter().flat_map(|(_, batches)| batches).collect();
        Batches { held, file: file.map(Arc::new), rows, bytes }
    }
}

fn failed(error: io::Error) -> Error {
    Error::file(&std::env::temp_dir(), error).within("cannot set rows aside")
}

/// The files that `patterns` name, as an input.
pub(crate) fn local_files(patterns: Vec<PathBuf>) -> Input {
    Input::Files(patterns, |stream| {
        Blocks::of(stream).map(|(length, it)| (length, Arc::new(it) as _))
    })
}

/// An unnamed file, under a key that is never stored.
struct Blocks {
    file: Mutex<File>,
    key: SpoolKey,
    /// Where each sealed block starts, and where the last ends.
    offsets: Vec<u64>,
}

impl Blocks {
    fn new() -> io::Result<Self> {
        Ok(Self { file: tempfile::tempfile()?.into(), key: SpoolKey::generate(), offsets: vec![0] })
    }

    /// With the stream's length.
    fn of(mut stream: impl Read) -> io::Result<(u64, Self)> {
        let (mut blocks, mut length) = (Self::new()?, 0);
        loop {
            let mut block = Vec::new();
            if stream.by_ref().take(BLOCK_BYTES).read_to_end(&mut block)? == 0 {
                return Ok((length, blocks));
            }
            blocks.push(&block)?;
            length += block.len() as u64;
        }
    }

    fn count(&self) -> u64 {
        self.offsets.len() as u64 - 1
    }

    fn push(&mut self, block: &[u8]) -> io::Result<()> {
        let sealed = self.key.seal(self.count(), block);
        lock(&self.file).write_all(&sealed)?;
        self.offsets.push(self.offsets[index(self.count())] + sealed.len() as u64);
        Ok(())
    }
}

impl Spool for Blocks {
    fn block(&self, number: u64) -> io::Result<Vec<u8>> {
        let Some(&[start, end]) = self.offsets.get(index(number)..index(number) + 2) else {
            return Ok(Vec::new());
        };
        let (mut sealed, mut file) = (vec![0; index(end - start)], lock(&self.file));
        file.seek(SeekFrom::Start(start)).and_then(|_| file.read_exact(&mut sealed))?;
        drop(file);
        let altered = || io::Error::other("its temporary copy was altered");
        self.key.open(number, &sealed).ok_or_else(altered)
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, StringArray};

    use super::*;

    #[test]
    fn the_file_shows_nothing_and_cannot_be_altered() {
        let secret = |row| Arc::new(StringArray::from(vec![format!("a secret {row}")])) as ArrayRef;
        let batches = Vec::from_iter(
            (0..9).map(|row| RecordBatch::try_from_iter([("s", secret(row))]).unwrap()),
        );
        let mut spooler = Spooler::new(2000);
        batches.iter().for_each(|batch| spooler.push(batch.clone()).unwrap());
        let spooled = spooler.finish();
        assert_eq!((spooled.to_vec().unwrap(), spooled.held.len()), (batches, 0));

        let (mut file, mut stored) = (lock(&spooled.file.as_ref().unwrap().file), Vec::new());
        file.rewind().and_then(|()| file.read_to_end(&mut stored)).unwrap();
        assert!(!stored.windows(8).any(|bytes| bytes == b"a secret"));
        file.rewind().and_then(|()| file.write_all(&[!stored[0]])).unwrap();
        drop(file);
        assert!(spooled.to_vec().is_err());
    }
}
