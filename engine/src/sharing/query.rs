//! A recipient's part: it attests the enclave, sends it the approvals, and checks what comes back.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use veilql_cryptoboxes::joint::Party;
use veilql_cryptoboxes::stream::{JobKey, Purpose, attempt_of};
use veilql_enclave_ops::joint::{Outcome, Run, SignedRows};
use veilql_protocol::agreement::{self, EnclaveKind};
use veilql_protocol::encoding::{from_cbor, to_cbor};
use veilql_protocol::host::Host;
use zeroize::Zeroizing;

use super::planning::{Planned, plan_as_agreed};
use super::receipt::{Evidence, ReceiptFile};
use super::{Agreement, Approval, Identity, Signed, SignedReceipt};
use crate::backend::{Invitation, JointEnclave, send_run};
use crate::error::OrError;
use crate::runtime::{self, Pending};
use crate::{Error, ErrorKind, Integrity, Options, Output, Placement, Receipt, Result};

/// An agreement with its approvals, which a recipient can run any number of times.
#[derive(Clone)]
pub struct Query(Arc<Prepared>);

struct Prepared {
    party: Party,
    approvals: Vec<agreement::Approval>,
    planned: Planned,
    enclave: JointEnclave,
    host: Arc<dyn Host>,
    shows_keys_to_host: bool,
}

impl Query {
    /// `options` say how to reach the enclave, and which to accept. Nothing is sent yet.
    pub async fn new(
        agreement: &Agreement,
        approvals: &[Approval],
        identity: &Identity,
        options: &Options,
    ) -> Result<Self> {
        let party =
            Party { identity: identity.keys.clone(), agreement: Arc::new(agreement.0.clone()) };
        Self::prepare(party, approvals.iter().map(|it| it.0.clone()).collect(), options.clone())
            .await
    }

    /// `parameters` has a name and a value for each of the agreement's, as text.
    pub async fn run(&self, parameters: &[(&str, &str)]) -> Result<Signed> {
        let owned =
            |(name, value): &(&str, &str)| (name.trim_start_matches('$').into(), value.to_string());
        let (prepared, parameters) = (self.0.clone(), parameters.iter().map(owned).collect());
        runtime::run(async move { prepared.run(parameters).await }).await
    }

    fn prepare(
        party: Party,
        approvals: Vec<agreement::Approval>,
        options: Options,
    ) -> Pending<Self> {
        runtime::run(async move {
            let agreement = &party.agreement;
            let planned = plan_as_agreed(agreement).await?;
            if !agreement.recipients.contains(&party.identity.public_key()) {
                return Err(Error::new(
                    ErrorKind::Denied,
                    "you are not among the agreement's recipients",
                ));
            }
            let is_exposed = agreement.enclave == EnclaveKind::Emulated && agreement.host.is_some();
            if is_exposed && !options.danger_trust_emulated {
                return Err(Error::invalid(
                    "an emulated enclave would show the host your values and the result: that takes option `danger_trust_emulated`",
                ));
            }
            let shows_keys_to_host = is_exposed || options.sgx_root.is_some();
            let enclave = JointEnclave::of(agreement, &options).await?;
            let host = enclave.host(agreement, &options).await?;
            Ok(Self(Arc::new(Prepared {
                party,
                approvals,
                planned,
                enclave,
                host,
                shows_keys_to_host,
            })))
        })
    }
}

impl Prepared {
    async fn run(&self, parameters: BTreeMap<String, String>) -> Result<Signed> {
        let agreement = &self.party.agreement;
        agreement.check_expiry(SystemTime::now()).or_error()?;
        let Invitation { stage, recipient, nonce, measurement, attestation } =
            self.enclave.invitation(self.party.clone()).await?;
        let (plan, approvals) = (self.planned.bytes.clone().into(), self.approvals.clone());
        let run = Run { key: JobKey::generate(), plan, approvals, parameters };
        let sealed = recipient.seal_run(&Zeroizing::new(to_cbor(&run).or_error()?)).or_error()?;
        let frame = send_run(self.host.as_ref(), stage, sealed).await?;

        let attempt =
            attempt_of(&frame).ok_or_else(|| Error::integrity("the output is cut short"))?;
        let outcome = run.key.receiver(Purpose::Output, attempt).close(&frame);
        let SignedRows { rows, claim, signature } = outcome
            .and_then(|it| from_cbor::<Outcome>(&it)?)
            .or_error()
            .map_err(|error| match error.kind() {
                ErrorKind::Memory if !agreement.spills => {
                    error.with_remedy("propose it with option `allow_spills`")
                }
                _ => error,
            })?;
        let evidence = Evidence::new(agreement, recipient.offer(), nonce)?;
        let file = ReceiptFile::new(
            claim,
            recipient.identity().or_error()?,
            signature,
            Some(evidence),
            rows.into_vec(),
        );
        let (schema, batches) = file.signed_rows()?;

        let placement = match agreement.enclave {
            EnclaveKind::Sgx => Placement::Sgx,
            EnclaveKind::Emulated => Placement::Emulated,
        };
        let receipt = Receipt {
            integrity: if self.shows_keys_to_host {
                Integrity::HostTrusted
            } else {
                Integrity::Verified
            },
            danger_trust_emulated: self.shows_keys_to_host,
            measurement: measurement.map(hex::encode),
            attestation,
            pins: file.claim.pins.clone(),
            columns_read: self.planned.columns_read.iter().cloned().collect(),
            bytes_to_client: frame.len() as u64,
            ..Receipt::new(placement, 0)
        };
        let output = Output {
            schema: Some(schema),
            batches,
            rows_written: None,
            notices: Vec::new(),
            receipt,
        };
        Ok(Signed { output, receipt: SignedReceipt(file) })
    }
}

impl std::fmt::Debug for Query {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Query({})", hex::encode(self.0.party.agreement.lock().0))
    }
}
