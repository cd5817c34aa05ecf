//! Runs one plan on one snapshot: places its operators, has its reads admitted, and hands it to the
//! backend.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::datasource::MemTable;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use tokio::time::timeout_at;
use veilql_cryptoboxes::MasterKey;
use veilql_dialect::interrupt::TIMED_OUT;
use veilql_enclave_ops::job::{Caching, Settings};
use veilql_planner::{Allowed, Assembled, HostShare, Placed, StoredTable};
use veilql_protocol::lock;
use veilql_protocol::manifest::{Manifest, Table};

use super::Context;
use crate::access::{Access, Action, Caller};
use crate::backend::{Request, Verified};
use crate::engine::Engine;
use crate::error::OrError;
use crate::spool::Batches;
use crate::sql::SessionSettings;
use crate::sql::definition::{ColumnDefinition, TableDefinition};
use crate::sql::parse::offered_name;
use crate::sql::plan::{offer, result_schema};
use crate::transaction::Transaction;
use crate::{Answer, Error, ErrorKind, Integrity, Receipt, Result};

/// Each takes up to one part in this many of the memory limit: a result that is not set aside in a file,
/// and rows that travel in a job, of which there are then several copies.
const HELD_SHARE: u64 = 16;
const INLINE_SHARE: u64 = 64;
const MOST_INLINE_BYTES: u64 = 64 << 20;
/// A gateway's results wait for their clients, many at a time.
const GATEWAY_HELD_BYTES: u64 = 4 << 20;

impl Context<'_> {
    pub(super) fn held_bytes(&self) -> u64 {
        let own = lock(self.settings).memory_bytes / HELD_SHARE;
        if let Caller::Owner = self.caller { own } else { own.min(GATEWAY_HELD_BYTES) }
    }
}

/// One statement's view of the database.
pub(super) struct Query<'a> {
    pub context: &'a Context<'a>,
    pub manifest: Arc<Manifest>,
    pub state: SessionState,
    pub settings: SessionSettings,
    master: Arc<MasterKey>,
    tables_read: Mutex<BTreeSet<String>>,
}

impl<'a> Query<'a> {
    /// Sees the transaction's changes so far.
    pub fn on(context: &'a Context<'a>, transaction: &Transaction) -> Result<Self> {
        let manifest = with_past_keys(context, transaction);
        let mut state = context.relations(transaction.manifest()).state()?;
        state.execution_props_mut().query_execution_start_time = Some(transaction.started);
        for (position, rows) in context.offered.iter().enumerate() {
            offer(&state, &offered_name(position), rows.clone())?;
        }
        let mut settings = lock(context.settings).under(&manifest.policy);
        settings.allow_weakening &= context.role().protect;
        let settings = if transaction.is_explicit { settings.verified() } else { settings };
        Ok(Self {
            context,
            manifest,
            state,
            settings,
            master: transaction.master(),
            tables_read: Mutex::default(),
        })
    }

    /// For a write. It never trusts the host, which could otherwise have a wrong result stored as authentic.
    pub fn within(context: &'a Context<'a>, transaction: &Transaction) -> Result<Self> {
        let query = Self::on(context, transaction)?;
        Ok(Self { settings: query.settings.verified(), ..query })
    }

    /// As [`Self::run`], as a part of the statement under way.
    pub async fn run_for(
        &self,
        transaction: &mut Transaction,
        plan: &LogicalPlan,
    ) -> Result<Answer> {
        let answer = self.run(plan).await?;
        self.note_reads(transaction);
        transaction.receipt = answer.receipt.clone().after(&transaction.receipt);
        Ok(answer)
    }

    /// The transaction then rests on the tables that were read.
    pub fn note_reads(&self, transaction: &mut Transaction) {
        std::mem::take(&mut *lock(&self.tables_read))
            .iter()
            .for_each(|name| transaction.rest_on(name));
    }

    /// Makes `rows` a table for later queries, on the way to the table `target`. Few travel in each job.
    /// More are stored SEALED, until the transaction ends. It then sees that transaction's changes so far.
    pub async fn as_table(
        &mut self,
        transaction: &mut Transaction,
        target: &str,
        schema: SchemaRef,
        rows: Batches,
    ) -> Result<Arc<dyn TableProvider>> {
        let table: Arc<dyn TableProvider> = if rows.num_bytes() <= self.inline_bytes() {
            Arc::new(MemTable::try_new(schema, vec![rows.to_vec()?]).or_error()?)
        } else {
            let columns =
                schema.fields().iter().map(|it| ColumnDefinition::sealed(Field::clone(it)));
            let mut definition = TableDefinition::new(target.to_owned(), columns.collect());
            definition.is_temporary = transaction.table(target)?.is_temporary;
            let mut apart = Manifest::default();
            definition.add_to(&mut apart, &self.master, self.context.role())?;
            transaction.manifest_mut().keys.append(&mut apart.keys);
            let rows = Box::new(rows.iter().map(|batch| Ok(batch?.columns().to_vec())));
            Arc::new(StoredTable::unlisted(
                transaction.store_aside(apart.tables.remove(0), rows).await?,
            ))
        };
        self.manifest = with_past_keys(self.context, transaction);
        Ok(table)
    }

    pub fn table(&self, name: &str) -> Result<&Table> {
        self.manifest.table(name).ok_or_else(|| Error::no_table(name))
    }

    pub fn held_bytes(&self) -> u64 {
        self.context.held_bytes()
    }

    pub fn inline_bytes(&self) -> u64 {
        MOST_INLINE_BYTES.min(self.settings.memory_bytes / INLINE_SHARE)
    }

    pub fn engine(&self) -> &'a Engine {
        self.context.engine
    }

    pub async fn run(&self, plan: &LogicalPlan) -> Result<Answer> {
        let granted = || lock(&self.context.granted);
        if !granted().is_empty() {
            // Mistakes in the statement itself can be told in full.
            result_schema(&self.state, plan)?;
        }
        let outcome = self.within_memory(plan, false).await;
        let (Verified { schema, batches, .. }, receipt) =
            outcome.map_err(|it| granted().censor(it))?;
        Ok(Answer::rows(schema, batches, granted().censor_receipt(receipt)))
    }

    /// A result that the client makes from text.
    pub fn text<const N: usize, S: AsRef<str>>(
        &self,
        names: [&str; N],
        rows: impl Iterator<Item = [S; N]>,
        receipt: Receipt,
    ) -> Result<Answer> {
        let rows: Vec<_> = rows.collect();
        let column = |index: usize| {
            Arc::new(StringArray::from_iter_values(rows.iter().map(|row| &row[index]))) as ArrayRef
        };
        let batch = RecordBatch::try_new(text_schema(&names), (0..N).map(column).collect())
            .map_err(Error::unexpected)?;
        Ok(Answer::rows(batch.schema(), vec![batch], receipt))
    }

    pub fn receipt(&self) -> Receipt {
        let earlier_snapshots = self.context.past.manifests.keys().copied().collect();
        Receipt { earlier_snapshots, ..self.engine().receipt(self.manifest.number()) }
    }

    /// A hash join cannot spill, so a query that runs out of memory is run once more with joins that
    /// can, and wholly in the trusted stage, which can read its inputs twice.
    pub async fn within_memory(
        &self,
        plan: &LogicalPlan,
        profile: bool,
    ) -> Result<(Verified, Receipt)> {
        let settings = Settings { profile, ..self.job_settings() };
        let first = self.attempt(self.place(plan, self.settings.host_share())?, settings).await;
        if !first.as_ref().is_err_and(|error| error.kind() == ErrorKind::Memory) {
            return first;
        }
        self.attempt(self.place(plan, HostShare::Nothing)?, Settings { frugal: true, ..settings })
            .await
            .map_err(|error| match error.kind() {
                ErrorKind::Memory => error.within(format!(
                    "the query does not fit in veilql.memory_limit, {} MiB",
                    settings.memory_bytes >> 20
                )),
                _ => error,
            })
    }

    async fn attempt(&self, placed: Placed, settings: Settings) -> Result<(Verified, Receipt)> {
        let (engine, request) = (self.engine(), self.request(settings));
        let whole = self.in_time(request.assemble(&placed)).await?;
        self.context.admit(reads_of(&whole), &self.manifest).await?;
        lock(&self.tables_read).extend(whole.tables_read.iter().cloned());
        let receipt = self.foreseen(&whole);
        self.in_time(engine.backend.run(&request, placed, whole, receipt)).await
    }

    async fn in_time<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let Some(deadline) = self.context.deadline else { return work.await };
        timeout_at(deadline.into(), work).await.map_err(|_| Error::invalid(TIMED_OUT))?
    }

    /// The part of the receipt that the plan settles.
    pub fn foreseen(&self, assembled: &Assembled) -> Receipt {
        let danger_trust_emulated = self.engine().shows_keys_to_host;
        Receipt {
            integrity: match (danger_trust_emulated, assembled.host.inputs.is_empty()) {
                (true, _) => Integrity::HostTrusted,
                (false, true) => Integrity::Verified,
                (false, false) => Integrity::HostComputed,
            },
            danger_trust_emulated,
            host_operators: assembled.host_operators.iter().map(|&it| it.to_owned()).collect(),
            format_1_splits: assembled.format_1_splits,
            columns_read: assembled.columns_read.iter().cloned().collect(),
            ..self.receipt()
        }
    }

    pub fn place(&self, plan: &LogicalPlan, host: HostShare) -> Result<Placed> {
        let host_order = !self.engine().backend.shuffles();
        let allowed = Allowed { host, indexes: self.settings.pruning, host_order };
        Placed::new(plan, &self.state, self.master.keys(&self.manifest), allowed).or_error()
    }

    pub fn request(&self, settings: Settings) -> Request<'_> {
        Request {
            host: self.engine().catalog.host.as_ref(),
            state: &self.state,
            manifest: &self.manifest,
            master: &self.master,
            settings,
            shuffle: self.settings.shuffle(),
            held_bytes: self.held_bytes(),
        }
    }

    pub fn job_settings(&self) -> Settings {
        Settings {
            partitions: self.engine().threads,
            memory_bytes: self.settings.memory_bytes,
            output_bytes: self
                .engine()
                .limits
                .map_or(u64::MAX, |limits| limits.result_bytes as u64),
            pruning: self.settings.pruning,
            small_split_rows: self.engine().small_split_rows(),
            listed_splits: if self.engine().backend.shuffles() {
                self.engine().listed_splits
            } else {
                usize::MAX
            },
            always_selects: self.settings.host_share() == HostShare::Checked { always: true },
            distance: self.engine().distance,
            caching: match self.context.caller {
                _ if !self.settings.cache || self.engine().never_caches => Caching::Off,
                Caller::Owner => Caching::All,
                Caller::Client(..) => Caching::Scans,
            },
            shares_subplans: !self.engine().backend.shuffles(),
            frugal: false,
            profile: false,
        }
    }
}

fn with_past_keys(context: &Context, transaction: &Transaction) -> Arc<Manifest> {
    let mut manifest = transaction.manifest().clone();
    if !context.past.keys.is_empty() {
        Arc::make_mut(&mut manifest).keys.extend(context.past.keys.clone());
    }
    manifest
}

pub(super) fn reads_of(job: &Assembled) -> Access {
    let [tables, columns] =
        [&job.tables_read, &job.columns_read].map(|names| names.iter().cloned().collect());
    Access { action: Action::Read, tables, columns, uses_files: false }
}

pub(super) fn text_schema(names: &[&str]) -> SchemaRef {
    let fields = names.iter().map(|name| Field::new(*name, DataType::Utf8, false));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}
