//! Temporary files for the trusted stage's sealed spills.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::sync::Mutex;

use bytes::Bytes;
use veilql_protocol::layout::{index, span};
use veilql_protocol::stage::Request;
use veilql_protocol::{Fault, lock};

/// The sealed frames that one job has spilled, in unnamed temporary files.
#[derive(Default)]
pub struct SpillFiles(Mutex<HashMap<u64, SpillFile>>);

struct SpillFile {
    file: File,
    frames: Vec<Range<u64>>,
}

impl SpillFiles {
    pub fn answer(&self, request: &Request, payload: &[u8]) -> Result<Bytes, Fault> {
        match *request {
            Request::Spill { file } => self.append(file, payload).map(|()| Bytes::new()),
            Request::Unspill { file, frame } => self.read(file, frame),
            Request::Discard { file } => {
                lock(&self.0).remove(&file);
                Ok(Bytes::new())
            }
            _ => Err(Fault::internal("the request is not about a spill file")),
        }
    }

    fn append(&self, file: u64, frame: &[u8]) -> Result<(), Fault> {
        let mut files = lock(&self.0);
        let spill = match files.entry(file) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(SpillFile {
                file: tempfile::tempfile().map_err(failed)?,
                frames: Vec::new(),
            }),
        };
        let start = spill.file.seek(SeekFrom::End(0)).map_err(failed)?;
        spill.file.write_all(frame).map_err(failed)?;
        spill.frames.push(start..start + frame.len() as u64);
        Ok(())
    }

    fn read(&self, file: u64, frame: u64) -> Result<Bytes, Fault> {
        let files = lock(&self.0);
        let found =
            files.get(&file).and_then(|spill| Some((&spill.file, spill.frames.get(index(frame))?)));
        let (mut file, range) =
            found.ok_or_else(|| Fault::integrity("a spilled frame is missing"))?;
        let mut bytes = vec![0; span(range)];
        file.seek(SeekFrom::Start(range.start))
            .and_then(|_| file.read_exact(&mut bytes))
            .map_err(failed)?;
        Ok(bytes.into())
    }
}

fn failed(error: io::Error) -> Fault {
    Fault::unavailable(format!("cannot spill to the temporary folder: {error}"))
}
