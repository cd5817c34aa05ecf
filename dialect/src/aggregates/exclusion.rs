//! An aggregate over a window's frame with EXCLUDE, which DataFusion's frames lack.
//!
//! The call is planned with a constant among its partition keys that says what to exclude. Once its
//! types are settled, it becomes a call of [`Excluding`], which is told the aggregate's name.

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::{filter, partition};
use arrow::datatypes::{Field, FieldRef, Schema};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue, internal_datafusion_err, not_impl_err};
use datafusion::execution::SessionStateDefaults;
use datafusion::logical_expr::expr::NullTreatment;
use datafusion::logical_expr::function::{PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, Expr, ExprSchemable, LogicalPlan, PartitionEvaluator, Signature,
    Volatility, WindowFunctionDefinition, WindowUDFImpl, lit,
};
use datafusion::physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};
use datafusion::physical_expr::expressions::{Literal, col};

use crate::operation::as_written;
use crate::walk::rewrite_expressions;

/// The constants that mark a call.
pub(crate) const EXCLUSIONS: [&str; 3] =
    ["#exclude current row", "#exclude group", "#exclude ties"];
/// The operands before the aggregate's own: a NULL of its type, its name, the mark, and its FILTER.
const OWN_OPERANDS: usize = 4;
/// A frame's whole blocks are merged from their states, and not read again for each row.
const BLOCK_ROWS: usize = 256;

pub(crate) fn apply(plan: LogicalPlan) -> Result<LogicalPlan> {
    rewrite_expressions(plan, |part| mark_of(part).is_some(), excluding)
}

fn mark_of(part: &Expr) -> Option<&str> {
    let Expr::WindowFunction(call) = part else { return None };
    as_written(call.params.partition_by.last()?)?
        .as_literal()?
        .try_as_str()?
        .filter(|it| EXCLUSIONS.contains(it))
}

fn excluding(mut part: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let Some(mark) = mark_of(&part).map(lit) else { return Ok(Transformed::no(part)) };
    let null = lit(ScalarValue::try_from(part.get_type(schema)?)?);
    let Expr::WindowFunction(call) = &mut part else { return Ok(Transformed::no(part)) };
    let name = call.fun.name().to_owned();
    call.params.partition_by.pop();
    // The others, such as ranks, have no frame.
    if aggregate(&name).is_some() {
        let params = &mut call.params;
        if params.distinct {
            return not_impl_err!("DISTINCT with EXCLUDE is not supported");
        }
        let mut kept = params.filter.take().map_or(lit(true), |it| *it);
        if params.null_treatment.take() == Some(NullTreatment::IgnoreNulls) {
            kept = params
                .args
                .iter()
                .take(1)
                .fold(kept, |kept, it| kept.and(it.clone().is_not_null()));
        }
        params.args.splice(..0, [null, lit(name), mark, kept]);
        call.fun = WindowFunctionDefinition::WindowUDF(Arc::new(Excluding.into()));
    }
    Ok(Transformed::yes(part))
}

fn aggregate(name: &str) -> Option<Arc<AggregateUDF>> {
    static ALL: LazyLock<Vec<Arc<AggregateUDF>>> = LazyLock::new(|| {
        [super::all(), SessionStateDefaults::default_aggregate_functions()].concat()
    });
    ALL.iter().find(|it| it.name() == name).cloned()
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Excluding;

impl WindowUDFImpl for Excluding {
    fn name(&self) -> &str {
        "#excluding"
    }

    fn signature(&self) -> &Signature {
        static ANY: LazyLock<Signature> =
            LazyLock::new(|| Signature::variadic_any(Volatility::Immutable));
        &ANY
    }

    fn field(&self, call: WindowUDFFieldArgs) -> Result<FieldRef> {
        Ok(Field::new(call.name(), call.input_fields()[0].data_type().clone(), true).into())
    }

    fn partition_evaluator(
        &self,
        call: PartitionEvaluatorArgs,
    ) -> Result<Box<dyn PartitionEvaluator>> {
        let operands = call.input_exprs();
        let text = |position: usize| {
            operands.get(position)?.downcast_ref::<Literal>()?.value().try_as_str()?
        };
        let (function, mark) = (text(1).and_then(aggregate).zip(text(2)))
            .ok_or_else(|| internal_datafusion_err!("a frame's exclusion names no aggregate"))?;
        let fields = call.input_fields().iter().enumerate();
        let fields = fields.map(|(position, it)| Field::clone(it).with_name(position.to_string()));
        let schema = Arc::new(Schema::new(Vec::from_iter(fields)));
        let arguments =
            (OWN_OPERANDS..operands.len()).map(|it| match operands[it].is::<Literal>() {
                true => Ok(operands[it].clone()),
                false => col(&it.to_string(), &schema),
            });
        let aggregate = AggregateExprBuilder::new(function, arguments.collect::<Result<_>>()?);
        Ok(Box::new(Frames {
            aggregate: aggregate.schema(schema).alias("frame").build()?,
            operands: operands.len(),
            mark: mark.to_owned(),
            row: 0,
            peers: Vec::new(),
            blocks: Vec::new(),
        }))
    }
}

/// Is asked for each row of one partition in turn.
#[derive(Debug)]
struct Frames {
    aggregate: AggregateFunctionExpr,
    /// The sort keys come after these.
    operands: usize,
    mark: String,
    row: usize,
    peers: Vec<Range<usize>>,
    /// Each part of the state, with a value for each block.
    blocks: Vec<ArrayRef>,
}

impl Frames {
    fn start(&mut self, values: &[ArrayRef]) -> Result<()> {
        let rows = values[0].len();
        self.peers = match &values[self.operands..] {
            [] => std::iter::once(0..rows).collect(),
            keys => partition(keys)?.ranges(),
        };
        let mut states = Vec::new();
        for block in 0..rows / BLOCK_ROWS {
            let mut accumulator = self.aggregate.create_accumulator()?;
            self.add_rows(&mut *accumulator, values, block * BLOCK_ROWS..(block + 1) * BLOCK_ROWS)?;
            states.push(accumulator.state()?);
        }
        let part =
            |part: usize| ScalarValue::iter_to_array(states.iter().map(|it| it[part].clone()));
        self.blocks = (0..states.first().map_or(0, Vec::len)).map(part).collect::<Result<_>>()?;
        Ok(())
    }

    fn add_rows(
        &self,
        to: &mut dyn Accumulator,
        values: &[ArrayRef],
        rows: Range<usize>,
    ) -> Result<()> {
        let kept = values[OWN_OPERANDS - 1].as_boolean().slice(rows.start, rows.len());
        if kept.true_count() == 0 {
            return Ok(());
        }
        let arguments = values[OWN_OPERANDS..self.operands].iter();
        let arguments = arguments.map(|it| filter(&it.slice(rows.start, rows.len()), &kept));
        to.update_batch(&arguments.collect::<Result<Vec<_>, _>>()?)
    }

    fn add(&self, to: &mut dyn Accumulator, values: &[ArrayRef], rows: Range<usize>) -> Result<()> {
        let blocks = rows.start.div_ceil(BLOCK_ROWS)..rows.end / BLOCK_ROWS;
        if blocks.is_empty() {
            return self.add_rows(to, values, rows);
        }
        self.add_rows(to, values, rows.start..blocks.start * BLOCK_ROWS)?;
        to.merge_batch(&Vec::from_iter(
            self.blocks.iter().map(|it| it.slice(blocks.start, blocks.len())),
        ))?;
        self.add_rows(to, values, blocks.end * BLOCK_ROWS..rows.end)
    }
}

impl PartitionEvaluator for Frames {
    fn uses_window_frame(&self) -> bool {
        true
    }

    fn evaluate(&mut self, values: &[ArrayRef], frame: &Range<usize>) -> Result<ScalarValue> {
        if self.row == 0 {
            self.start(values)?;
        }
        let own = self.row..self.row + 1;
        let peers = self.peers[self.peers.partition_point(|it| it.end <= self.row)].clone();
        self.row += 1;
        let parts = match EXCLUSIONS.iter().position(|it| *it == self.mark) {
            Some(0) => vec![0..own.start, own.end..usize::MAX],
            Some(1) => vec![0..peers.start, peers.end..usize::MAX],
            _ => vec![0..peers.start, own, peers.end..usize::MAX],
        };
        let mut accumulator = self.aggregate.create_accumulator()?;
        let parts = parts.into_iter().map(|it| it.start.max(frame.start)..it.end.min(frame.end));
        for rows in parts.filter(|rows| !rows.is_empty()) {
            self.add(&mut *accumulator, values, rows)?;
        }
        accumulator.evaluate()
    }
}
