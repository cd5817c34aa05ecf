//! `BoundedWindowAggExec` joins each batch to what is left of the last. Arrow then keeps the buffers of
//! both batches' string views, so by the end the window holds every text that it has seen.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::buffer::Buffer;
use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan, Projection, Window, cast};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::windows::BoundedWindowAggExec;
use datafusion::physical_plan::{ExecutionPlan, replace_children_if_necessary};
use futures::StreamExt;
use veilql_dialect::{Plan, operator, shown_as};

/// Counts those texts as memory, so that a query with too many is run again [`without_views`].
pub(crate) fn counting_texts(plan: Plan) -> Result<Plan> {
    let count = |node: Plan| {
        let Some(input) = node.downcast_ref::<BoundedWindowAggExec>().map(|it| it.input().clone())
        else {
            return Ok(Transformed::no(node));
        };
        if !input.schema().fields().iter().any(|field| copied(field.data_type()).is_some()) {
            return Ok(Transformed::no(node));
        }
        replace_children_if_necessary(node, vec![Arc::new(CountTextsExec { input })])
            .map(Transformed::yes)
    };
    plan.transform_up(count).data()
}

/// Gives each window its texts in a type that is copied when it is joined. Its calls see the old types.
pub(crate) fn without_views(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewrite = |node| {
        let LogicalPlan::Window(Window { input, window_expr, schema }) = node else {
            return Ok(Transformed::no(node));
        };
        let before = input.schema().clone();
        let as_it_was = |expr: Expr| {
            let field = expr
                .try_as_col()
                .and_then(|it| Some(before.qualified_field_from_column(it).ok()?.1));
            Ok(match field.map(|it| it.data_type()).filter(|it| copied(it).is_some()) {
                Some(view) => Transformed::yes(cast(expr, view.clone())),
                None => Transformed::no(expr),
            })
        };
        let calls = window_expr.into_iter().map(|call| call.transform_up(as_it_was).data());
        let calls = calls.collect::<Result<_>>()?;
        let below = retyped(input, &before, copied)?;
        let window = LogicalPlan::Window(Window::try_new(calls, below.into())?);
        retyped(window.into(), &schema, |it| copied(it).map(|_| it.clone())).map(Transformed::yes)
    };
    plan.transform_up_with_subqueries(rewrite).data()
}

/// The input's columns under the names in `schema`, each cast to what `change` makes of its type there.
fn retyped(
    input: Arc<LogicalPlan>,
    schema: &DFSchema,
    change: impl Fn(&DataType) -> Option<DataType>,
) -> Result<LogicalPlan> {
    let columns =
        input.schema().columns().into_iter().zip(schema.iter()).map(|(column, (table, field))| {
            let value = change(field.data_type()).into_iter().fold(Expr::from(column), cast);
            value.alias_qualified(table.cloned(), field.name())
        });
    Projection::try_new(columns.collect(), input).map(LogicalPlan::Projection)
}

fn copied(view: &DataType) -> Option<DataType> {
    match view {
        DataType::Utf8View => Some(DataType::LargeUtf8),
        DataType::BinaryView => Some(DataType::LargeBinary),
        _ => None,
    }
}

#[derive(Debug)]
struct CountTextsExec {
    input: Plan,
}

impl ExecutionPlan for CountTextsExec {
    operator!(|self| self.input.properties(), vec![&self.input]);

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self { input: children.swap_remove(0) }))
    }

    fn execute(&self, part: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (memory, mut seen) = (
            MemoryConsumer::new("A window's texts").register(context.memory_pool()),
            HashSet::new(),
        );
        let counted = self.input.execute(part, context)?.map(move |batch| {
            let batch = batch?;
            let new = batch
                .columns()
                .iter()
                .flat_map(texts)
                .filter(|it| seen.insert(it.data_ptr().addr()));
            memory.try_grow(new.map(Buffer::capacity).sum())?;
            Ok(batch)
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), counted)))
    }
}

fn texts(column: &ArrayRef) -> &[Buffer] {
    let strings = column.as_string_view_opt().map(|it| it.data_buffers());
    strings.or_else(|| Some(column.as_binary_view_opt()?.data_buffers())).unwrap_or_default()
}

shown_as!(CountTextsExec, |self| "CountTextsExec");
