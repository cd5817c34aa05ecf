//! Takes users' files to Arrow batches and back. Nothing here knows of databases or keys.
//!
//! [`read`] finds a file's format, layout and types, and gives its rows in the columns that are asked
//! for. [`write`](mod@write) encodes rows. Messages name a setting as "option `name`".

#![forbid(unsafe_code)]

pub mod columns;
mod error;
pub mod paths;
pub mod read;
pub mod write;

pub use error::{Error, Result};
