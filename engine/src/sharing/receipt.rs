//! A result with a signature that a third party can check: an owner's, or an attested enclave's.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};
use veilql_cryptoboxes::Signed as Signature;
use veilql_protocol::agreement::{Agreement, Claim, EnclaveKind, time_text};
use veilql_protocol::encoding::{from_cbor, from_ipc, hexadecimal, to_cbor};
use veilql_protocol::stage::Offer;
use veilql_protocol::{Digest, Id, identity};

use super::{Identity, PublicKey};
use crate::backend::check_past_offer;
use crate::document::{Document, document};
use crate::engine::Engine;
use crate::error::OrError;
use crate::keyring::Pin;
use crate::runtime::{self, Pending};
use crate::{Error, Options, Output, Result};

const PROVES_NOTHING: &str = "an emulator made this receipt, so it proves nothing";

/// A result, and a receipt of it for others.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Signed {
    /// The rows.
    pub output: Output,
    /// It has the rows too, in the clear.
    pub receipt: SignedReceipt,
}

/// That some SQL, on some pins, gave some rows. Nothing in it is known until [`Self::verify`] has passed.
#[derive(Clone, Debug)]
pub struct SignedReceipt(pub(super) ReceiptFile);

document!(SignedReceipt);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ReceiptFile {
    /// For whoever reads the file. Nothing rests on it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    warning: Option<String>,
    pub claim: Claim,
    signer: identity::PublicKey,
    #[serde(with = "hexadecimal")]
    signature: [u8; 64],
    enclave: Option<Evidence>,
    #[serde(with = "hexadecimal")]
    rows: Vec<u8>,
}

impl Document for ReceiptFile {
    const KIND: &str = "receipt";
    /// It has rows in the clear.
    const IS_PRIVATE: bool = true;
}

/// That the signer is an enclave, which was locked to this agreement.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Evidence {
    agreement: Agreement,
    #[serde(with = "hexadecimal")]
    nonce: [u8; 16],
    /// As CBOR, with its quote.
    #[serde(with = "hexadecimal")]
    offer: Vec<u8>,
}

/// What a receipt has shown. Print it for a person to read.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Checked {
    /// The statement.
    pub sql: String,
    /// The values of its parameters.
    pub parameters: BTreeMap<String, String>,
    /// Those of the snapshots that it read.
    pub pins: Vec<String>,
    /// By the signer's clock, or for an enclave its host's.
    pub time: String,
    /// Whose word it rests on.
    pub basis: String,
    /// The result's columns.
    pub schema: SchemaRef,
    /// Its rows.
    pub batches: Vec<RecordBatch>,
    /// The agreement's least group size, below which groups were dropped.
    pub min_group: Option<u32>,
}

impl Evidence {
    pub fn new(agreement: &Agreement, offer: &Offer, nonce: Id) -> Result<Self> {
        Ok(Self { agreement: agreement.clone(), nonce: nonce.0, offer: to_cbor(offer).or_error()? })
    }
}

impl ReceiptFile {
    pub fn new(
        claim: Claim,
        signer: identity::PublicKey,
        signature: [u8; 64],
        enclave: Option<Evidence>,
        rows: Vec<u8>,
    ) -> Self {
        let is_emulated = enclave.iter().any(|it| it.agreement.enclave == EnclaveKind::Emulated);
        let warning = is_emulated.then(|| PROVES_NOTHING.to_owned());
        Self { warning, claim, signer, signature, enclave, rows }
    }

    /// If they are the ones that the signer signed for.
    pub fn signed_rows(&self) -> Result<(SchemaRef, Vec<RecordBatch>)> {
        if !Signature::Claim.is_by(&self.signer, &self.claim.to_bytes(), &self.signature) {
            return Err(Error::integrity("the receipt was altered: its signature does not hold"));
        }
        if Digest::of(&self.rows).0 != self.claim.rows {
            return Err(Error::integrity("the receipt's rows are not those that were signed"));
        }
        from_ipc(self.rows.clone().into()).or_error()
    }

    async fn verify(self, known: Vec<PublicKey>, options: Options) -> Result<Checked> {
        let owners = match &self.enclave {
            Some(Evidence { agreement, .. }) => {
                agreement.sources.iter().map(|it| it.owner).collect()
            }
            None => vec![self.signer],
        };
        if let Some(stranger) = owners.iter().find(|owner| !known.contains(&PublicKey(**owner))) {
            return Err(Error::integrity(format!(
                "the receipt rests on a key that you did not give: {stranger}"
            ))
            .with_remedy("get each owner's key from that owner, and give it with option `owner`"));
        }
        // One owner's word must not pass for a result that several approved.
        if let Some(absent) = known.iter().find(|key| !owners.contains(&key.0)) {
            return Err(Error::integrity(format!("this key had no part in the receipt: {absent}")));
        }
        let basis = match &self.enclave {
            Some(evidence) => self.check_enclave(evidence, &options).await?,
            None => format!("the word of its signer, {}", self.signer),
        };
        let (schema, batches) = self.signed_rows()?;
        let min_group = self.enclave.and_then(|it| Some(it.agreement.groups?.at_least));
        let Claim { sql, parameters, pins, time, .. } = self.claim;
        Ok(Checked { sql, parameters, pins, time, basis, schema, batches, min_group })
    }

    async fn check_enclave(&self, evidence: &Evidence, options: &Options) -> Result<String> {
        let (Evidence { agreement, nonce, .. }, offer) =
            (evidence, from_cbor::<Offer>(&evidence.offer).or_error()?);
        if (offer.owner, offer.identity) != (agreement.lock(), Some(self.signer)) {
            return Err(Error::integrity(
                "the receipt's signer is not the enclave of its agreement",
            ));
        }
        match agreement.enclave {
            EnclaveKind::Emulated if options.danger_trust_emulated => {
                Ok(format!("nothing: {PROVES_NOTHING}"))
            }
            EnclaveKind::Emulated => Err(Error::integrity(PROVES_NOTHING)
                .with_remedy("option `danger_trust_emulated` shows what it says")),
            EnclaveKind::Sgx => {
                let then = humantime::parse_rfc3339(&self.claim.time).map_err(Error::rejected)?;
                let measurement =
                    check_past_offer((offer, Id(*nonce), then), agreement.lock(), options).await?;
                let owners = Vec::from_iter(agreement.sources.iter().map(|it| it.name.as_str()));
                let (measurement, owners) = (hex::encode(measurement), owners.join(", "));
                Ok(format!("an attested SGX enclave, {measurement}, with the approval of {owners}"))
            }
        }
    }
}

impl SignedReceipt {
    /// Checks it with public keys alone. `owners` must be the keys of just those owners that it rests on, and
    /// `options` say which enclaves to accept. An emulator's takes [`Options::danger_trust_emulated`].
    pub async fn verify(&self, owners: &[PublicKey], options: &Options) -> Result<Checked> {
        runtime::run(self.0.clone().verify(owners.to_vec(), options.clone())).await
    }
}

/// `output` is what `sql` gave on `engine`.
pub(crate) fn sign(
    engine: Arc<Engine>,
    identity: &Identity,
    (sql, parameters): (String, BTreeMap<String, String>),
    output: Output,
) -> Pending<Signed> {
    let keys = identity.keys.clone();
    runtime::run(async move {
        let schema =
            output.schema.as_ref().ok_or_else(|| Error::invalid("a receipt is of a query"))?;
        if output.receipt.integrity != crate::Integrity::Verified {
            return Err(Error::invalid("only a verified answer is signed"));
        }
        let (catalog, mut pins) = (&engine.catalog, Vec::new());
        let newest = catalog.snapshot().await?;
        for &number in
            [&output.receipt.snapshot].into_iter().chain(&output.receipt.earlier_snapshots)
        {
            let digest = catalog.history.digest_of(&newest, number).await?;
            let digest = digest.ok_or_else(|| Error::integrity("the store was rolled back"))?.0;
            pins.push(Pin { number, digest, restored: None }.text(catalog.database()));
        }
        let rows = veilql_enclave_ops::joint::values_only(schema, &output.batches).or_error()?;
        let time = time_text(SystemTime::now());
        let claim = Claim { sql, parameters, pins, time, rows: Digest::of(&rows).0 };
        let signature = keys.sign(Signature::Claim, &claim.to_bytes());
        let file = ReceiptFile::new(claim, keys.public_key(), signature, None, rows);
        Ok(Signed { output, receipt: SignedReceipt(file) })
    })
}

/// All but the rows.
impl fmt::Display for Checked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut line = |label: &str, text: &str| {
            writeln!(f, "{label:11}{}", text.replace('\n', "\n           "))
        };
        line("SQL", &self.sql)?;
        self.parameters
            .iter()
            .try_for_each(|(name, it)| line("Parameter", &format!("${name} = {it:?}")))?;
        self.min_group
            .iter()
            .try_for_each(|it| line("Groups", &format!("of {it} or more subjects")))?;
        self.pins.iter().try_for_each(|pin| line("Pin", pin))?;
        line("Time", &self.time)?;
        line("Rests on", &self.basis)
    }
}
