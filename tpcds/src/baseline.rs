//! DataFusion on plaintext Parquet. As it comes, it is the yardstick for time and size. With
//! VeilQL's corrections, it gives the rows that an encrypted run must give.

use std::path::Path;

use arrow::array::RecordBatch;
use datafusion::common::config::TableParquetOptions;
use datafusion::dataframe::{DataFrame, DataFrameWriteOptions};
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::{ParquetReadOptions, SessionConfig, SessionContext};
use veilql_dialect::plaintext;

use crate::data::Table;
use crate::error::{Error, Result};

#[derive(Clone)]
pub(crate) struct Baseline {
    context: SessionContext,
    is_corrected: bool,
}

impl Baseline {
    /// DataFusion's defaults, but for decimal constants, which are exact as VeilQL's are.
    pub fn config() -> SessionConfig {
        let mut config = SessionConfig::new();
        config.options_mut().sql_parser.parse_float_as_decimal = true;
        config
    }

    pub fn new() -> Self {
        Self { context: SessionContext::new_with_config(Self::config()), is_corrected: false }
    }

    /// The same tables, and the same caches of their footers, in VeilQL's dialect.
    pub fn corrected(&self) -> Self {
        let state = veilql_dialect::planning_session(veilql_dialect::config());
        let state = SessionStateBuilder::new_from_existing(state)
            .with_catalog_list(self.context.state().catalog_list().clone())
            .with_runtime_env(self.context.runtime_env());
        Self { context: state.build().into(), is_corrected: true }
    }

    /// In `session`, the tables that `load` left in `folder`.
    pub async fn over(session: SessionContext, tables: &[String], folder: &Path) -> Result<Self> {
        for table in tables {
            let file = std::path::absolute(folder.join(table).with_extension("parquet"))?;
            session
                .register_parquet(table, file.to_string_lossy(), ParquetReadOptions::new())
                .await?;
        }
        Ok(Self { context: session, is_corrected: false })
    }

    /// Writes the table again, in its order, with zstd and VeilQL's rows to a row group.
    pub async fn load(&self, table: &Table, folder: &Path) -> Result<()> {
        let mut parquet = TableParquetOptions::default();
        parquet.global.compression = Some("zstd(1)".into());
        parquet.global.max_row_group_size = 1 << 18;
        parquet.global.maximum_parallel_row_group_writers =
            self.context.copied_config().target_partitions();

        // One reader keeps the order. Columns are still encoded on every thread.
        let in_order =
            SessionContext::new_with_config(SessionConfig::new().with_target_partitions(1));
        let file = folder.join(table.name).with_extension("parquet");
        let (source, file) = (table.file.to_string_lossy(), file.to_string_lossy());
        let options = DataFrameWriteOptions::new().with_single_file_output(true);
        let rows = in_order.read_parquet(source.as_ref(), ParquetReadOptions::new()).await?;
        rows.write_parquet(&file, options, Some(parquet)).await?;
        std::fs::File::open(file.as_ref())?.sync_all()?;
        Ok(self.context.register_parquet(table.name, file, ParquetReadOptions::new()).await?)
    }

    pub async fn sql(&self, query: &str) -> Result<Vec<RecordBatch>> {
        self.rewritten(query, Ok).await
    }

    /// Runs a query as `rewrite` leaves its plan. As in VeilQL, all of it is on worker threads.
    pub async fn rewritten(
        &self,
        query: &str,
        rewrite: impl FnOnce(LogicalPlan) -> datafusion::common::Result<LogicalPlan> + Send + 'static,
    ) -> Result<Vec<RecordBatch>> {
        let (state, is_corrected, query) =
            (self.context.state(), self.is_corrected, query.to_owned());
        let run = tokio::spawn(async move {
            if is_corrected {
                return plaintext::run(rewrite(plaintext::plan(&query, &state).await?)?, &state)
                    .await;
            }
            let plan = rewrite(state.create_logical_plan(&query).await?)?;
            DataFrame::new(state, plan).collect().await
        });
        Ok(run.await.map_err(Error::other)??)
    }
}
