//! One database's objects.

mod aws;
mod bucket;
mod folder;

pub use folder::sync_folder;

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use futures::TryStreamExt;
use object_store::local::LocalFileSystem;
use object_store::memory::InMemory;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use veilql_protocol::host::Listed;
use veilql_protocol::layout::span;
use veilql_protocol::name::{Directory, ObjectName};
use veilql_protocol::{Fault, FaultKind, Id};

use bucket::Bucket;
use folder::Folder;

#[derive(Clone, Debug)]
pub struct Store {
    objects: Arc<dyn ObjectStore>,
    medium: Medium,
    /// Other owners' stores, in which a joint query finds their splits.
    others: Arc<[Self]>,
    bytes_read: Arc<AtomicU64>,
}

#[derive(Clone, Debug)]
enum Medium {
    Folder(Folder),
    Bucket(Bucket),
}

impl Store {
    /// The folder must exist.
    pub fn folder(folder: &Path) -> Result<Self, Fault> {
        let objects = LocalFileSystem::new_with_prefix(folder).map_err(unavailable)?;
        Ok(Self::of(Arc::new(objects), Medium::Folder(Folder::at(folder))))
    }

    /// `url` is `s3://BUCKET/PREFIX`.
    pub async fn bucket(url: &str) -> Result<Self, Fault> {
        let (objects, bucket) = Bucket::at(url).await?;
        Ok(Self::of(objects, Medium::Bucket(bucket)))
    }

    /// For a plan that is made and not run.
    pub(crate) fn empty() -> Self {
        Self::of(Arc::new(InMemory::new()), Medium::Bucket(Bucket::default()))
    }

    fn of(objects: Arc<dyn ObjectStore>, medium: Medium) -> Self {
        Self { objects, medium, others: Arc::new([]), bytes_read: Arc::default() }
    }

    /// A sealed split that this store lacks is then looked for in `others`. Nothing else of them is used.
    pub fn with_others(self, others: Vec<Self>) -> Self {
        Self { others: others.into(), ..self }
    }

    /// The server of a bucket, unless it is Amazon's.
    pub fn endpoint(&self) -> Option<&str> {
        match &self.medium {
            Medium::Bucket(bucket) => bucket.endpoint.as_deref(),
            Medium::Folder(_) => None,
        }
    }

    /// The same store, whose clones share a new [`Self::bytes_read`].
    pub(crate) fn counting(&self) -> Self {
        Self { bytes_read: Arc::default(), ..self.clone() }
    }

    pub(crate) fn bytes_read(&self) -> u64 {
        self.bytes_read.load(Ordering::Relaxed)
    }

    pub async fn newest(&self, least: u64) -> Result<Option<u64>, Fault> {
        if let Medium::Folder(folder) = &self.medium {
            return folder.newest(least).await;
        }
        let listed =
            self.list(Directory::Manifests, least.checked_sub(1).map(ObjectName::Manifest));
        let number = |listed: Listed| match listed.name {
            ObjectName::Manifest(number) => Some(number),
            _ => None,
        };
        Ok(listed.await?.into_iter().filter_map(number).max())
    }

    /// Leaves out what is not VeilQL's, which is thus never deleted, and in a bucket names up to `after`.
    pub(crate) async fn list(
        &self,
        directory: Directory,
        after: Option<ObjectName>,
    ) -> Result<Vec<Listed>, Fault> {
        if let Medium::Folder(folder) = &self.medium {
            return folder.list(directory).await;
        }
        let directory = directory.folder().into();
        let objects = match after {
            Some(after) => self.objects.list_with_offset(Some(&directory), &path(after)),
            None => self.objects.list(Some(&directory)),
        };
        let objects: Vec<_> = objects.try_collect().await.map_err(unavailable)?;
        let listed = |object: ObjectMeta| {
            Some(Listed {
                name: ObjectName::parse(object.location.as_ref())?,
                bytes: object.size,
                unix_millis: object.last_modified.timestamp_millis(),
            })
        };
        Ok(objects.into_iter().filter_map(listed).collect())
    }

    pub(crate) async fn get(&self, name: ObjectName) -> Result<Option<Bytes>, Fault> {
        match self.objects.get(&path(name)).await {
            Ok(object) => object.bytes().await.map(Some).map_err(unavailable),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(unavailable(error)),
        }
    }

    /// As [`Self::read`], from whichever store has the split.
    pub(crate) async fn read_sealed(
        &self,
        split: Id,
        ranges: &[Range<u64>],
    ) -> Result<Vec<Bytes>, Fault> {
        let name = ObjectName::Sealed(split);
        let mut outcome = self.read(name, ranges).await;
        for other in self.others.iter() {
            if !outcome.as_ref().is_err_and(|fault| fault.kind == FaultKind::Integrity) {
                break;
            }
            outcome = other.read(name, ranges).await;
        }
        outcome
    }

    /// Reads ranges that the manifest says exist, so their absence is damage.
    pub(crate) async fn read(
        &self,
        name: ObjectName,
        ranges: &[Range<u64>],
    ) -> Result<Vec<Bytes>, Fault> {
        let cut_short = || Fault::integrity(format!("{name} is cut short"));
        let parts = match self.medium {
            Medium::Folder(_) => self.objects.get_ranges(&path(name), ranges).await,
            Medium::Bucket(_) => bucket::read(&self.objects, &path(name), ranges).await,
        };
        let error = match parts {
            Ok(parts) if parts.iter().map(Bytes::len).eq(ranges.iter().map(span)) => {
                let bytes = ranges.iter().map(|range| span(range) as u64).sum();
                self.bytes_read.fetch_add(bytes, Ordering::Relaxed);
                return Ok(parts);
            }
            Ok(_) => return Err(cut_short()),
            Err(error) => error,
        };
        Err(match self.objects.head(&path(name)).await {
            Err(object_store::Error::NotFound { .. }) => {
                Fault::integrity(format!("{name} is missing"))
            }
            Ok(object) if ranges.iter().any(|range| range.end > object.size) => cut_short(),
            _ => unavailable(error),
        })
    }

    pub(crate) async fn create(&self, name: ObjectName, bytes: Bytes) -> Result<bool, Fault> {
        match &self.medium {
            Medium::Folder(folder) => folder.create(name, bytes).await,
            Medium::Bucket(bucket) => bucket.create(&self.objects, name, bytes).await,
        }
    }

    pub(crate) async fn delete(&self, name: ObjectName) -> Result<(), Fault> {
        if let Medium::Folder(folder) = &self.medium {
            return folder.delete(name).await;
        }
        match self.objects.delete(&path(name)).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(unavailable(error)),
        }
    }
}

fn path(name: ObjectName) -> object_store::path::Path {
    name.to_string().into()
}

fn unavailable(error: impl std::fmt::Display) -> Fault {
    Fault::unavailable(format!("the store failed: {error}"))
}
