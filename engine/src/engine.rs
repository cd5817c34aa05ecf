//! An open database: its catalog, where its queries run, and the options that it was opened with.

use std::path::PathBuf;
use std::sync::Arc;

use veilql_enclave_ops::job::Distance;

use crate::backend::{self, Backend, Location, OwnFiles, shows_keys_to_host};
use crate::options::{Confirm, StatementLimits};
use crate::storage::{Catalog, SPLIT_ROWS};
use crate::{Options, Placement, Receipt, Result};

pub(crate) struct Engine {
    pub catalog: Catalog,
    pub backend: Box<dyn Backend>,
    pub placement: Placement,
    pub distance: Distance,
    pub threads: u32,
    /// The default of `veilql.memory_limit`.
    pub memory_bytes: u64,
    pub split_rows: usize,
    /// The most splits of one table that a cluster's job lists.
    pub listed_splits: usize,
    pub never_caches: bool,
    pub limits: Option<StatementLimits>,
    pub own_files: OwnFiles,
    pub shows_keys_to_host: bool,
    pub confirm: Option<Arc<Confirm>>,
    pub trusted_on_first_use: bool,
}

/// A split is small below one part in this many of a full one.
const SMALL_SPLIT_SHARE: usize = 32;
const LISTED_SPLITS: usize = 4096;

impl Engine {
    pub async fn connect(location: PathBuf, options: Options, create: bool) -> Result<Self> {
        let location = Location::parse(&location, &options).await?;
        let backend = backend::connect(&location, &options).await?;
        let (host, keyring, pins) = location.parts(create, &options)?;
        let own_files = location.own_files(&options)?;
        let distance = backend::distance(&location, &options);
        let (never_caches, memory_bytes) = (options.never_caches, options.usual_memory());
        let listed_splits = options.listed_splits.unwrap_or(LISTED_SPLITS);
        let split_rows = options.split_rows.unwrap_or(SPLIT_ROWS);
        let (placement, threads, limits) =
            (options.placement, options.thread_count(), options.limits);
        let (shows_keys_to_host, confirm) =
            (shows_keys_to_host(&location, &options), options.confirm.clone());
        let (catalog, trusted_on_first_use) = if create {
            (Catalog::create(host, keyring, pins, options).await?, false)
        } else {
            Catalog::open(host, keyring, pins, options).await?
        };
        Ok(Self {
            catalog,
            backend,
            placement,
            distance,
            threads,
            memory_bytes,
            split_rows,
            listed_splits,
            never_caches,
            limits,
            own_files,
            shows_keys_to_host,
            confirm,
            trusted_on_first_use,
        })
    }

    /// For work that the client did alone.
    pub fn receipt(&self, snapshot: u64) -> Receipt {
        Receipt {
            trusted_on_first_use: self.trusted_on_first_use,
            ..Receipt::new(self.placement, snapshot)
        }
    }

    pub fn small_split_rows(&self) -> usize {
        self.split_rows / SMALL_SPLIT_SHARE
    }
}
