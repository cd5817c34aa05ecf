//! The bytes of one input file, wherever they come from, and what format they are in.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use flate2::read::MultiGzDecoder;
use veilql_protocol::layout::index;

use super::workbook;
use crate::{Error, Result};

pub const STANDARD_INPUT: &str = "/dev/stdin";

pub const BLOCK_BYTES: u64 = 64 << 10;

/// A copy of a stream that must be read twice, or out of order, in blocks of [`BLOCK_BYTES`].
pub trait Spool: Send + Sync {
    /// Empty past the end.
    fn block(&self, number: u64) -> io::Result<Vec<u8>>;
}

impl Spool for Vec<u8> {
    fn block(&self, number: u64) -> io::Result<Vec<u8>> {
        Ok(self.chunks(index(BLOCK_BYTES)).nth(index(number)).unwrap_or_default().to_vec())
    }
}

/// Copies a stream, and gives its length. The caller supplies this, since a temporary file must be
/// sealed, and this crate has no keys.
pub type Spooler = fn(&mut dyn Read) -> io::Result<(u64, Arc<dyn Spool>)>;

/// How far a load has come. Its clones share the counts.
#[derive(Clone, Debug, Default)]
pub struct Progress(Arc<Counts>);

#[derive(Debug, Default)]
struct Counts {
    bytes: AtomicU64,
    total_bytes: AtomicU64,
    rows: AtomicU64,
}

impl Progress {
    /// Those read so far in this pass over the files, and those to read in all.
    pub fn bytes(&self) -> (u64, u64) {
        let total = self.0.total_bytes.load(Relaxed);
        (self.0.bytes.load(Relaxed).min(total), total)
    }

    /// Those read and converted so far.
    pub fn rows(&self) -> u64 {
        self.0.rows.load(Relaxed)
    }

    #[doc(hidden)]
    pub fn begin_again(&self) {
        self.0.bytes.store(0, Relaxed);
    }

    #[doc(hidden)]
    pub fn add_rows(&self, rows: usize) {
        self.0.rows.fetch_add(rows as u64, Relaxed);
    }
}

/// The files that `patterns` name. A name that exists is never taken for a pattern.
pub fn expand(patterns: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for pattern in patterns {
        let text = pattern.to_string_lossy();
        if pattern.exists() || !text.contains(['*', '?', '[']) {
            paths.push(pattern.clone());
            continue;
        }
        let hidden = glob::MatchOptions { require_literal_leading_dot: true, ..Default::default() };
        let found = glob::glob_with(&text, glob::MatchOptions { case_sensitive: true, ..hidden });
        let found = found.map_err(|error| Error::invalid(format!("{text}: {error}")))?;
        let mut found = found.collect::<Result<Vec<_>, _>>().map_err(Error::rejected)?;
        found.retain(|path| !path.is_dir());
        if found.is_empty() {
            return Err(Error::invalid(format!("no file matches {text}")));
        }
        paths.extend(found);
    }
    Ok(paths)
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Format {
    Text,
    /// An Excel workbook, and the CSV that one of its sheets stands for.
    Workbook,
    Sheet,
    Parquet,
    ArrowFile,
    ArrowStream,
}

impl Format {
    pub fn is_typed(self) -> bool {
        !matches!(self, Self::Text | Self::Workbook | Self::Sheet)
    }
}

#[derive(Clone)]
pub(super) struct Source {
    pub name: String,
    pub format: Format,
    pub length: u64,
    place: Place,
    /// Only text stays so: the other formats are read out of order.
    is_gzipped: bool,
    progress: Progress,
}

#[derive(Clone)]
enum Place {
    File(PathBuf),
    Spool(Arc<dyn Spool>),
}

impl Source {
    pub fn at(path: &Path, spooler: Spooler, progress: &Progress) -> Result<Self> {
        let is_standard = path == Path::new(STANDARD_INPUT);
        let name = if is_standard { "standard input".into() } else { path.display().to_string() };
        let (length, place) =
            locate(path, spooler).map_err(|error| Error::file(name.as_ref(), error))?;
        let (format, progress) = (Format::Text, progress.clone());
        let mut source = Self { name, format, length, place, is_gzipped: false, progress };
        source.recognise(spooler).map_err(|error| Error::rejected(error).within(&source.name))?;
        source.progress.0.total_bytes.fetch_add(source.length, Relaxed);
        Ok(source)
    }

    /// The same source, or if it is a workbook, one of its sheets.
    pub fn with_sheet(self, sheet: Option<&str>) -> Result<Self> {
        if self.format != Format::Workbook {
            return sheet.map_or(Ok(self), |_| {
                Err(Error::invalid("option `sheet` is for .xlsx workbooks"))
            });
        }
        let csv = workbook::as_csv(self.cursor(false).map_err(Error::rejected)?, sheet)?;
        let length = csv.len() as u64;
        self.progress.0.total_bytes.fetch_add(length.wrapping_sub(self.length), Relaxed);
        Ok(Self { format: Format::Sheet, length, place: Place::Spool(Arc::new(csv)), ..self })
    }

    /// Whether its name ends so, a `.gz` aside.
    pub fn has_extension(&self, extensions: &[&str]) -> bool {
        let name = self.name.to_lowercase();
        let extension = name.trim_end_matches(".gz").rsplit_once('.');
        extension.is_some_and(|(_, extension)| extensions.contains(&extension))
    }

    /// The stored bytes. With `counted`, reading them is progress.
    pub fn cursor(&self, counted: bool) -> io::Result<Cursor> {
        let reader = match &self.place {
            Place::File(path) => Reader::File(File::open(path)?),
            Place::Spool(spool) => Reader::Spool(spool.clone(), None),
        };
        let progress = counted.then(|| self.progress.clone());
        Ok(Cursor { reader, position: 0, length: self.length, progress })
    }

    /// As [`Self::cursor`], after decompression.
    pub fn stream(&self, counted: bool) -> io::Result<Box<dyn Read + Send>> {
        let cursor = self.cursor(counted)?;
        Ok(if self.is_gzipped { Box::new(MultiGzDecoder::new(cursor)) } else { Box::new(cursor) })
    }

    pub fn start(&self, bytes: u64) -> io::Result<Vec<u8>> {
        let mut start = Vec::new();
        self.stream(false)?.take(bytes).read_to_end(&mut start)?;
        Ok(start)
    }

    fn recognise(&mut self, spooler: Spooler) -> io::Result<()> {
        self.is_gzipped = self.start(2)? == [0x1f, 0x8b];
        let refuse = |why: &str| Err(io::Error::other(why));
        self.format = match self.start(8)?.as_slice() {
            [b'P', b'A', b'R', b'1', ..] => Format::Parquet,
            // An encrypted file, unless it is a header such as `PARENT`.
            [b'P', b'A', b'R', b'E', ..] if self.start(1024)?.contains(&0) => Format::Parquet,
            b"ARROW1\0\0" => Format::ArrowFile,
            [0xff, 0xff, 0xff, 0xff, ..] => Format::ArrowStream,
            [b'P', b'K', 3, 4, ..] => Format::Workbook,
            [0xd0, 0xcf, 0x11, 0xe0, ..] => {
                return refuse(
                    "it is an .xls workbook, or one with a password: save it as a plain .xlsx",
                );
            }
            [0x1f, 0x8b, ..]
            | [0x28, 0xb5, 0x2f, 0xfd, ..]
            | [0xfd, b'7', b'z', b'X', b'Z', ..]
            | [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] => {
                return refuse("only one layer of gzip is undone: decompress it into a pipe");
            }
            _ => Format::Text,
        };
        if self.is_gzipped && self.format != Format::Text {
            (self.length, self.place) = spooled(spooler, self.stream(false)?)?;
            self.is_gzipped = false;
        }
        Ok(())
    }
}

fn locate(path: &Path, spooler: Spooler) -> io::Result<(u64, Place)> {
    if path == Path::new(STANDARD_INPUT) {
        // A statement may be planned more than once.
        static KEPT: OnceLock<io::Result<(u64, Place)>> = OnceLock::new();
        let kept = KEPT.get_or_init(|| spooled(spooler, io::stdin().lock()));
        return kept.as_ref().cloned().map_err(|error| io::Error::other(error.to_string()));
    }
    match std::fs::metadata(path)? {
        file if file.is_file() => Ok((file.len(), Place::File(path.to_owned()))),
        pipe if is_pipe(&pipe) => spooled(spooler, File::open(path)?),
        _ => {
            Err(io::Error::other("it is no file: for a folder, give a pattern such as 'in/*.csv'"))
        }
    }
}

fn is_pipe(file: &std::fs::Metadata) -> bool {
    #[cfg(unix)]
    return std::os::unix::fs::FileTypeExt::is_fifo(&file.file_type());
    #[cfg(not(unix))]
    return !file.is_dir();
}

fn spooled(spooler: Spooler, mut stream: impl Read) -> io::Result<(u64, Place)> {
    spooler(&mut stream).map(|(length, spool)| (length, Place::Spool(spool)))
}

pub(super) struct Cursor {
    reader: Reader,
    position: u64,
    length: u64,
    progress: Option<Progress>,
}

enum Reader {
    File(File),
    /// With the block that was read last, and its number.
    Spool(Arc<dyn Spool>, Option<(u64, Vec<u8>)>),
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = match &mut self.reader {
            Reader::File(file) => file.read(buffer)?,
            Reader::Spool(spool, last) => {
                let number = self.position / BLOCK_BYTES;
                let (_, block) = match last.take().filter(|(last, _)| *last == number) {
                    Some(same) => last.insert(same),
                    None => last.insert((number, spool.block(number)?)),
                };
                block.get(index(self.position % BLOCK_BYTES)..).unwrap_or_default().read(buffer)?
            }
        };
        self.position += read as u64;
        self.progress.iter().for_each(|it| _ = it.0.bytes.fetch_add(read as u64, Relaxed));
        Ok(read)
    }
}

impl Seek for Cursor {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
            SeekFrom::End(offset) => self.length.checked_add_signed(offset),
        };
        self.position = position.ok_or_else(|| io::Error::other("the file is cut short"))?;
        if let Reader::File(file) = &mut self.reader {
            file.seek(SeekFrom::Start(self.position))?;
        }
        Ok(self.position)
    }
}
