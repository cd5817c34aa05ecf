//! A manifest's stored form.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use veilql_cryptoboxes::{MasterKey, SIGNATURE_BYTES, is_signed_by};
use veilql_protocol::encoding::{from_cbor, to_cbor};
use veilql_protocol::host::Host;
use veilql_protocol::layout::{self, Format, HEADER_BYTES, ObjectKind};
use veilql_protocol::name::ObjectName;
use veilql_protocol::{Digest, Id};

use super::format_1::WholeManifest;
use super::holder::Reader;
use super::parts::{PartReader, PartWriter};
use super::{Draft, HistoryReader, Parts, Snapshot};
use crate::error::OrError;
use crate::{Error, ErrorKind, Result};

const FETCH_ATTEMPTS: usize = 20;

/// The bytes in the clear at the start of a stored manifest, which its seal covers.
fn preamble(format: Format, database: Id, number: u64, commitment: &[u8; 32]) -> Vec<u8> {
    [
        &layout::header(format, ObjectKind::Manifest)[..],
        &database.0,
        &number.to_be_bytes(),
        commitment,
    ]
    .concat()
}

/// A manifest that is ready to be stored.
pub(super) struct Sealed {
    /// They are stored first.
    pub new_parts: Vec<(ObjectName, Bytes)>,
    pub root: Bytes,
    pub snapshot: Snapshot,
}

/// `parent` is the snapshot that the draft was made from, and `next_id` names new parts.
pub(super) async fn seal(
    Draft { mut manifest, master }: Draft,
    parent: Option<&Snapshot>,
    history: &HistoryReader,
    next_id: &(dyn Fn() -> Id + Sync),
) -> Result<Sealed> {
    let base = parent.map(|parent| parent.parts.clone()).unwrap_or_default();
    let mut writer =
        PartWriter { base: &base, next_id, parts: Parts::default(), objects: Vec::new() };
    history.shorten(&mut manifest.history, &mut writer).await?;
    let mut root = writer.root(&mut manifest, &master)?;
    let kept = BTreeSet::from_iter(manifest.splits().map(|it| it.id).chain(writer.parts.ids()));
    if let Some((parent, own)) = parent.zip(root.history.recent.last_mut()) {
        own.removed = parent.objects().filter(|id| !kept.contains(id)).collect();
    }
    manifest.history = root.history.clone();

    let format = Format::NEWEST;
    let mut bytes = preamble(format, master.database(), manifest.number(), &master.commitment());
    bytes.extend(master.seal_manifest(&bytes, &to_cbor(&root).or_error()?));
    bytes.extend(master.sign_manifest(&bytes));
    bytes.extend(Digest::of(&bytes).0);
    let (digest, parts) = (Digest::of(&bytes), writer.parts.into());
    let snapshot = Snapshot { manifest: manifest.into(), master, digest, format, parts };
    Ok(Sealed { new_parts: writer.objects, root: bytes.into(), snapshot })
}

/// A manifest as it is stored. Nothing in it is believed until it has been opened.
pub(crate) struct SealedManifest {
    pub number: u64,
    pub database: Id,
    pub commitment: [u8; 32],
    format: Format,
    /// From the header to the checksum.
    stored: Bytes,
    pub digest: Digest,
}

impl SealedManifest {
    /// Gives `open` the newest manifest, if that is at least number `least`. One that fails is passed
    /// over if a newer has come, since a vacuum may have removed it, or a rotation retired its key.
    pub async fn newest<T, F: Future<Output = Result<T>>>(
        host: &dyn Host,
        mut least: u64,
        open: impl Fn(Self) -> F,
    ) -> Result<Option<T>> {
        let mut outcome = Ok(None);
        for _ in 0..FETCH_ATTEMPTS {
            let newest = host.newest(least).await.or_error()?;
            let Some(number) = newest.filter(|&number| number >= least) else { break };
            outcome = match Self::fetch(host, number).await {
                Ok(sealed) => open(sealed).await.map(Some),
                Err(error) => Err(error),
            };
            if !outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Integrity) {
                break;
            }
            least = number.saturating_add(1);
        }
        outcome
    }

    pub async fn fetch(host: &dyn Host, number: u64) -> Result<Self> {
        let name = ObjectName::Manifest(number);
        let bytes = host
            .get(name)
            .await
            .or_error()?
            .ok_or_else(|| Error::integrity(format!("{name} is missing")))?;
        let damaged = || Error::integrity(format!("{name} is damaged"));

        // The checksum proves nothing. It tells damage from a newer format or another's database.
        let (checked, checksum) = bytes.split_last_chunk().ok_or_else(damaged)?;
        let version = layout::header_version(checked)
            .filter(|_| Digest::of(checked).0 == *checksum)
            .ok_or_else(damaged)?;
        let Some(format) = Format::numbered(version) else {
            let newer = format!(
                "the database is in format {version}, and this release reads up to format {}",
                Format::NEWEST as u16
            );
            return Err(Error::invalid(newer));
        };
        let fields = || {
            let (database, rest) = checked.get(HEADER_BYTES..)?.split_first_chunk()?;
            Some((Id(*database), *rest.get(size_of::<u64>()..)?.first_chunk()?))
        };
        let (database, commitment) = fields().ok_or_else(damaged)?;
        if !checked.starts_with(&preamble(format, database, number, &commitment)) {
            return Err(Error::integrity(format!("{name} holds another manifest")));
        }
        Ok(Self {
            number,
            database,
            commitment,
            format,
            stored: bytes.slice_ref(checked),
            digest: Digest::of(&bytes),
        })
    }

    /// Parts that are `known` are not fetched.
    pub async fn open(
        self,
        host: &dyn Host,
        master: Arc<MasterKey>,
        reader: Option<&Reader>,
        known: &Parts,
    ) -> Result<Snapshot> {
        let preamble = preamble(self.format, self.database, self.number, &self.commitment);
        let failed = || {
            Error::integrity(format!("{} fails authentication", ObjectName::Manifest(self.number)))
        };
        let key =
            reader.map_or_else(|| master.manifest_key(self.format), |it| it.keys.manifests.clone());
        let signed = match self.format {
            // It has no signature, so another reader could have made it.
            Format::One if reader.is_some() => None,
            Format::One => Some(&self.stored[..]),
            Format::Two => (self.stored.split_last_chunk::<SIGNATURE_BYTES>())
                .filter(|(signed, signature)| is_signed_by(&key.signer, signed, signature))
                .map(|(signed, _)| signed),
        };
        let body = signed.and_then(|signed| signed.get(preamble.len()..));
        let opened = body.and_then(|body| key.open(&preamble, body));
        let (opened, Self { digest, format, .. }) = (opened.ok_or_else(failed)?, self);
        let (manifest, parts) = match format {
            Format::One => {
                (from_cbor::<WholeManifest>(&opened).or_error()?.into(), Parts::default())
            }
            Format::Two => {
                PartReader::new(host, known)
                    .manifest(from_cbor(&opened).or_error()?, &master, reader)
                    .await?
            }
        };
        Ok(Snapshot { manifest: manifest.into(), master, digest, format, parts: parts.into() })
    }
}
