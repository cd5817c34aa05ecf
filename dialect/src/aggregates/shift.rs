//! `lag` and `lead`, with any offset and default.
//!
//! DataFusion's take only constants, read a NULL offset as 0, and cut a default to fit the value's
//! type. They need few rows at a time, so they are kept for the calls that they answer rightly.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, new_null_array};
use arrow::compute::interleave;
use arrow::datatypes::{DataType, FieldRef, Int64Type};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::function::{PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion::logical_expr::{
    LimitEffect, PartitionEvaluator, Signature, TypeSignature, WindowUDF, WindowUDFImpl,
};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Literal;

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Shift {
    stock: Arc<WindowUDF>,
    signature: Signature,
}

impl Shift {
    pub(super) fn new(stock: Arc<WindowUDF>) -> Self {
        let type_signature = TypeSignature::UserDefined;
        Self { signature: Signature { type_signature, ..stock.signature().clone() }, stock }
    }
}

fn suits_stock(arguments: &[Arc<dyn PhysicalExpr>]) -> bool {
    let constant = |at: usize| arguments.get(at).map(|it| it.downcast_ref::<Literal>());
    let is_ordinary = |offset: &Literal| matches!(offset.value(), ScalarValue::Int64(Some(rows)) if ![0, i64::MIN].contains(rows));
    constant(1).is_none_or(|offset| offset.is_some_and(is_ordinary))
        && constant(2).is_none_or(|default| default.is_some())
}

impl WindowUDFImpl for Shift {
    fn name(&self) -> &str {
        self.stock.name()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        let is_whole = |offset: &DataType| offset.is_integer() || offset.is_null();
        Ok(match arguments {
            [value] => vec![value.clone()],
            [value, offset] if is_whole(offset) => vec![value.clone(), DataType::Int64],
            [value, offset, default] if is_whole(offset) => {
                let result = if value.is_null() { default } else { value };
                vec![result.clone(), DataType::Int64, result.clone()]
            }
            _ => return plan_err!("{} takes a value, a whole offset and a default", self.name()),
        })
    }

    fn field(&self, arguments: WindowUDFFieldArgs) -> Result<FieldRef> {
        self.stock.field(arguments)
    }

    fn partition_evaluator(
        &self,
        arguments: PartitionEvaluatorArgs,
    ) -> Result<Box<dyn PartitionEvaluator>> {
        if suits_stock(arguments.input_exprs()) {
            return self.stock.partition_evaluator_factory(arguments);
        }
        let direction = if self.name() == "lag" { -1 } else { 1 };
        Ok(Box::new(RowByRow { direction, ignores_nulls: arguments.ignore_nulls() }))
    }

    fn limit_effect(&self, arguments: &[Arc<dyn PhysicalExpr>]) -> LimitEffect {
        match suits_stock(arguments) {
            true => self.stock.inner().limit_effect(arguments),
            false => LimitEffect::Unknown,
        }
    }
}

/// Reads the offset and the default from each row of a whole partition.
#[derive(Debug)]
struct RowByRow {
    direction: i128,
    ignores_nulls: bool,
}

impl PartitionEvaluator for RowByRow {
    fn evaluate_all(&mut self, arguments: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        const VALUE: usize = 0;
        const DEFAULT: usize = 1;
        const NULL: usize = 2;
        let (values, offsets) = (&arguments[0], arguments[1].as_primitive::<Int64Type>());
        let nulls = new_null_array(values.data_type(), rows);
        let skipped = values.logical_nulls().filter(|_| self.ignores_nulls);
        let counted: Vec<_> =
            (0..rows).filter(|&row| skipped.as_ref().is_none_or(|it| it.is_valid(row))).collect();

        let source = |(row, offset): (usize, Option<i64>)| {
            let place = match offset.map(|offset| i128::from(offset) * self.direction) {
                None => return (NULL, row),
                Some(0) => return (VALUE, row),
                Some(back @ ..0) => counted.partition_point(|&it| it < row) as i128 + back,
                Some(ahead) => counted.partition_point(|&it| it <= row) as i128 + ahead - 1,
            };
            let found = usize::try_from(place).ok().and_then(|place| counted.get(place));
            found.map_or((DEFAULT, row), |&found| (VALUE, found))
        };
        let sources: Vec<_> = offsets.iter().enumerate().map(source).collect();
        let defaults = arguments.get(2).unwrap_or(&nulls);
        Ok(interleave(&[values.as_ref(), defaults.as_ref(), nulls.as_ref()], &sources)?)
    }
}
