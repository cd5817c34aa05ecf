//! DataFusion's own Parquet scan, over splits.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::config::TableParquetOptions;
use datafusion::common::{Result, ScalarValue, Statistics, internal_datafusion_err};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::ParquetRowSelection;
use datafusion::datasource::physical_plan::{
    FileGroup, FileScanConfig, FileScanConfigBuilder, ParquetFileReaderFactory, ParquetSource,
};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{binary, col};
use datafusion::physical_expr::projection::ProjectionExpr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::physical_plan::projection::ProjectionExec;
use object_store::memory::InMemory;
use parquet::arrow::RowNumber;
use parquet::arrow::arrow_reader::RowSelection;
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
    /// The only rows to read. With none, the split counts only in the estimates.
    pub rows: Option<RowSelection>,
}

/// A scan of a few rows from each split mostly waits for the host, so it has more partitions.
const READS_PER_THREAD: usize = 4;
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
///
/// `label` comes back from [`label_of`] on the finished plan.
pub fn scan(
    state: &dyn Session,
    label: u32,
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

    let threads = state.config().target_partitions();
    let only_waits = threads > 1 && splits.iter().all(|split| split.rows.is_some());
    let partitions = if only_waits { threads * READS_PER_THREAD } else { threads };
    let mut readers = Vec::new();
    let files = splits.into_iter().enumerate().filter_map(|(index, split)| {
        let file = PartitionedFile::new(index.to_string(), split.file.footer().end)
            .with_partition_values(split.partition_values)
            .with_statistics(Arc::new(split.statistics));
        readers.push(split.file);
        let is_wanted = split.rows.as_ref().is_none_or(RowSelection::selects_any);
        is_wanted.then(|| with_rows(file, split.rows))
    });
    let mut groups = FileGroup::new(files.collect()).split_files(partitions);
    if groups.is_empty() {
        groups.push(FileGroup::default());
    }

    // DataFusion insists on a store, though the reader factory does all the reading.
    let url = ObjectStoreUrl::parse(format!("{SCHEME}{label}"))?;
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

const SCHEME: &str = "splits://s";

/// The label of a node that [`scan`] made.
pub fn label_of(plan: &dyn ExecutionPlan) -> Option<u32> {
    config_of(plan)?
        .object_store_url
        .as_str()
        .strip_prefix(SCHEME)?
        .trim_end_matches('/')
        .parse()
        .ok()
}

/// For each partition of a node that [`scan`] made, the positions of its splits.
pub fn splits_of(plan: &dyn ExecutionPlan) -> Vec<Vec<usize>> {
    let groups = config_of(plan).into_iter().flat_map(|config| &config.file_groups);
    groups.map(|group| group.iter().filter_map(position_of).collect()).collect()
}

/// A node that [`scan`] made, with the same partitions, reading just the `kept` splits and rows.
pub fn narrowed(
    plan: &dyn ExecutionPlan,
    kept: &HashMap<usize, Option<RowSelection>>,
) -> Result<Plan> {
    let config = config_of(plan).ok_or_else(|| internal_datafusion_err!("not a scan"))?;
    let file = |file: &PartitionedFile| {
        Some(with_rows(file.clone(), kept.get(&position_of(file)?)?.clone()))
    };
    let groups = config.file_groups.iter().map(|it| it.iter().filter_map(file).collect()).collect();
    let config = FileScanConfigBuilder::from(config.clone()).with_file_groups(groups);
    Ok(DataSourceExec::from_data_source(config.build()))
}

fn config_of(plan: &dyn ExecutionPlan) -> Option<&FileScanConfig> {
    Some(plan.downcast_ref::<DataSourceExec>()?.downcast_to_file_source::<ParquetSource>()?.0)
}

fn position_of(file: &PartitionedFile) -> Option<usize> {
    file.path().as_ref().parse().ok()
}

fn with_rows(file: PartitionedFile, rows: Option<RowSelection>) -> PartitionedFile {
    match rows {
        Some(rows) => file.with_extension(ParquetRowSelection::new(rows)),
        None => file,
    }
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
        let split = position_of(&file).and_then(|position| self.0.get(position));
        let split = split.ok_or_else(|| internal_datafusion_err!("no such split"))?;
        Ok(Box::new(SplitReader::new(split.clone())))
    }
}
