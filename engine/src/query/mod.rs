//! Runs a query: place, seal, send, verify.

mod on_cluster;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use veilql_cryptoboxes::handover::OwnerKey;
use veilql_cryptoboxes::{Keys, MasterKey};
use veilql_enclave_ops::Stage;
use veilql_enclave_ops::job::Settings;
use veilql_planner::{Allowed, Assembled, HostShare, Placed};
use veilql_protocol::encoding::to_cbor;
use veilql_protocol::host::Executed;
use veilql_protocol::lock;
use veilql_protocol::manifest::Manifest;
use zeroize::Zeroizing;

use crate::catalog::Snapshot;
use crate::database::Engine;
use crate::error::OrError;
use crate::service::Session;
use crate::sql::{LocalFiles, SessionSettings};
use crate::stage::{LoneStage, StageHandle};
use crate::verifier::{Verified, Verifier};
use crate::write::Transaction;
use crate::{Error, ErrorKind, Integrity, Output, Placement, Receipt, Result, leakage};

pub(crate) const EXPLAIN_COLUMNS: [&str; 2] = ["plan_type", "plan"];

/// One statement's view of the database.
pub(crate) struct Query<'a> {
    pub session: &'a Session,
    pub manifest: Arc<Manifest>,
    pub state: SessionState,
    pub settings: SessionSettings,
    master: Arc<MasterKey>,
    tables_read: Mutex<BTreeSet<String>>,
}

impl<'a> Query<'a> {
    pub fn on(session: &'a Session, snapshot: &Snapshot) -> Result<Self> {
        Self::new(session, snapshot.manifest.clone(), snapshot.master.clone())
    }

    /// Sees the transaction's changes so far. It runs strict, or the host could have a wrong result
    /// stored as authentic.
    pub fn within(transaction: &Transaction<'a>) -> Result<Self> {
        let mut query =
            Self::new(transaction.session, transaction.manifest().clone(), transaction.master())?;
        query.settings.strict = true;
        Ok(query)
    }

    fn new(session: &'a Session, manifest: Arc<Manifest>, master: Arc<MasterKey>) -> Result<Self> {
        let mut state = session.engine.planner.state(&manifest, &session.role)?;
        state.config_mut().set_extension(Arc::new(LocalFiles::of(session)));
        let settings = lock(&session.settings).under(&manifest.policy);
        Ok(Self { session, manifest, state, settings, master, tables_read: Mutex::default() })
    }

    /// As [`Self::run`]. The transaction then rests on the tables that were read.
    pub async fn run_for(
        &self,
        transaction: &mut Transaction<'_>,
        plan: &LogicalPlan,
    ) -> Result<Output> {
        let output = self.run(plan).await?;
        transaction.reads.tables.append(&mut lock(&self.tables_read));
        transaction.notices.extend_from_slice(&output.notices);
        transaction.receipt = output.receipt.clone().after(&transaction.receipt);
        Ok(output)
    }

    pub fn engine(&self) -> &'a Engine {
        &self.session.engine
    }

    pub async fn run(&self, plan: &LogicalPlan) -> Result<Output> {
        let (Verified { schema, batches, .. }, receipt) = self.within_memory(plan, false).await?;
        let notices = LocalFiles::take_notices(&self.state);
        Ok(Output { notices, ..Output::rows(schema, batches, receipt) })
    }

    /// Shows where each operator runs. Without `analyze` the host's plan is made in this process, and
    /// nothing is sent.
    pub async fn explain(&self, plan: &LogicalPlan, analyze: bool) -> Result<Output> {
        let placed = self.place(plan, self.settings.host_share())?;
        let trusted =
            if self.engine().placement == Placement::Client { "client" } else { "enclave" };
        let mut rows = vec![("placement", placed.explain(trusted).or_error()?)];
        rows.push(match &self.engine().stage {
            StageHandle::Cluster(cluster) => {
                ("cluster_stages", self.stages(cluster, placed).await?)
            }
            StageHandle::Alone(_) => {
                let host_plan = self.job_of(&placed, self.job_settings()).await?.host;
                let never_run = Arc::new(Stage::locked_to(self.owner_key().owner()));
                ("host_physical_plan", veilql_host::explain(host_plan, never_run).await.or_error()?)
            }
        });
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
        let assembled = self.assemble(&placed, self.job_settings()).await?;
        let (uses, receipt) = (placed.uses().or_error()?, self.foreseen(&assembled));
        let rows = leakage::report(self, &assembled, &uses, &receipt);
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
            .map_err(Error::internal)?;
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
        let assembled = self.assemble(&placed, settings).await?;
        lock(&self.tables_read).extend(assembled.tables_read.iter().cloned());
        let (tables, columns) = (&assembled.tables_read, &assembled.columns_read);
        let [tables, columns] = [tables, columns].map(|names| names.iter().cloned().collect());
        self.session.record("read", tables, columns, &self.manifest).await?;

        match &self.engine().stage {
            StageHandle::Alone(stage) => self.alone(stage, assembled).await,
            StageHandle::Cluster(cluster) => self.on_cluster(cluster, placed, assembled).await,
        }
    }

    async fn alone(&self, stage: &LoneStage, assembled: Assembled) -> Result<(Verified, Receipt)> {
        let verifier = Verifier::new(&assembled.job);
        let invitation = stage.invitation(|| self.owner_key()).await?;
        let job = invitation
            .recipient
            .seal(&Zeroizing::new(to_cbor(&assembled.job).or_error()?))
            .or_error()?;
        let host_plan = to_cbor(&assembled.host).or_error()?;
        let Executed { frames, bytes_fetched } = self
            .engine()
            .catalog
            .host
            .execute(host_plan.into(), job.into(), invitation.stage)
            .await
            .or_error()?;
        let output_bytes = frames.iter().map(|frame| frame.len() as u64).sum();
        let verified = verifier.verify(frames).or_error()?;

        let account = &verified.account;
        let receipt = Receipt {
            measurement: invitation.measurement.map(hex::encode),
            attestation: invitation.attestation,
            bytes_to_client: bytes_fetched.unwrap_or(match self.engine().placement {
                Placement::Client => account.bytes_in,
                _ => output_bytes,
            }),
            ..self.foreseen(&assembled).counting(account)
        };
        Ok((verified, receipt))
    }

    async fn assemble(&self, placed: &Placed, settings: Settings) -> Result<Assembled> {
        let assembled = self.job_of(placed, settings).await?;
        self.session.role.may_read(&assembled, &self.manifest).map(|()| assembled)
    }

    /// Whether or not the role may run it.
    async fn job_of(&self, placed: &Placed, settings: Settings) -> Result<Assembled> {
        placed.assemble(&self.state, self.keys(), settings).await.or_error()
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
            columns_read: assembled.columns_read.iter().cloned().collect(),
            ..self.receipt()
        }
    }

    fn place(&self, plan: &LogicalPlan, host: HostShare) -> Result<Placed> {
        let host_order = matches!(self.engine().stage, StageHandle::Alone(_));
        let allowed = Allowed { host, indexes: self.settings.pruning, host_order };
        Placed::new(plan, &self.state, self.keys(), allowed).or_error()
    }

    fn keys(&self) -> Keys<'_> {
        self.master.keys(&self.manifest)
    }

    fn owner_key(&self) -> OwnerKey {
        OwnerKey::of(&self.master)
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
            frugal: false,
            profile: false,
        }
    }
}

pub(crate) fn text_schema(names: &[&str]) -> SchemaRef {
    let fields = names.iter().map(|name| Field::new(*name, DataType::Utf8, false));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}
