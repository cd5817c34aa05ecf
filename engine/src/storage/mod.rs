//! What is in the store, and how it changes. Objects never do, so a write stores new splits and then
//! commits a manifest that names them.
//!
//! `catalog` finds and adds manifests, which are stored in `parts`, with a `history`. Its `holder` has the keys.
//! `sorter`, `cutter` and `split_writer` make splits, under a `claim`;
//! `split_reader` and `edits` read and change them. `rebase` merges with other writers.

mod catalog;
mod claim;
mod column_file;
mod column_tokens;
mod cutter;
mod dictionary_chunk;
mod edits;
mod format_1;
mod history;
mod holder;
mod parquet_file;
mod parts;
pub(crate) mod policy;
mod rebase;
mod sealed_manifest;
mod snapshot;
mod sorter;
mod split_reader;
mod split_writer;
mod statistics;

pub(crate) use catalog::{Catalog, despite_conflicts, store_new};
pub(crate) use claim::{Claim, LEASE_TIME, is_written_by};
pub(crate) use column_tokens::Distinct;
pub(crate) use cutter::{Cutter, SPLIT_BYTES, SPLIT_ROWS};
pub(crate) use edits::{Edit, Edits, Named};
pub(crate) use history::HistoryReader;
pub(crate) use holder::GrantFile;
pub(crate) use parts::Parts;
pub(crate) use rebase::{Reads, is_same, is_unchanged, rebase};
pub(crate) use snapshot::{Draft, Note, RESTORE, Snapshot, last_restore, unix_millis};
pub(crate) use split_reader::{SplitReader, open_split, tokens_are_whole};
pub(crate) use split_writer::{EncodedSplit, SplitWriter};

/// Columns of the table's types, in its order. It is read on a thread that may block.
pub(crate) type Rows = veilql_files::read::Rows<crate::Error>;
