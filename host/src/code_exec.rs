//! The operator that turns tokens into small integers, on which DataFusion is faster.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Field, Int32Type, Schema};
use datafusion::common::config::ConfigOptions;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::{TreeNodeIterator, TreeNodeRecursion};
use datafusion::common::{ColumnStatistics, Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};

use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::filter_pushdown::{
    ChildFilterDescription, ChildPushdownResult, FilterDescription, FilterPushdownPhase,
    FilterPushdownPropagation,
};
use datafusion::physical_plan::statistics::{ChildStats, StatisticsArgs};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties,
};
use futures::StreamExt;
use veilql_dialect::{Plan, operator};

use crate::code_book::{CODE_TYPE, CodeBook, NewTokens, codes_of_rows};
use crate::token_file::SplitFilter;

/// Codes each column that has a book, and passes the others on. Above a filter, it also carries
/// the guess at how many rows are left.
///
/// - **Input.** Tokens as byte views, or as a Parquet dictionary, whose entries are looked up once.
/// - **Filters.** Those from above on coded columns go to the [`SplitFilter`].
/// - **Leakage.** None: the host learns from codes only what it can from tokens.
#[derive(Clone, Debug)]
pub(crate) struct CodeExec {
    input: Plan,
    columns: Vec<CodedColumn>,
    split_filter: Arc<SplitFilter>,
    /// Overrides the input's own guess.
    rows: Option<usize>,
    properties: Arc<PlanProperties>,
}

#[derive(Clone, Debug)]
pub(crate) struct CodedColumn {
    pub book: Option<CodeBook>,
    /// How many different values it has in its whole table.
    pub distinct: Precision<usize>,
}

/// A token that cannot matter is coded as NULL.
pub(crate) fn coded_field(field: &Field) -> Field {
    field.clone().with_data_type(CODE_TYPE).with_nullable(true)
}

impl CodeExec {
    /// `columns` has an entry for each of the input's.
    pub fn new(
        input: Plan,
        columns: Vec<CodedColumn>,
        split_filter: Arc<SplitFilter>,
        rows: Option<usize>,
    ) -> Self {
        let (of_input, schema) = (input.properties(), input.schema());
        let fields =
            schema.fields().iter().zip(&columns).map(|(field, column)| match column.book {
                Some(_) => coded_field(field),
                None => Field::clone(field),
            });
        let properties = PlanProperties::new(
            EquivalenceProperties::new(Arc::new(Schema::new(fields.collect::<Vec<_>>()))),
            Partitioning::UnknownPartitioning(of_input.partitioning.partition_count()),
            of_input.emission_type,
            of_input.boundedness,
        );
        Self { input, columns, split_filter, rows, properties: Arc::new(properties) }
    }
}

impl ExecutionPlan for CodeExec {
    operator!(|self| &self.properties, vec![&self.input], with_expressions);

    /// Repartitioning would mix the dictionaries of different splits.
    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        // A join fills in its filter only if it finds that something uses it.
        self.split_filter.tests().into_iter().apply_until_stop(|test| visit(&test))
    }

    fn gather_filters_for_pushdown(
        &self,
        _: FilterPushdownPhase,
        filters: Vec<Arc<dyn PhysicalExpr>>,
        _: &ConfigOptions,
    ) -> Result<FilterDescription> {
        let uncoded = (0..self.columns.len()).filter(|&index| self.columns[index].book.is_none());
        let child = ChildFilterDescription::from_child_with_allowed_indices(
            &filters,
            uncoded.collect(),
            &self.input,
        )?;
        Ok(FilterDescription::new().with_child(child))
    }

    fn handle_child_pushdown_result(
        &self,
        _: FilterPushdownPhase,
        pushed: ChildPushdownResult,
        _: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Plan>> {
        for result in &pushed.parent_filters {
            self.split_filter
                .add(&result.filter, &self.schema(), |index| self.columns[index].book.clone())?;
        }
        Ok(FilterPushdownPropagation::if_all(pushed))
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self::new(
            children.swap_remove(0),
            self.columns.clone(),
            self.split_filter.clone(),
            self.rows,
        )))
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(partition)]
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        arguments: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let shares =
            arguments.partition().map_or(1, |_| self.properties.partitioning.partition_count());
        let column = |column: &CodedColumn| {
            ColumnStatistics::new_unknown().with_distinct_count(column.distinct)
        };
        Ok(Arc::new(Statistics {
            num_rows: self
                .rows
                .map_or(inputs[0].num_rows, |rows| Precision::Inexact(rows.div_ceil(shares))),
            total_byte_size: Precision::Absent,
            column_statistics: self.columns.iter().map(column).collect(),
        }))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        for book in self.columns.iter().filter_map(|column| column.book.as_ref()) {
            book.charge_to(context.memory_pool());
        }
        let schema = self.schema();
        let coder = |(column, field): (&CodedColumn, &Arc<Field>)| {
            Some(Coder {
                book: column.book.clone()?,
                name: field.name().clone(),
                filter: self.split_filter.clone(),
                new: NewTokens::Add,
                dictionary: None,
            })
        };
        let mut coders: Vec<_> = self.columns.iter().zip(schema.fields()).map(coder).collect();
        let coded = self.input.execute(partition, context)?.map(move |batch| {
            let batch = batch?;
            let columns = batch.columns().iter().zip(&mut coders).map(|(column, coder)| {
                coder.as_mut().map_or_else(|| Ok(column.clone()), |coder| coder.codes(column))
            });
            let columns = columns.collect::<Result<_>>()?;
            let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
            Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), coded)))
    }
}

impl DisplayAs for CodeExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let schema = self.schema();
        let coded =
            schema.fields().iter().zip(&self.columns).filter(|(_, column)| column.book.is_some());
        let names: Vec<_> = coded.map(|(field, _)| field.name().as_str()).collect();
        write!(f, "CodeExec: columns=[{}]", names.join(", "))?;
        self.rows.map_or(Ok(()), |rows| write!(f, ", estimated_rows={rows}"))
    }
}

/// Codes one column of one partition.
struct Coder {
    book: CodeBook,
    name: String,
    filter: Arc<SplitFilter>,
    new: NewTokens,
    /// The last dictionary seen, and the codes of its entries.
    dictionary: Option<(ArrayRef, ArrayRef)>,
}

impl Coder {
    fn codes(&mut self, tokens: &ArrayRef) -> Result<ArrayRef> {
        let Some(tokens) = tokens.as_dictionary_opt::<Int32Type>() else {
            return self.look_up(tokens);
        };
        let entries = tokens.values();
        let known =
            self.dictionary.take().filter(|(last, _)| last.to_data().ptr_eq(&entries.to_data()));
        let codes = match known {
            Some((_, codes)) => codes,
            None => self.look_up(entries)?,
        };
        let (_, codes) = self.dictionary.insert((entries.clone(), codes));
        Ok(Arc::new(codes_of_rows(codes.as_primitive(), tokens.keys())))
    }

    fn look_up(&mut self, tokens: &ArrayRef) -> Result<ArrayRef> {
        if self.new == NewTokens::Add {
            self.new = self.filter.new_tokens(&self.name)?;
        }
        self.book.codes(tokens, self.new)
    }
}
