//! MIN and MAX of intervals, lists and structs.
//!
//! DataFusion compares intervals field by field, so 48 hours is less than a day, and passes over a
//! NULL inside a struct. Here an interval goes by its length, and such a NULL is the greatest value.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, make_comparator};
use arrow::compute::{SortOptions, cast};
use arrow::datatypes::{DataType, Decimal128Type, IntervalMonthDayNanoType, IntervalUnit};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Signature, Volatility,
};

use super::clauses::{Keeps, WithClauses};
use super::intervals;

/// What to call on such values in place of the function of this name, if it is MIN or MAX.
pub fn compound_extreme(name: &str) -> Option<Arc<AggregateUDF>> {
    let (name, loses) = match name {
        "min" => ("compound_min", Ordering::Greater),
        "max" => ("compound_max", Ordering::Less),
        _ => return None,
    };
    let signature = Signature::any(1, Volatility::Immutable);
    Some(WithClauses::of(
        AggregateUDF::from(CompoundExtreme { name, loses, signature }),
        Keeps::Summary,
    ))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct CompoundExtreme {
    name: &'static str,
    loses: Ordering,
    signature: Signature,
}

impl AggregateUDFImpl for CompoundExtreme {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments[0].clone())
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Best { value: arguments.return_type().try_into()?, loses: self.loses }))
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
