//! Hands several parties' keys to an enclave that is locked to their agreement.
//!
//! An owner seals its input to the enclave's identity, which outlasts a restart, and signs that. A
//! recipient then seals a *run* to a key that opens it alone. A sealed run is the lock, `MARK`, the
//! offered key, the ciphertext and the recipient's signature. Its text is the agreement's length in 4
//! bytes, the agreement, and the request.

use std::sync::Arc;

use veilql_protocol::Fault;
use veilql_protocol::agreement::{Agreement, Approval, Source};
use veilql_protocol::identity::PublicKey;
use veilql_protocol::stage::Owner;
use zeroize::Zeroizing;

use crate::aead::{pad, unpadded_length};
use crate::handover::{Inbox, Principal, Recipient};
use crate::slot::seal_to;
use crate::{Identity, Signed};

const INPUT: &[u8] = b"VeilQL 2 input";
const RUN: &[u8] = b"VeilQL 2 run";
/// It stands where an owner's own job has a random key.
const MARK: &[u8; 32] = b"VeilQL 2 run under an agreement.";

/// An owner or a recipient of an agreement.
#[derive(Clone)]
pub struct Party {
    pub identity: Arc<Identity>,
    pub agreement: Arc<Agreement>,
}

impl Principal for Party {
    fn owner(&self) -> Owner {
        self.agreement.lock()
    }
}

impl<P> Recipient<P> {
    /// The key by which this enclave is known under its lock.
    pub fn identity(&self) -> Result<PublicKey, Fault> {
        self.offer.identity.ok_or_else(|| Fault::unavailable("the enclave has no sealing key"))
    }
}

impl Recipient<Party> {
    pub fn approve(&self, source: &Source, input: &[u8]) -> Result<Approval, Fault> {
        let (Owner(agreement), enclave) = (self.offer.owner, self.identity()?);
        let input = seal_to(&enclave.receiving, INPUT, &agreement, &Zeroizing::new(pad(input)));
        let (source, input) = (source.name.clone(), input.ok_or_else(unusable)?);
        let unsigned = Approval { agreement, source, enclave, signature: [0; 64], input };
        let signature = self.signer.identity.sign(Signed::Approval, &unsigned.signed_part());
        Ok(Approval { signature, ..unsigned })
    }

    pub fn seal_run(&self, request: &[u8]) -> Result<Vec<u8>, Fault> {
        let (agreement, Owner(lock)) = (self.signer.agreement.to_bytes(), self.offer.owner);
        let length = u32::try_from(agreement.len()).map_err(Fault::internal)?.to_be_bytes();
        let text = Zeroizing::new([&length[..], &agreement, request].concat());
        let ciphertext = seal_to(&self.offer.public_key, RUN, &lock, &Zeroizing::new(pad(&text)));
        let mut sealed =
            [&lock[..], MARK, &self.offer.public_key, &ciphertext.ok_or_else(unusable)?].concat();
        sealed.extend(self.signer.identity.sign(Signed::Run, &sealed));
        Ok(sealed)
    }
}

fn unusable() -> Fault {
    Fault::integrity("the enclave offered an unusable key")
}

pub fn is_run(sealed: &[u8]) -> bool {
    sealed.get(32..64) == Some(MARK)
}

impl Inbox {
    /// Gives the agreement and the request. It parses no agreement but the one that it is locked to.
    pub fn open_run(&self, sealed: &[u8]) -> Result<(Agreement, Zeroizing<Vec<u8>>), Fault> {
        let altered = || Fault::integrity("the run was altered, or is not a recipient's");
        let (signed, signature) = sealed.split_last_chunk().ok_or_else(altered)?;
        let (offered, ciphertext) =
            signed.get(64..).and_then(<[u8]>::split_first_chunk).ok_or_else(altered)?;
        self.with_offer(offered, |key| {
            let text = key.open_as(RUN, &self.owner.0, ciphertext).ok_or_else(altered)?;
            let parts = || {
                let (length, rest) = text[..unpadded_length(&text)?].split_first_chunk()?;
                rest.split_at_checked(u32::from_be_bytes(*length) as usize)
            };
            let (agreement, request) = parts().ok_or_else(altered)?;
            if Agreement::lock_of(agreement) != self.owner {
                return Err(Fault::integrity("the enclave is locked to another agreement"));
            }
            let agreement = Agreement::from_bytes(agreement)?;
            let mut recipients = agreement.recipients.iter();
            match recipients.any(|key| Signed::Run.is_by(key, signed, signature)) {
                true => Ok((agreement, request.to_vec().into())),
                false => Err(altered()),
            }
        })
    }

    /// The input in an approval, if the source's owner signed that, and it is the one that was agreed.
    pub fn open_input(
        &self,
        source: &Source,
        approval: &Approval,
    ) -> Result<Zeroizing<Vec<u8>>, Fault> {
        let refused = |why| Fault::integrity(format!("the approval of {} {why}", source.name));
        if !Signed::Approval.is_by(&source.owner, &approval.signed_part(), &approval.signature) {
            return Err(refused("was altered, or is not signed by its owner"));
        }
        let opened = self.identity()?.receiving.open_as(INPUT, &self.owner.0, &approval.input);
        let mut input = opened.ok_or_else(|| refused("is for another agreement or enclave"))?;
        let length = unpadded_length(&input).unwrap_or_default();
        input.truncate(length);
        match commitment(&input) == source.commitment {
            true => Ok(input),
            false => Err(refused("has other rows than the agreement names")),
        }
    }
}

/// It shows nothing of an input, since that has keys in it.
pub fn commitment(input: &[u8]) -> [u8; 32] {
    veilql_protocol::Digest::of(input).0
}
