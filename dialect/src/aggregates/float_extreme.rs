//! MIN and MAX of floats in groups.
//!
//! DataFusion's start from the greatest finite number, so a group of infinities gives that number,
//! and what they make of a NaN depends on the order of the rows. These follow ORDER BY.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{ArrowNativeTypeOp, ArrowPrimitiveType};
use arrow::datatypes::{DataType, Float16Type, Float32Type, Float64Type};
use datafusion::common::{Result, internal_err};
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, GroupsAccumulator, Signature,
};
use datafusion_functions_aggregate_common::aggregate::groups_accumulator::prim_op::PrimitiveGroupsAccumulator;

/// What to call on floats in place of the function of this name, if it is MIN or MAX.
pub fn float_extreme(name: &str) -> Option<Arc<AggregateUDF>> {
    let extreme = match name {
        "min" => FloatExtreme { name: "float_min", stock: min_udaf(), wins: Ordering::Less },
        "max" => FloatExtreme { name: "float_max", stock: max_udaf(), wins: Ordering::Greater },
        _ => return None,
    };
    Some(Arc::new(extreme.into()))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct FloatExtreme {
    name: &'static str,
    stock: Arc<AggregateUDF>,
    wins: Ordering,
}

impl FloatExtreme {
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

impl AggregateUDFImpl for FloatExtreme {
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
        self.stock.accumulator(arguments)
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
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
