//! A split as a Parquet file, whose bytes are checked before Parquet sees them.

use std::fmt::Debug;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::common::runtime::SpawnedTask;
use futures::future::{BoxFuture, FutureExt};
use parquet::DecodeResult;
use parquet::arrow::arrow_reader::ArrowReaderOptions;
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::errors::ParquetError;
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaData, ParquetMetaDataPushDecoder};
use veilql_protocol::Fault;

/// One split's Parquet file. An implementation returns only bytes that it has checked.
#[async_trait]
pub trait SplitFile: Debug + Send + Sync {
    /// Where the footer lies, page indexes included. It ends the file.
    fn footer(&self) -> Range<u64>;

    async fn read(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>, Fault>;

    /// Reads and parses the footer.
    async fn metadata(&self) -> Result<Arc<ParquetMetaData>, Fault> {
        let footer = [self.footer()];
        parse_footer(&footer[0], self.read(&footer).await?)
    }
}

/// `bytes` is what [`SplitFile::read`] gave for `footer`.
pub fn parse_footer(footer: &Range<u64>, bytes: Vec<Bytes>) -> Result<Arc<ParquetMetaData>, Fault> {
    let parse = || {
        let mut decoder = ParquetMetaDataPushDecoder::try_new(footer.end)?
            .with_page_index_policy(PageIndexPolicy::Optional);
        decoder.push_ranges(vec![footer.clone()], bytes)?;
        decoder.try_decode()
    };
    match parse() {
        Ok(DecodeResult::Data(metadata)) => Ok(Arc::new(metadata)),
        _ => Err(Fault::internal("a split's Parquet footer cannot be parsed")),
    }
}

/// Lets Parquet read a [`SplitFile`].
pub struct SplitReader(Arc<dyn SplitFile>);

impl SplitReader {
    pub fn new(file: Arc<dyn SplitFile>) -> Self {
        Self(file)
    }
}

impl AsyncFileReader for SplitReader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes, ParquetError>> {
        async { Ok(self.get_byte_ranges(vec![range]).await?.pop().unwrap_or_default()) }.boxed()
    }

    fn get_byte_ranges(
        &mut self,
        ranges: Vec<Range<u64>>,
    ) -> BoxFuture<'_, Result<Vec<Bytes>, ParquetError>> {
        let file = self.0.clone();
        spawned(async move { file.read(&ranges).await }).boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        _: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, Result<Arc<ParquetMetaData>, ParquetError>> {
        let file = self.0.clone();
        spawned(async move { file.metadata().await }).boxed()
    }
}

/// A plan may stop polling a scan and still keep it. The scan's read must go on, since it may hold
/// what another scan waits for, such as the turn to load a footer.
async fn spawned<T: Send + 'static>(
    read: impl Future<Output = Result<T, Fault>> + Send + 'static,
) -> Result<T, ParquetError> {
    let outcome = SpawnedTask::spawn(read).join_unwind().await;
    outcome.map_err(Fault::internal).flatten().map_err(external)
}

fn external(fault: Fault) -> ParquetError {
    ParquetError::External(Box::new(fault))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::sync::Mutex;

    use super::*;

    #[derive(Debug, Default)]
    struct OneAtATime(Mutex<()>);

    #[async_trait]
    impl SplitFile for OneAtATime {
        fn footer(&self) -> Range<u64> {
            0..0
        }

        async fn read(&self, _: &[Range<u64>]) -> Result<Vec<Bytes>, Fault> {
            let _turn = self.0.lock().await;
            tokio::task::yield_now().await;
            Ok(vec!["read".into()])
        }
    }

    #[tokio::test]
    async fn a_read_that_is_no_longer_polled_holds_up_no_other() {
        let file = Arc::new(OneAtATime::default());
        let [mut first, mut second] = [file.clone(), file].map(|file| SplitReader::new(file));
        let mut left = first.get_bytes(0..4);
        assert!(futures::poll!(&mut left).is_pending());
        let read = tokio::time::timeout(Duration::from_secs(60), second.get_bytes(0..4)).await;
        assert_eq!(read.unwrap().unwrap(), "read");
    }
}
