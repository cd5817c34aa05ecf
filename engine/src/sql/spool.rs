//! Keeps a stream that must be read twice, or out of order, in a sealed temporary file.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use veilql_cryptoboxes::SpoolKey;
use veilql_files::read::{BLOCK_BYTES, Input, Spool};
use veilql_protocol::layout::index;

/// The files that `patterns` name, as an input.
pub(crate) fn local_files(patterns: Vec<PathBuf>) -> Input {
    Input::Files(patterns, |stream| {
        SealedSpool::of(stream).map(|it| (it.length, Arc::new(it) as _))
    })
}

struct SealedSpool {
    file: File,
    key: SpoolKey,
    /// Where each sealed block starts, and where the last ends.
    offsets: Vec<u64>,
    length: u64,
}

impl SealedSpool {
    fn of(mut stream: impl Read) -> io::Result<Self> {
        let (file, key) = (tempfile::tempfile()?, SpoolKey::generate());
        let mut spool = Self { file, key, offsets: vec![0], length: 0 };
        for number in 0.. {
            let mut block = Vec::new();
            if stream.by_ref().take(BLOCK_BYTES).read_to_end(&mut block)? == 0 {
                break;
            }
            let sealed = spool.key.seal(number, &block);
            spool.file.write_all(&sealed)?;
            spool.offsets.push(spool.offsets[index(number)] + sealed.len() as u64);
            spool.length += block.len() as u64;
        }
        Ok(spool)
    }
}

impl Spool for SealedSpool {
    fn block(&self, number: u64) -> io::Result<Vec<u8>> {
        let Some(&[start, end]) = self.offsets.get(index(number)..index(number) + 2) else {
            return Ok(Vec::new());
        };
        let mut sealed = vec![0; index(end - start)];
        self.file.read_exact_at(&mut sealed, start)?;
        let altered = || io::Error::other("its temporary copy was altered");
        self.key.open(number, &sealed).ok_or_else(altered)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_file_shows_nothing_and_cannot_be_altered() {
        let secret = b"a secret".repeat(20_000);
        let spool = SealedSpool::of(&secret[..]).unwrap();
        assert_eq!((0..4).flat_map(|it| spool.block(it).unwrap()).collect::<Vec<_>>(), secret);

        let mut stored = vec![0; secret.len()];
        spool.file.read_exact_at(&mut stored, 0).unwrap();
        assert!(!stored.windows(8).any(|bytes| bytes == b"a secret"));
        spool.file.write_all_at(&[!stored[100]], 100).unwrap();
        assert!(spool.block(0).is_err());
    }
}
