//! Runs one plan on one snapshot: places its operators, has its reads admitted, and hands it to the
//! backend.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use tokio::time::timeout_at;
use veilql_cryptoboxes::MasterKey;
use veilql_dialect::interrupt::TIMED_OUT;
use veilql_enclave_ops::job::{Caching, Settings};
use veilql_exec::error_text::in_sql_terms;
use veilql_planner::{Allowed, Assembled, HostShare, Placed};
use veilql_protocol::lock;
use veilql_protocol::manifest::Manifest;

use super::Context;
use crate::access::{Access, Action, Caller};
use crate::backend::{Request, Verified};
use crate::engine::Engine;
use crate::error::OrError;
use crate::leakage::{self, Circumstances};
use crate::sql::SessionSettings;
use crate::sql::parse::file_table;
use crate::sql::plan::offer;
use crate::storage::Snapshot;
use crate::transaction::Transaction;
use crate::{Error, ErrorKind, Integrity, Output, Placement, Receipt, Result};

pub(super) const EXPLAIN_COLUMNS: [&str; 2] = ["plan_type", "plan"];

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
    pub fn on(context: &'a Context<'a>, snapshot: &Snapshot) -> Result<Self> {
        Self::new(context, snapshot.manifest.clone(), snapshot.master.clone())
    }

    /// Sees the transaction's changes so far. It never trusts the host, which could otherwise have a
    /// wrong result stored as authentic.
    pub fn within(context: &'a Context<'a>, transaction: &Transaction) -> Result<Self> {
        let mut query = Self::new(context, transaction.manifest().clone(), transaction.master())?;
        query.settings = query.settings.verified();
        Ok(query)
    }

    fn new(
        context: &'a Context<'a>,
        manifest: Arc<Manifest>,
        master: Arc<MasterKey>,
    ) -> Result<Self> {
        let state = context.planner.state(&manifest, context.role())?;
        for (position, rows) in context.files.iter().enumerate() {
            offer(&state, &file_table(position), rows.clone())?;
        }
        let settings = lock(context.settings).under(&manifest.policy);
        Ok(Self { context, manifest, state, settings, master, tables_read: Mutex::default() })
    }

    /// As [`Self::run`]. The transaction then rests on the tables that were read.
    pub async fn run_for(
        &self,
        transaction: &mut Transaction<'_>,
        plan: &LogicalPlan,
    ) -> Result<Output> {
        let output = self.run(plan).await?;
        transaction.reads.tables.append(&mut lock(&self.tables_read));
        transaction.receipt = output.receipt.clone().after(&transaction.receipt);
        Ok(output)
    }

    pub fn engine(&self) -> &'a Engine {
        self.context.engine
    }

    pub async fn run(&self, plan: &LogicalPlan) -> Result<Output> {
        let (Verified { schema, batches, .. }, receipt) = self.within_memory(plan, false).await?;
        Ok(Output::rows(schema, batches, receipt))
    }

    /// Shows where each operator runs. Without `analyze` the host's plan is made in this process, and
    /// nothing is sent.
    pub async fn explain(&self, plan: &LogicalPlan, analyze: bool) -> Result<Output> {
        let placed = self.place(plan, self.settings.host_share())?;
        let trusted =
            if self.engine().placement == Placement::Client { "client" } else { "enclave" };
        let mut rows = vec![("placement", in_sql_terms(&placed.explain(trusted).or_error()?))];
        let request = self.request(self.job_settings());
        let whole = self.authorised(&request, &placed).await?;
        rows.push(self.engine().backend.explain(&request, placed, whole).await?);
        let mut receipt = self.receipt();
        if analyze {
            let verified;
            (verified, receipt) = self.within_memory(plan, true).await?;
            rows.push(("trusted_physical_plan", verified.account.profile.unwrap_or_default()));
        }
        self.text(
            EXPLAIN_COLUMNS,
            rows.iter().map(|(kind, plan)| [*kind, plan.trim_end()]),
            receipt,
        )
    }

    /// Lists what the host would learn from `plan`. Nothing is sent.
    pub async fn explain_leakage(&self, plan: &LogicalPlan) -> Result<Output> {
        let placed = self.place(plan, self.settings.host_share())?;
        let request = self.request(self.job_settings());
        let job = self.authorised(&request, &placed).await?;
        let circumstances = Circumstances {
            manifest: &self.manifest,
            role: self.context.role(),
            pruning: self.settings.pruning,
            shuffle: self.engine().backend.shuffles().then_some(request.shuffle),
        };
        let uses = placed.uses().or_error()?;
        let rows = leakage::report(&circumstances, &job, &uses, &self.foreseen(&job));
        self.text(leakage::COLUMNS, rows.into_iter(), self.receipt())
    }

    /// A result that the client makes from text.
    pub fn text<const N: usize, S: AsRef<str>>(
        &self,
        names: [&str; N],
        rows: impl Iterator<Item = [S; N]>,
        receipt: Receipt,
    ) -> Result<Output> {
        let rows: Vec<_> = rows.collect();
        let column = |index: usize| {
            Arc::new(StringArray::from_iter_values(rows.iter().map(|row| &row[index]))) as ArrayRef
        };
        let batch = RecordBatch::try_new(text_schema(&names), (0..N).map(column).collect())
            .map_err(Error::unexpected)?;
        Ok(Output::rows(batch.schema(), vec![batch], receipt))
    }

    pub fn receipt(&self) -> Receipt {
        self.engine().receipt(self.manifest.number())
    }

    /// A hash join cannot spill, so a query that runs out of memory is run once more with joins that
    /// can, and wholly in the trusted stage, which can read its inputs twice.
    async fn within_memory(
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
        self.context.caller.admit(reads_of(&whole), &self.manifest, &engine.catalog).await?;
        lock(&self.tables_read).extend(whole.tables_read.iter().cloned());
        let receipt = self.foreseen(&whole);
        self.in_time(engine.backend.run(&request, placed, whole, receipt)).await
    }

    async fn in_time<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let Some(deadline) = self.context.deadline else { return work.await };
        timeout_at(deadline.into(), work).await.map_err(|_| Error::invalid(TIMED_OUT))?
    }

    /// A job that is only to be shown, and so is not logged.
    async fn authorised(&self, request: &Request<'_>, placed: &Placed) -> Result<Assembled> {
        let job = request.assemble(placed).await?;
        self.context.caller.authorise(&reads_of(&job), &self.manifest).map(|()| job)
    }

    /// The part of the receipt that the plan settles.
    fn foreseen(&self, assembled: &Assembled) -> Receipt {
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

    fn place(&self, plan: &LogicalPlan, host: HostShare) -> Result<Placed> {
        let host_order = !self.engine().backend.shuffles();
        let allowed = Allowed { host, indexes: self.settings.pruning, host_order };
        Placed::new(plan, &self.state, self.master.keys(&self.manifest), allowed).or_error()
    }

    fn request(&self, settings: Settings) -> Request<'_> {
        Request {
            host: self.engine().catalog.host.as_ref(),
            state: &self.state,
            manifest: &self.manifest,
            master: &self.master,
            settings,
            shuffle: self.settings.shuffle(),
        }
    }

    fn job_settings(&self) -> Settings {
        Settings {
            partitions: self.engine().threads,
            memory_bytes: self.settings.memory_bytes,
            output_bytes: self
                .engine()
                .limits
                .map_or(u64::MAX, |limits| limits.result_bytes as u64),
            pruning: self.settings.pruning,
            small_split_rows: self.engine().small_split_rows(),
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

fn reads_of(job: &Assembled) -> Access {
    let [tables, columns] =
        [&job.tables_read, &job.columns_read].map(|names| names.iter().cloned().collect());
    Access { action: Action::Read, tables, columns, uses_files: false }
}

pub(super) fn text_schema(names: &[&str]) -> SchemaRef {
    let fields = names.iter().map(|name| Field::new(*name, DataType::Utf8, false));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}
