//! `arg_min` and `arg_max`: one argument's value in the row where the other is least or greatest.

use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, make_comparator};
use arrow::buffer::NullBuffer;
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::format_state_name;
use datafusion::logical_expr::{Accumulator, AggregateUDFImpl, Signature, Volatility};

use super::sort_key;

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct ArgExtreme {
    pub is_max: bool,
}

impl AggregateUDFImpl for ArgExtreme {
    fn name(&self) -> &str {
        if self.is_max { "arg_max" } else { "arg_min" }
    }

    fn signature(&self) -> &Signature {
        static OWN: LazyLock<Signature> =
            LazyLock::new(|| Signature::user_defined(Volatility::Immutable));
        &OWN
    }

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        match arguments {
            [_, key] if !key.is_nested() => Ok(arguments.to_vec()),
            _ => super::does_not_take(self.name(), arguments),
        }
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments[0].clone())
    }

    fn state_fields(&self, call: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let parts = ["value", "key"].into_iter().zip(call.input_fields);
        let part = |(part, of): (_, &FieldRef)| {
            Field::new(format_state_name(call.name, part), of.data_type().clone(), true)
        };
        Ok(parts.map(part).map(Arc::new).collect())
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let nulls = call.expr_fields.iter().map(|it| ScalarValue::try_from(it.data_type()));
        let order = SortOptions { descending: self.is_max, nulls_first: false };
        Ok(Box::new(Best { order, row: nulls.collect::<Result<_>>()? }))
    }
}

/// As in DuckDB, a row with a NULL in either argument is passed over.
#[derive(Debug)]
struct Best {
    order: SortOptions,
    row: Vec<ScalarValue>,
}

impl Accumulator for Best {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        let [values, keys] = [0, 1].map(|it| columns[it].logical_nulls());
        let (nulls, keys) =
            (NullBuffer::union(values.as_ref(), keys.as_ref()), sort_key(&columns[1])?);
        let rows = (0..keys.len()).filter(|&row| nulls.as_ref().is_none_or(|it| it.is_valid(row)));
        let compare = make_comparator(&keys, &keys, self.order)?;
        let Some(best) = rows.min_by(|&a, &b| compare(a, b)) else { return Ok(()) };
        let held = sort_key(&self.row[1].to_array()?)?;
        if make_comparator(&keys, &held, self.order)?(best, 0).is_lt() {
            for (held, column) in self.row.iter_mut().zip(columns) {
                *held = ScalarValue::try_from_array(column, best)?.compacted();
            }
        }
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(self.row.clone())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.update_batch(states)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(self.row[0].clone())
    }

    fn size(&self) -> usize {
        size_of_val(self) + ScalarValue::size_of_vec(&self.row)
    }
}
