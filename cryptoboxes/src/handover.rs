//! Hands a job, with its keys, to a trusted stage: VC3's key exchange, over HPKE (RFC 9180) with
//! X25519, HKDF-SHA-256 and ChaCha20-Poly1305.
//!
//! A stage is locked to one [`Owner`] for its whole life, and opens only jobs that this owner has
//! signed with Ed25519 (RFC 8032). Sealing a job takes a [`Recipient`], and each way to get one states
//! why that stage may have keys.
//!
//! A sealed job is the owner's key, the offered key, HPKE's encapsulated key, the ciphertext, and a
//! signature of the hash of all those.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use ed25519_dalek::{Signer, SigningKey};
use veilql_protocol::stage::{Offer, Owner};
use veilql_protocol::{Digest, Fault, Id, PROTOCOL_VERSION, lock};
use zeroize::Zeroizing;

use crate::aead::{Secret, pad, unpadded_length};
use crate::slot::seal_to;
use crate::{Identity, MasterKey, SlotKey, is_signed_by};

const INFO: &[u8] = b"VeilQL 1 job";
const KEY_BYTES: usize = 32;
/// Beyond this many unanswered offers the oldest lapses.
const MAX_OPEN_OFFERS: usize = 4096;
/// Where an SGX `REPORT` keeps MRENCLAVE and REPORTDATA.
const MEASUREMENT: std::ops::Range<usize> = 64..96;
const REPORT_DATA: std::ops::Range<usize> = 320..384;

/// Signs jobs, and nothing else.
#[derive(Clone)]
pub struct OwnerKey(SigningKey);

impl OwnerKey {
    /// For a stage in this process, which no other client shares.
    pub fn generate() -> Self {
        Self(SigningKey::from_bytes(&Secret::generate().0))
    }

    /// All of a database's clients have this one, so they share an enclave until the next rotation.
    pub fn of(master: &MasterKey) -> Self {
        Self(SigningKey::from_bytes(&master.secret.derive("jobs", &[&master.database.0]).0))
    }

    pub fn owner(&self) -> Owner {
        Owner(self.0.verifying_key().to_bytes())
    }
}

/// Whoever checks a stage's offer.
pub trait Principal {
    /// Whether it will speak to the stage, and so needs this release's protocol.
    const SENDS: bool = true;

    /// What the stage must be locked to.
    fn owner(&self) -> Owner;
}

impl Principal for OwnerKey {
    fn owner(&self) -> Owner {
        self.owner()
    }
}

/// One who only checks, and has nothing to send.
impl Principal for Owner {
    const SENDS: bool = false;

    fn owner(&self) -> Owner {
        *self
    }
}

/// The trusted stage's half. Its private keys never leave its memory.
pub struct Inbox {
    pub(crate) owner: Owner,
    identity: Option<Identity>,
    /// The key pair of each open offer.
    offers: Mutex<VecDeque<Arc<SlotKey>>>,
}

impl Inbox {
    pub fn locked_to(owner: Owner) -> Self {
        Self { owner, identity: None, offers: Mutex::default() }
    }

    /// For an enclave, which can then run an agreement.
    pub fn with_sealing_key(self, key: [u8; 16]) -> Self {
        Self { identity: Some(Identity::of_enclave(key, self.owner)), ..self }
    }

    pub fn identity(&self) -> Result<&Identity, Fault> {
        self.identity.as_ref().ok_or_else(|| Fault::unavailable("this stage has no sealing key"))
    }

    pub fn offer(&self) -> Offer {
        let key = SlotKey::from_seed(&SlotKey::random_seed());
        let (public_key, mut offers) = (key.public_key(), lock(&self.offers));
        if offers.len() == MAX_OPEN_OFFERS {
            offers.pop_front();
        }
        offers.push_back(key.into());
        Offer {
            version: PROTOCOL_VERSION,
            owner: self.owner,
            public_key,
            identity: self.identity.as_ref().map(Identity::public_key),
            lvi_hardened: false,
            report: None,
            quote: None,
        }
    }

    /// Opens a job, and forgets the key that it was sealed to.
    pub fn open(&self, sealed: &[u8]) -> Result<Zeroizing<Vec<u8>>, Fault> {
        let altered = || Fault::integrity("the job was altered, or is not signed by its owner");
        let signed = self.signed_part(sealed).and_then(|signed| signed.get(KEY_BYTES..));
        let (offered, ciphertext) =
            signed.and_then(<[u8]>::split_first_chunk).ok_or_else(altered)?;
        let open = |key: &SlotKey| key.open_as(INFO, &self.owner.0, ciphertext).ok_or_else(altered);
        let mut job = self.with_offer(offered, open)?;
        let length = unpadded_length(&job).ok_or_else(altered)?;
        job.truncate(length);
        Ok(job)
    }

    /// The offer ends if `open` succeeds, which for each offer counts only once.
    pub(crate) fn with_offer<T>(
        &self,
        offered: &[u8; KEY_BYTES],
        open: impl FnOnce(&SlotKey) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let is_it = |key: &Arc<SlotKey>| key.public_key() == *offered;
        let uninvited = || {
            Fault::integrity("the trusted stage refused a job that it did not invite, or has run")
        };
        let key =
            lock(&self.offers).iter().find(|key| is_it(key)).cloned().ok_or_else(uninvited)?;
        let opened = open(&key)?;
        let mut offers = lock(&self.offers);
        let position = offers.iter().position(is_it).ok_or_else(uninvited)?;
        offers.remove(position);
        Ok(opened)
    }

    fn signed_part<'a>(&self, sealed: &'a [u8]) -> Option<&'a [u8]> {
        let (signed, signature) = sealed.split_last_chunk()?;
        is_signed_by(&self.owner.0, signed, signature).then_some(signed)
    }
}

/// A stage that may be given one job's keys.
pub struct Recipient<P = OwnerKey> {
    pub(crate) offer: Offer,
    pub(crate) signer: P,
}

impl Recipient {
    /// A stage in this process, which could read the keys anyway.
    pub fn in_process(inbox: &Inbox, signer: OwnerKey) -> Result<Self, Fault> {
        Self::of(&inbox.offer(), signer)
    }

    pub fn seal(self, job: &[u8]) -> Result<Vec<u8>, Fault> {
        let (Owner(owner), offered) = (self.signer.owner(), self.offer.public_key);
        let ciphertext = seal_to(&offered, INFO, &owner, &Zeroizing::new(pad(job)));
        let unusable = || Fault::integrity("the trusted stage offered an unusable key");
        let mut sealed = [&owner[..], &offered, &ciphertext.ok_or_else(unusable)?].concat();
        sealed.extend(self.signer.0.sign(&Digest::of(&sealed).0).to_bytes());
        Ok(sealed)
    }
}

impl<P: Principal> Recipient<P> {
    /// An enclave whose quote, made for `nonce`, `appraiser` accepts at the time `now`.
    #[cfg(feature = "attestation")]
    pub fn attested(
        offer: &Offer,
        signer: P,
        nonce: Id,
        appraiser: &crate::attestation::Appraiser,
        now: std::time::SystemTime,
    ) -> Result<(Self, crate::attestation::Attested), Fault> {
        let recipient = Self::of(offer, signer)?;
        let quote = offer.quote.as_ref().ok_or_else(|| {
            Fault::integrity("the host gave no SGX quote: its enclave is not on SGX hardware")
        })?;
        let attested = appraiser.appraise(quote, &offer.binding(nonce), offer.lvi_hardened, now)?;
        Ok((recipient, attested))
    }

    /// An emulated enclave. Its report has no signature, so **anyone can forge this offer**: the
    /// checks only catch a wrong image or a stale offer from an honest runner.
    pub fn danger_emulated(
        offer: &Offer,
        signer: P,
        nonce: Id,
        measurement: &[u8; 32],
    ) -> Result<Self, Fault> {
        let recipient = Self::of(offer, signer)?;
        let field = |range| offer.report.as_ref().and_then(|report| report.get(range));
        if field(MEASUREMENT) != Some(measurement) {
            return Err(Fault::integrity("the enclave is not the expected image"));
        }
        if field(REPORT_DATA) != Some(&offer.binding(nonce)) {
            return Err(Fault::integrity("the enclave's report is not for this key and request"));
        }
        Ok(recipient)
    }

    fn of(offer: &Offer, signer: P) -> Result<Self, Fault> {
        if P::SENDS {
            check_version(offer)?;
        }
        if offer.owner != signer.owner() {
            return Err(Fault::integrity("the enclave is locked to another owner"));
        }
        Ok(Self { offer: offer.clone(), signer })
    }

    pub fn offer(&self) -> &Offer {
        &self.offer
    }
}

fn check_version(offer: &Offer) -> Result<(), Fault> {
    if offer.version == PROTOCOL_VERSION {
        return Ok(());
    }
    Err(Fault::unavailable(format!(
        "the enclave image speaks protocol {}, and this client {PROTOCOL_VERSION}: rebuild it",
        offer.version
    )))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random_id;

    #[test]
    fn a_job_opens_once_and_only_where_it_was_invited() {
        let key = OwnerKey::generate();
        let inbox = Inbox::locked_to(key.owner());
        assert_ne!(inbox.offer().public_key, inbox.offer().public_key);
        let sealed = Recipient::in_process(&inbox, key.clone()).unwrap().seal(b"job").unwrap();
        let elsewhere = Inbox::locked_to(key.owner()).open(&sealed);
        assert!(elsewhere.unwrap_err().message.contains("did not invite"));
        assert_eq!(**inbox.open(&sealed).unwrap(), *b"job");
        assert!(inbox.open(&sealed).unwrap_err().message.contains("has run"));
    }

    #[test]
    fn a_strangers_job_is_refused_and_does_not_use_up_the_offer() {
        let key = OwnerKey::generate();
        let inbox = Inbox::locked_to(key.owner());
        let offer = inbox.offer();
        let sealed_by = |signer| Recipient { offer: offer.clone(), signer }.seal(b"job").unwrap();
        let (strangers, own) = (sealed_by(OwnerKey::generate()), sealed_by(key));
        let (unsigned, signature) = own.split_at(own.len() - 64);
        let relabelled = [&own[..KEY_BYTES], &strangers[KEY_BYTES..]].concat();
        let resigned = [&relabelled[..unsigned.len()], signature].concat();
        for job in [&strangers[..], unsigned, &relabelled, &resigned] {
            assert!(inbox.open(job).unwrap_err().message.contains("not signed by its owner"));
        }
        assert!(inbox.open(&own).is_ok());
    }

    #[test]
    fn an_emulated_offer_must_match_image_nonce_keys_and_version() {
        let (key, nonce, measurement) = (OwnerKey::generate(), random_id(), [9; 32]);
        let reported = |owner| {
            let (offer, mut report) = (Inbox::locked_to(owner).offer(), vec![0; 432]);
            report[MEASUREMENT].copy_from_slice(&measurement);
            report[REPORT_DATA].copy_from_slice(&offer.binding(nonce));
            Offer { report: Some(report), ..offer }
        };
        let refusal = |offer: &Offer, nonce, measurement| {
            let recipient = Recipient::danger_emulated(offer, key.clone(), nonce, measurement);
            recipient.err().map(|fault| fault.message).unwrap_or_default()
        };

        let (offer, foreign) = (reported(key.owner()), reported(OwnerKey::generate().owner()));
        assert_eq!(refusal(&offer, nonce, &measurement), "");
        assert!(refusal(&offer, nonce, &[8; 32]).contains("expected image"));
        assert!(refusal(&offer, random_id(), &measurement).contains("not for this key"));
        assert!(refusal(&foreign, nonce, &measurement).contains("another owner"));
        for altered in [
            Offer { public_key: [1; 32], ..offer.clone() },
            Offer {
                identity: Some(Identity::of_enclave([0; 16], key.owner()).public_key()),
                ..offer.clone()
            },
            Offer { owner: key.owner(), ..foreign },
        ] {
            assert!(refusal(&altered, nonce, &measurement).contains("not for this key"));
        }
        assert!(refusal(&Offer { version: 0, ..offer }, nonce, &measurement).contains("rebuild"));
    }
}
