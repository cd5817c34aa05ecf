//! Turns files and Arrow batches into rows of a table's types. An input is first looked over, which
//! settles its columns, and then read.

mod digest;
mod lines;
mod mapping;
mod options;
mod parquet_file;
mod rejects;
mod source;
mod text;
mod typed;
mod workbook;

use std::collections::BTreeMap;
use std::path::PathBuf;

use arrow::array::ArrayRef;
use arrow::datatypes::Field;

pub use digest::{Contents, row_hashes};
pub use lines::Lines;
pub use mapping::{HAS_DEFAULT, Rules, Target, column_name, position_of, stem};
pub use options::ReadOptions;
pub use rejects::{RejectLimit, Rejects};
pub use source::{BLOCK_BYTES, Progress, STANDARD_INPUT, Spool, Spooler, expand};
pub use text::value_of;

use crate::{Error, Result};
use source::Source;

/// A batch ends at whichever of these it reaches first.
const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: usize = 16 << 20;

/// Columns of the target's types, in its order. It is read on a thread that may block.
pub type Rows<E = Error> = Box<dyn Iterator<Item = Result<Vec<ArrayRef>, E>> + Send>;

/// The rows, or the failure to get them as the only item.
pub fn or_failure<E: Send + 'static>(rows: Result<Rows<E>, E>) -> Rows<E> {
    rows.unwrap_or_else(|error| Box::new(std::iter::once(Err(error))))
}

pub enum Input {
    /// Each may be a pattern.
    Files(Vec<PathBuf>, Spooler),
    /// Files that have been found. A pipe cannot be opened a second time.
    Opened(Sources),
    Batches(typed::Reader),
}

pub struct Sources(Vec<Source>);

impl Sources {
    fn open(patterns: &[PathBuf], spooler: Spooler, progress: &Progress) -> Result<Self> {
        let paths = expand(patterns)?;
        paths
            .iter()
            .map(|path| Source::at(path, spooler, progress))
            .collect::<Result<_>>()
            .map(Self)
    }
}

/// An input that has been looked over, and can now be read.
pub trait Surveyed: Send {
    /// The columns that a new table would get.
    fn fields(&self) -> Vec<Field>;

    fn notices(&self) -> Vec<String>;

    /// The options that say how its dates and numbers were spelled, for [`ReadOptions::remember`].
    fn spelling(&self) -> BTreeMap<String, String> {
        BTreeMap::new()
    }

    fn rows(self: Box<Self>, target: Target) -> Rows;
}

impl Input {
    /// Whether it names files, of which none exists.
    pub fn is_gone(&self) -> bool {
        let is_there = |pattern: &PathBuf| {
            let paths = expand(std::slice::from_ref(pattern)).unwrap_or_default();
            paths.iter().any(|path| !matches!(path.try_exists(), Ok(false)))
        };
        matches!(self, Self::Files(patterns, _) if !patterns.iter().any(is_there))
    }

    /// The same input. Files are added to `contents` now, and batches as they are read. This blocks.
    pub fn hashed_into(self, contents: Contents, progress: &Progress) -> Result<Self> {
        let sources = match self {
            Self::Batches(reader) => return Ok(Self::Batches(contents.watching(reader))),
            Self::Files(patterns, spooler) => Sources::open(&patterns, spooler, progress)?,
            Self::Opened(sources) => sources,
        };
        contents.add_files(&sources.0).map(|()| Self::Opened(sources))
    }

    /// Reads batches to their end, which completes their hash. This blocks.
    pub fn discard(self) -> Result<()> {
        let Self::Batches(mut reader) = self else { return Ok(()) };
        reader.try_for_each(|batch| batch.map(drop).map_err(Error::rejected))
    }

    /// `existing` is the columns of the table that it is for, if there is one. This blocks.
    pub fn survey(
        self,
        options: &ReadOptions,
        existing: Option<&[Field]>,
    ) -> Result<Box<dyn Surveyed>> {
        let Sources(sources) = match self {
            Self::Batches(reader) => return Ok(Box::new(typed::Batches(reader))),
            Self::Files(patterns, spooler) => Sources::open(&patterns, spooler, &options.progress)?,
            Self::Opened(sources) => sources,
        };
        let (typed, text): (Vec<_>, Vec<_>) =
            sources.into_iter().partition(|source| source.format.is_typed());
        match (typed.is_empty(), text.is_empty()) {
            (false, true) => Ok(Box::new(typed::TypedFiles::survey(typed, options, existing)?)),
            (true, false) => Ok(Box::new(text::TextFiles::survey(text, options, existing)?)),
            (false, false) => Err(Error::invalid(format!(
                "{} is text and {} is not: load them separately",
                text[0].name, typed[0].name
            ))),
            (true, true) => Err(Error::invalid("there is no file to load")),
        }
    }
}

/// Reads named files one after another, each opened when its turn comes.
fn chained<F: Send + 'static>(
    files: Vec<(String, F)>,
    open: impl Fn(F) -> Result<Rows> + Send + 'static,
) -> Rows {
    Box::new(files.into_iter().flat_map(move |(name, file)| {
        or_failure(open(file)).map(move |rows| rows.map_err(|error| error.within(&name)))
    }))
}
