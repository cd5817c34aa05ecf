//! The tables that a job's plan names by number.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::datasource::MemTable;
use veilql_exec::plan;
use veilql_exec::raise;
use veilql_protocol::encoding::from_ipc;
use veilql_protocol::layout::index;
use veilql_protocol::lock;

use crate::cache::Lease;
use crate::host_input::{HostInput, HostInputTable};
use crate::host_link::HostLink;
use crate::job::{Distance, Job, Settings, Source};
use crate::resolver::Resolver;
use crate::scan::{Files, Narrowing, PartedFiles, ScanLedger, SealedTable};
use crate::sealed_file::{SealedFile, Tables};
use crate::selection::Selector;
use crate::shared::{SharedRows, SharedTable};

/// What is fetched ahead takes up to one part in this many of the memory limit.
const AHEAD_SHARE: usize = 4;

/// The job's sources, and those of them that its plan has named.
#[derive(Debug)]
pub(crate) struct Sources {
    sources: Vec<Source>,
    tables: Tables,
    parted: BTreeMap<u32, Arc<PartedFiles>>,
    resolver: Arc<Resolver>,
    host: Arc<HostLink>,
    settings: Settings,
    has_bounds: bool,
    /// In a cluster, where every enclave must make the same plan and so asks its host nothing.
    estimates: Option<Vec<Option<u64>>>,
    pub ledgers: Mutex<BTreeMap<u32, Arc<ScanLedger>>>,
    pub inputs: Mutex<Vec<Arc<HostInput>>>,
    /// Of the shared plans that have been planned so far.
    pub shared: Mutex<Vec<Arc<SharedRows>>>,
}

impl Sources {
    pub fn new(job: Job, host: &Arc<HostLink>, lease: &Arc<Lease>, resolver_bytes: usize) -> Self {
        let file = |split| Arc::new(SealedFile::new(split, host.clone(), lease.clone()));
        let tables = job.tables.into_iter().map(|splits| splits.into_iter().map(file).collect());
        let parted = job.parted.into_iter().map(|(number, table)| {
            let (host, lease, settings) = (host.clone(), lease.clone(), job.settings);
            (number, Arc::new(PartedFiles { table, host, lease, settings }))
        });
        Self {
            sources: job.sources,
            parted: parted.collect(),
            tables: tables.collect(),
            resolver: Arc::new(Resolver::new(resolver_bytes, job.settings.partitions as usize)),
            host: host.clone(),
            settings: job.settings,
            // A cluster is sent the plan's outline, which estimates from SEALED values would shape.
            has_bounds: job.settings.pruning && job.assignment.is_none(),
            estimates: job.assignment.map(|assignment| assignment.estimates),
            ledgers: Mutex::default(),
            inputs: Mutex::default(),
            shared: Mutex::default(),
        }
    }

    /// How much each scan may have fetched before it is wanted. Beside the store that gains nothing.
    fn ahead_bytes(&self) -> usize {
        match self.settings.distance {
            _ if self.settings.frugal => 0,
            Distance::Beside => 0,
            _ => index(self.settings.memory_bytes) / AHEAD_SHARE / self.sources.len(),
        }
    }
}

impl plan::Tables for Sources {
    fn table(&self, number: u32, schema: SchemaRef) -> Result<Arc<dyn TableProvider>> {
        let source = self
            .sources
            .get(number as usize)
            .ok_or_else(|| internal_datafusion_err!("no source {number}"))?;
        Ok(match source.clone() {
            Source::Sealed { table, columns, search, condition } => {
                let (tables, settings) = (self.tables.clone(), self.settings);
                let selector =
                    |condition| Selector { condition, columns: columns.clone(), tables, settings };
                let selection = condition.map(selector).map(Narrowing::Selection);
                let narrowing = search.map(Narrowing::Search).or(selection);
                let listed = Files::Listed(&self.tables[table as usize]);
                let files = self.parted.get(&table).cloned().map_or(listed, Files::Parted);
                let ledger = Arc::new(ScanLedger::new(number, files, narrowing));
                lock(&self.ledgers).insert(number, ledger.clone());
                Arc::new(SealedTable {
                    schema,
                    columns,
                    ledger,
                    has_bounds: self.has_bounds,
                    in_cluster: self.estimates.is_some(),
                    ahead_bytes: self.ahead_bytes(),
                })
            }
            Source::Host { input, columns, order } => {
                let input = Arc::new(HostInput {
                    input,
                    schema,
                    columns,
                    order,
                    tables: self.tables.clone(),
                    resolver: self.resolver.clone(),
                    host: self.host.clone(),
                    heard: Arc::default(),
                    estimate: self
                        .estimates
                        .as_ref()
                        .map(|all| all.get(input as usize).copied().flatten()),
                });
                lock(&self.inputs).push(input.clone());
                Arc::new(HostInputTable(input))
            }
            Source::Shared(plan) => {
                let rows = lock(&self.shared).get(plan as usize).cloned();
                let rows = rows.ok_or_else(|| internal_datafusion_err!("no shared plan {plan}"))?;
                Arc::new(SharedTable { schema, rows })
            }
            Source::Inline(rows) => {
                let (schema, batches) = from_ipc(rows.into_vec().into()).map_err(raise)?;
                Arc::new(MemTable::try_new(schema, vec![batches])?)
            }
        })
    }
}
