//! DataFusion's own Parquet scan, over the token files of splits.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::config::TableParquetOptions;
use datafusion::common::{Result, ScalarValue, Statistics, internal_datafusion_err};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{
    FileGroup, FileScanConfigBuilder, ParquetFileReaderFactory, ParquetSource,
};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{binary, col};
use datafusion::physical_expr::projection::ProjectionExpr;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::physical_plan::projection::ProjectionExec;
use object_store::memory::InMemory;
use parquet::arrow::RowNumber;
use parquet::arrow::async_reader::AsyncFileReader;
use veilql_dialect::Plan;
use veilql_protocol::host::RowReference;

use crate::split_file::{SplitFile, SplitReader};

/// A split, as a scan needs it.
pub struct ScanSplit {
    pub file: Arc<dyn SplitFile>,
    /// Of the columns that are in the file.
    pub statistics: Statistics,
    pub partition_values: Vec<ScalarValue>,
}

const FIRST_ROW: &str = "first_row";
const ROW_NUMBER: &str = "row_number";

/// The schema of a scan that also gives each row's [`RowReference`], and the expression for that.
/// Its splits take [`first_row`] as their partition values.
pub fn with_references(stored: SchemaRef) -> Result<(TableSchema, Arc<dyn PhysicalExpr>)> {
    let integer = |name| Field::new(name, DataType::Int64, false);
    let schema = TableSchema::builder(stored)
        .with_table_partition_cols(vec![integer(FIRST_ROW)])
        .with_virtual_columns(vec![integer(ROW_NUMBER).with_extension_type(RowNumber)])
        .build();
    let all = schema.table_schema();
    let reference = binary(col(FIRST_ROW, all)?, Operator::Plus, col(ROW_NUMBER, all)?, all)?;
    Ok((schema, reference))
}

pub fn first_row(split: u32) -> Vec<ScalarValue> {
    vec![RowReference { split, row: 0 }.pack().into()]
}

/// Scans `splits` and computes `projection`, whose columns index `schema`.
pub fn scan(
    state: &dyn Session,
    schema: TableSchema,
    splits: Vec<ScanSplit>,
    projection: Vec<ProjectionExpr>,
) -> Result<Plan> {
    let mut statistics = Statistics::try_merge_iter(
        splits.iter().map(|split| &split.statistics),
        schema.file_schema(),
    )?;
    statistics
        .column_statistics
        .resize_with(schema.table_schema().fields().len(), Default::default);

    let mut readers = Vec::new();
    let files = splits.into_iter().enumerate().map(|(index, split)| {
        let file = PartitionedFile::new(index.to_string(), split.file.footer().end);
        readers.push(split.file);
        file.with_partition_values(split.partition_values).with_statistics(split.statistics.into())
    });
    let mut groups =
        FileGroup::new(files.collect()).split_files(state.config().target_partitions());
    if groups.is_empty() {
        groups.push(FileGroup::default());
    }

    // DataFusion insists on a store, though the reader factory does all the reading.
    let url = ObjectStoreUrl::parse("splits://tokens")?;
    state.runtime_env().register_object_store(url.as_ref(), Arc::new(InMemory::new()));
    let mut global = state.config_options().execution.parquet.clone();
    // Splits have none, and looking for them would drop the reader with what it has fetched.
    global.bloom_filter_on_read = false;
    let options = TableParquetOptions { global, ..Default::default() };
    let source = ParquetSource::new(schema)
        .with_table_parquet_options(options)
        .with_parquet_file_reader_factory(Arc::new(Readers(readers)));
    let config = FileScanConfigBuilder::new(url, Arc::new(source))
        .with_file_groups(groups)
        .with_statistics(statistics);
    let scan: Plan = DataSourceExec::from_data_source(config.build());
    let projection = ProjectionExec::try_new(projection, scan.clone())?;
    Ok(scan.try_swapping_with_projection(&projection)?.unwrap_or_else(|| Arc::new(projection)))
}

#[derive(Debug)]
struct Readers(Vec<Arc<dyn SplitFile>>);

impl ParquetFileReaderFactory for Readers {
    fn create_reader(
        &self,
        _: usize,
        file: PartitionedFile,
        _: Option<usize>,
        _: &ExecutionPlanMetricsSet,
    ) -> Result<Box<dyn AsyncFileReader + Send>> {
        let split =
            file.path().as_ref().parse().ok().and_then(|position: usize| self.0.get(position));
        let split = split.ok_or_else(|| internal_datafusion_err!("no such split"))?;
        Ok(Box::new(SplitReader::new(split.clone())))
    }
}
