//! Rules out runs of rows by their bounds.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use arrow::array::{ArrayRef, BooleanArray, UInt64Array};
use arrow::datatypes::SchemaRef;
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, Result, ScalarValue};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, lit};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExpr, conjunction_opt};
use datafusion::physical_expr_common::physical_expr::{
    snapshot_generation, snapshot_physical_expr,
};
use datafusion::physical_optimizer::pruning::{PruningPredicate, PruningPredicateBuilder};
use veilql_protocol::lock;

use crate::bounds::Bounds;
use crate::key_filter::KeyFilter;

type Test = Arc<dyn PhysicalExpr>;

/// What a row must pass, somewhere above the scan.
#[derive(Clone, Debug, Default)]
pub(super) struct Filters {
    /// A top-k's grows stricter as it runs.
    pub tests: Vec<Test>,
    /// Each with the position of its field.
    pub keys: Vec<(usize, Arc<KeyFilter>)>,
}

#[derive(Debug)]
pub(super) struct Pruning {
    schema: SchemaRef,
    test: Option<Test>,
    pub keys: Vec<(usize, Arc<KeyFilter>)>,
    /// The fields whose bounds can rule rows out.
    pub fields: Vec<usize>,
    prepared: Mutex<Vec<Prepared>>,
}

/// The test as it stood in one generation, for those fields that have bounds.
#[derive(Debug)]
struct Prepared {
    generation: u64,
    fields: Vec<usize>,
    predicate: Option<Arc<PruningPredicate>>,
}

impl Pruning {
    pub fn new(schema: SchemaRef, Filters { tests, keys }: Filters) -> Self {
        let tested = tests.iter().flat_map(collect_columns).map(|column| column.index());
        let mut fields = Vec::from_iter(tested.chain(keys.iter().map(|(field, _)| *field)));
        fields.sort_unstable();
        fields.dedup();
        Self { schema, test: conjunction_opt(tests), keys, fields, prepared: Mutex::default() }
    }

    /// Whether each of so many runs may have a row that passes. Nothing about a field that is not
    /// among `bounds` bears on that, nor does a test that reads no column. A top-k's can become plain
    /// `false`, and the host would see where SEALED values made the reads stop.
    pub fn wanted(&self, bounds: &[(usize, &Bounds)], runs: usize) -> Vec<bool> {
        let predicate = self.predicate(bounds.iter().map(|(field, _)| *field).collect());
        let statistics = RunStatistics { schema: &self.schema, bounds, runs };
        let pruned = predicate.and_then(|it| it.prune(&statistics).ok());
        let mut wanted = pruned.unwrap_or_else(|| vec![true; runs]);
        for (field, filter) in &self.keys {
            if let Some((_, bounds)) = bounds.iter().find(|it| it.0 == *field) {
                filter.rule_out(bounds, &mut wanted);
            }
        }
        wanted
    }

    fn predicate(&self, fields: Vec<usize>) -> Option<Arc<PruningPredicate>> {
        let test = self.test.as_ref().filter(|_| !fields.is_empty())?;
        let (generation, mut prepared) = (snapshot_generation(test), lock(&self.prepared));
        prepared.retain(|it| it.generation == generation);
        if let Some(known) = prepared.iter().find(|it| it.fields == fields) {
            return known.predicate.clone();
        }
        let test = snapshot_physical_expr(test.clone()).and_then(|test| weakened(test, &fields));
        let builder = PruningPredicateBuilder::new().with_file_schema(self.schema.clone());
        let predicate = test.ok().and_then(|test| builder.build(test));
        prepared.push(Prepared { generation, fields, predicate: predicate.clone() });
        predicate
    }
}

/// With `true` for each part of its ANDs and ORs that is not a test of `fields` alone.
fn weakened(test: Test, fields: &[usize]) -> Result<Test> {
    if let Some(Operator::And | Operator::Or) = test.downcast_ref().map(BinaryExpr::op) {
        return test.map_children(|part| weakened(part, fields).map(Transformed::yes)).data();
    }
    let read = collect_columns(&test);
    let is_kept = !read.is_empty() && read.iter().all(|column| fields.contains(&column.index()));
    Ok(if is_kept { test } else { lit(true) })
}

struct RunStatistics<'a> {
    schema: &'a SchemaRef,
    bounds: &'a [(usize, &'a Bounds)],
    runs: usize,
}

impl RunStatistics<'_> {
    fn of(&self, column: &Column) -> Option<&Bounds> {
        let is_it = |field: usize| *self.schema.field(field).name() == column.name;
        self.bounds.iter().find(|(field, _)| is_it(*field)).map(|(_, bounds)| *bounds)
    }
}

impl PruningStatistics for RunStatistics<'_> {
    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        Some(self.of(column)?.least.clone())
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        Some(self.of(column)?.greatest.clone())
    }

    fn num_containers(&self) -> usize {
        self.runs
    }

    fn null_counts(&self, column: &Column) -> Option<ArrayRef> {
        Some(Arc::new(self.of(column)?.nulls.clone()))
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        Some(Arc::new(UInt64Array::from_value(Bounds::ROWS, self.runs)))
    }

    fn contained(&self, _: &Column, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}
