//! A prefix in an S3 bucket.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{Error, ObjectStore, ObjectStoreExt, PutMode, RetryConfig, coalesce_ranges};
use tokio::sync::OnceCell;
use veilql_protocol::layout::span;
use veilql_protocol::name::ObjectName;
use veilql_protocol::{Fault, FaultKind};

use super::{aws, path, unavailable};

/// An empty object, there to be refused.
const PROBE: &str = "staged/probe";
const RETRIES: usize = 5;
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// Ranges this close are fetched in one request.
const GAP_BYTES: u64 = 256 << 10;

#[derive(Clone, Debug, Default)]
pub(super) struct Bucket {
    pub endpoint: Option<String>,
    probed: Arc<OnceCell<()>>,
}

fn is_bucket_name(name: &str) -> bool {
    !name.is_empty()
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
}

impl Bucket {
    pub async fn at(url: &str) -> Result<(Arc<dyn ObjectStore>, Self), Fault> {
        let parts =
            url.strip_prefix("s3://").map(|rest| rest.split_once('/').unwrap_or((rest, "")));
        let (bucket, prefix) = parts
            .and_then(|(bucket, prefix)| Some((bucket, Path::parse(prefix).ok()?)))
            .filter(|(bucket, _)| is_bucket_name(bucket))
            .ok_or_else(|| {
                Fault::new(FaultKind::Query, "a bucket's address is s3://BUCKET/PREFIX")
            })?;
        let (s3, endpoint) = aws::configured().await;
        let s3 = s3
            .with_bucket_name(bucket)
            .with_retry(RetryConfig { max_retries: RETRIES, ..Default::default() });
        let objects = PrefixStore::new(s3.build().map_err(unavailable)?, prefix);
        Ok((Arc::new(objects), Self { endpoint, ..Self::default() }))
    }

    pub async fn create(
        &self,
        objects: &dyn ObjectStore,
        name: ObjectName,
        bytes: Bytes,
    ) -> Result<bool, Fault> {
        self.probed.get_or_try_init(|| probe(objects)).await?;
        let path = path(name);
        // A put whose answer was lost is sent again, and finds its own object in the way.
        let is_ours = async { Ok::<_, Error>(objects.get(&path).await?.bytes().await? == bytes) };
        Ok(put_if_absent(objects, &path, bytes.clone()).await?
            || is_ours.await.map_err(unavailable)?)
    }
}

/// Some servers ignore the condition on a put. There, one commit would overwrite another.
async fn probe(objects: &dyn ObjectStore) -> Result<(), Fault> {
    for _ in 0..2 {
        if !put_if_absent(objects, &PROBE.into(), Bytes::new()).await? {
            return Ok(());
        }
    }
    Err(unavailable("it ignores If-None-Match on a put, so commits could be lost"))
}

/// `object_store` sends a put again after a 5xx, but not after a 409 or a lost reply. The condition
/// makes it safe to.
async fn put_if_absent(
    objects: &dyn ObjectStore,
    path: &Path,
    bytes: Bytes,
) -> Result<bool, Fault> {
    let mut attempt = 0;
    loop {
        let error = match objects.put_opts(path, bytes.clone().into(), PutMode::Create.into()).await
        {
            Ok(_) => return Ok(true),
            // A 409 says only that another put was under way, which may yet fail.
            Err(error @ Error::AlreadyExists { .. }) => match objects.head(path).await {
                Ok(_) => return Ok(false),
                Err(Error::NotFound { .. }) => error,
                Err(error) => return Err(unavailable(error)),
            },
            Err(error @ Error::Generic { .. }) => error,
            Err(error) => return Err(unavailable(error)),
        };
        if attempt == RETRIES {
            return Err(unavailable(error));
        }
        tokio::time::sleep(RETRY_PAUSE * (1 << attempt)).await;
        attempt += 1;
    }
}

/// As `get_ranges`, which panics if the object ends before one of the ranges starts.
pub(super) async fn read(
    objects: &dyn ObjectStore,
    path: &Path,
    ranges: &[Range<u64>],
) -> Result<Vec<Bytes>, Error> {
    let fetch = |range: Range<u64>| async move {
        let (wanted, bytes) = (span(&range), objects.get_range(path, range).await?);
        let short = || Error::Generic { store: "S3", source: "a read came back short".into() };
        (bytes.len() == wanted).then_some(bytes).ok_or_else(short)
    };
    coalesce_ranges(ranges, fetch, GAP_BYTES).await
}

#[cfg(test)]
mod tests {
    use object_store::memory::InMemory;

    use super::*;

    #[tokio::test]
    async fn a_put_that_is_sent_twice_succeeds_and_a_rivals_does_not() {
        let (bucket, objects) = (Bucket::default(), InMemory::new());
        for (bytes, created) in [("ours", true), ("ours", true), ("theirs", false)] {
            let answer = bucket.create(&objects, ObjectName::Manifest(1), bytes.into()).await;
            assert_eq!(answer, Ok(created));
        }
    }
}
