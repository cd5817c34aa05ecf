//! MIN and MAX, for the calls that DataFusion's get wrong. These follow ORDER BY.
//!
//! - In groups, DataFusion's start from the greatest finite float, so a group of infinities gives
//!   that number, and what they make of a NaN depends on the order of the rows.
//! - They compare intervals field by field, so 48 hours is less than a day, and pass over a NULL
//!   inside a struct.
//! - A running MIN or MAX claims to be sorted with its NULLs last, though they come first.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, ArrowNativeTypeOp, ArrowPrimitiveType, AsArray, make_comparator,
};
use arrow::compute::{SortOptions, cast};
use arrow::datatypes::{
    DataType, Decimal128Type, Float16Type, Float32Type, Float64Type, IntervalMonthDayNanoType,
    IntervalUnit,
};
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, GroupsAccumulator, Signature,
};
use datafusion_functions_aggregate_common::aggregate::groups_accumulator::prim_op::PrimitiveGroupsAccumulator;

use super::clauses::{Keeps, WithClauses};
use super::intervals;

/// What to call in place of the function of this name, if it is MIN or MAX.
pub fn extreme(name: &str) -> Option<Arc<AggregateUDF>> {
    let extreme = match name {
        "min" => Extreme { name: "least_value", stock: min_udaf(), wins: Ordering::Less },
        "max" => Extreme { name: "greatest_value", stock: max_udaf(), wins: Ordering::Greater },
        _ => return None,
    };
    Some(WithClauses::of(AggregateUDF::from(extreme), Keeps::Retractable))
}

pub fn is_compound(values: &DataType) -> bool {
    values.is_nested() || matches!(values, DataType::Interval(_))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Extreme {
    name: &'static str,
    stock: Arc<AggregateUDF>,
    wins: Ordering,
}

impl Extreme {
    fn groups<T: ArrowPrimitiveType + Send>(&self) -> Box<dyn GroupsAccumulator> {
        let wins = self.wins;
        let keep = move |best: &mut T::Native, new: T::Native| {
            if new.compare(*best) == wins {
                *best = new;
            }
        };
        let worst = match wins {
            Ordering::Less => T::Native::MAX_TOTAL_ORDER,
            _ => T::Native::MIN_TOTAL_ORDER,
        };
        Box::new(
            PrimitiveGroupsAccumulator::<T, _>::new(&T::DATA_TYPE, keep).with_starting_value(worst),
        )
    }
}

impl AggregateUDFImpl for Extreme {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        self.stock.signature()
    }

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        self.stock.coerce_types(arguments)
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.stock.return_type(arguments)
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        if !is_compound(arguments.return_type()) {
            return self.stock.accumulator(arguments);
        }
        Ok(Box::new(Best {
            value: arguments.return_type().try_into()?,
            loses: self.wins.reverse(),
        }))
    }

    fn create_sliding_accumulator(
        &self,
        arguments: AccumulatorArgs,
    ) -> Result<Box<dyn Accumulator>> {
        match is_compound(arguments.return_type()) {
            true => self.accumulator(arguments),
            false => self.stock.create_sliding_accumulator(arguments),
        }
    }

    fn groups_accumulator_supported(&self, arguments: AccumulatorArgs) -> bool {
        arguments.return_type().is_floating()
    }

    fn create_groups_accumulator(
        &self,
        arguments: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(match arguments.return_type() {
            DataType::Float16 => self.groups::<Float16Type>(),
            DataType::Float32 => self.groups::<Float32Type>(),
            DataType::Float64 => self.groups::<Float64Type>(),
            other => return internal_err!("{} of {other}", self.name),
        })
    }
}

/// Of equal values it keeps the last, as PostgreSQL does.
#[derive(Debug)]
struct Best {
    value: ScalarValue,
    loses: Ordering,
}

impl Accumulator for Best {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let order = SortOptions::default().nulls_last();
        let keys = sort_keys(&values[0])?;
        let compare = make_comparator(&keys, &keys, order)?;
        let rows = (0..keys.len()).filter(|&row| keys.is_valid(row));
        let best =
            rows.reduce(|best, row| if compare(row, best) == self.loses { best } else { row });
        let Some(best) = best else { return Ok(()) };
        let held = sort_keys(&self.value.to_array()?)?;
        if self.value.is_null() || make_comparator(&keys, &held, order)?(best, 0) != self.loses {
            self.value = ScalarValue::try_from_array(&values[0], best)?.compacted();
        }
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.update_batch(states)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.value.clone()])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(self.value.clone())
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.value.size()
    }
}

fn sort_keys(values: &ArrayRef) -> Result<ArrayRef> {
    let DataType::Interval(_) = values.data_type() else { return Ok(values.clone()) };
    let values = cast(values, &DataType::Interval(IntervalUnit::MonthDayNano))?;
    let values = values.as_primitive::<IntervalMonthDayNanoType>();
    Ok(Arc::new(values.unary::<_, Decimal128Type>(intervals::length)))
}
