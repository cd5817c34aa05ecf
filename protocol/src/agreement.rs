//! What several parties exchange to run one statement over their tables: the agreement, each owner's
//! approval, and the claim that a receipt signs. `docs/format.md` describes their files.

use std::collections::BTreeMap;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::encoding::{hexadecimal, lines};
use crate::identity::PublicKey;
use crate::manifest::Encoding;
use crate::stage::Owner;
use crate::{Fault, FaultKind};

/// All that decides what an enclave computes, and for whom. The enclave is locked to its hash.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Agreement {
    #[serde(with = "lines")]
    pub sql: String,
    /// In the order in which the plan numbers them.
    pub parameters: Vec<Parameter>,
    pub sources: Vec<Source>,
    pub recipients: Vec<PublicKey>,
    pub groups: Option<Groups>,
    pub max_rows: Option<u64>,
    /// Both are as RFC 3339 has them. The first is also what `now()` gives.
    pub proposed: String,
    pub expires: String,
    pub enclave: EnclaveKind,
    /// The `veilql host` that has the enclave. With none, each party starts it on its own machine.
    pub host: Option<String>,
    pub threads: u32,
    pub memory_mib: u32,
    /// Whether rows that do not fit in that go to the host, sealed.
    pub spills: bool,
    /// The hash of the plan that each party makes of `sql`.
    #[serde(with = "hexadecimal")]
    pub plan: [u8; 32],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EnclaveKind {
    Sgx,
    Emulated,
}

/// A value that a recipient chooses for each run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Parameter {
    pub name: String,
    /// As Arrow names it.
    #[serde(rename = "type")]
    pub data_type: String,
    pub one_of: Option<Vec<String>>,
}

/// The least size of a group in the output.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Groups {
    /// The columns whose different values are counted, as `source.table.column`.
    pub subjects: Vec<String>,
    pub at_least: u32,
}

/// Some columns of one owner's database, at one commit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Source {
    /// The schema that the statement finds its tables in.
    pub name: String,
    pub owner: PublicKey,
    /// Where an enclave's machine may find the splits. Nothing rests on it.
    pub store: String,
    pub pin: String,
    pub tables: Vec<SourceTable>,
    /// The hash of the owner's input to the enclave. It has the splits' hashes and keys, so an owner
    /// cannot try other rows under one agreement.
    #[serde(with = "hexadecimal")]
    pub commitment: [u8; 32],
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SourceTable {
    pub name: String,
    pub columns: Vec<SourceColumn>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SourceColumn {
    pub name: String,
    /// As Arrow names it.
    #[serde(rename = "type")]
    pub data_type: String,
    pub id: u32,
    /// Present if its keyword index may be searched.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keywords: Option<Encoding>,
}

/// One owner's signature of an agreement, with its input sealed to one enclave.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Approval {
    #[serde(with = "hexadecimal")]
    pub agreement: [u8; 32],
    pub source: String,
    pub enclave: PublicKey,
    #[serde(with = "hexadecimal")]
    pub signature: [u8; 64],
    #[serde(with = "hexadecimal")]
    pub input: Vec<u8>,
}

/// That this SQL, on these pins, gave these rows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Claim {
    #[serde(with = "lines")]
    pub sql: String,
    pub parameters: BTreeMap<String, String>,
    pub pins: Vec<String>,
    /// By the signer's clock, which for an enclave is its host's.
    pub time: String,
    /// The hash of the rows, as one Arrow IPC stream.
    #[serde(with = "hexadecimal")]
    pub rows: [u8; 32],
}

impl Agreement {
    /// What is hashed: compact JSON, however its file is laid out.
    pub fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("it has no map")
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Fault> {
        serde_json::from_slice(bytes).map_err(|_| Fault::integrity("the agreement is malformed"))
    }

    /// What an enclave that runs it is locked to. Nobody has a private key for that.
    pub fn lock(&self) -> Owner {
        Self::lock_of(&self.to_bytes())
    }

    pub fn lock_of(bytes: &[u8]) -> Owner {
        Owner(blake3::derive_key("VeilQL 2 agreement", bytes))
    }

    pub fn check_expiry(&self, now: SystemTime) -> Result<(), Fault> {
        match humantime::parse_rfc3339(&self.expires) {
            Ok(expiry) if now < expiry => Ok(()),
            _ => Err(Fault::new(
                FaultKind::Query,
                format!("the agreement expired at {}", self.expires),
            )),
        }
    }

    /// Every source's, in the order in which the plan numbers them.
    pub fn tables(&self) -> impl Iterator<Item = (&Source, &SourceTable)> {
        self.sources.iter().flat_map(|source| source.tables.iter().map(move |it| (source, it)))
    }
}

impl Approval {
    /// All but the signature.
    pub fn signed_part(&self) -> Vec<u8> {
        let source = blake3::hash(self.source.as_bytes());
        [&self.agreement[..], source.as_bytes(), &self.enclave.to_bytes(), &self.input].concat()
    }
}

impl Claim {
    pub fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("its keys are texts")
    }
}

/// As [`Agreement`] and [`Claim`] have their times.
pub fn time_text(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(time).to_string()
}
