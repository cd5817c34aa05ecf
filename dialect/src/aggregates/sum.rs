//! SUM and AVG, from a total that is exact unless the values are floats.
//!
//! DataFusion's sums wrap (apache/datafusion#13784, apache/datafusion#16406). Its averages round
//! each integer to a float first, and cut a decimal's digits.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, PrimitiveArray};
use arrow::compute::cast;
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Decimal128Type, Decimal256Type, DecimalType, Field, FieldRef,
    Float64Type, Int32Type, Int64Type, IntervalMonthDayNanoType, IntervalUnit, UInt64Type, i256,
};
use datafusion::common::{DataFusionError, Result, exec_datafusion_err, internal_err, plan_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::format_state_name;
use datafusion::logical_expr::{
    Accumulator, AggregateUDFImpl, GroupsAccumulator, Signature, Volatility,
};

use super::totals::{GroupTotals, Total};
use super::{intervals, plain_nan};

/// The digits that a decimal's sum has beyond those of its values.
const HEADROOM: u8 = 10;
const MOST_DIGITS: u8 = Decimal128Type::MAX_PRECISION;

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Sum {
    averages: bool,
    aliases: Vec<String>,
    signature: Signature,
}

impl Sum {
    pub(super) fn total() -> Self {
        let signature = Signature::user_defined(Volatility::Immutable);
        Self { averages: false, aliases: Vec::new(), signature }
    }

    pub(super) fn average() -> Self {
        Self { averages: true, aliases: vec!["mean".to_owned()], ..Self::total() }
    }

    fn operand(&self, arguments: &[DataType]) -> Result<DataType> {
        let [argument] = arguments else { return plan_err!("{} takes one argument", self.name()) };
        Ok(match argument {
            DataType::Null => DataType::Int32,
            DataType::Dictionary(_, values) => return self.operand(&[*values.clone()]),
            DataType::Decimal32(precision, scale) | DataType::Decimal64(precision, scale) => {
                DataType::Decimal128(*precision, *scale)
            }
            DataType::Interval(_) => DataType::Interval(IntervalUnit::MonthDayNano),
            float if float.is_floating() => DataType::Float64,
            other if other.is_numeric() || matches!(other, DataType::Duration(_)) => other.clone(),
            other => return plan_err!("{} takes numbers or intervals, not {other}", self.name()),
        })
    }

    fn summing(&self, arguments: &AccumulatorArgs) -> Summing {
        let operand = arguments.expr_fields[0].data_type().clone();
        Summing { averages: self.averages, operand, result: arguments.return_type().clone() }
    }
}

impl AggregateUDFImpl for Sum {
    fn name(&self) -> &str {
        if self.averages { "avg" } else { "sum" }
    }

    fn aliases(&self) -> &[String] {
        &self.aliases
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        Ok(vec![self.operand(arguments)?])
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(match self.operand(arguments)? {
            number if self.averages && number.is_numeric() => DataType::Float64,
            DataType::Int64 | DataType::UInt64 => DataType::Decimal128(MOST_DIGITS, 0),
            integer if integer.is_integer() => DataType::Int64,
            // Many programs cannot read more than 38 digits, so they are exceeded only where the
            // fraction takes so many that an ordinary sum might not fit.
            DataType::Decimal128(precision, scale)
                if precision + HEADROOM <= MOST_DIGITS || scale <= HEADROOM.cast_signed() =>
            {
                DataType::Decimal128(MOST_DIGITS.min(precision + HEADROOM), scale)
            }
            DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale) => {
                DataType::Decimal256(Decimal256Type::MAX_PRECISION.min(precision + HEADROOM), scale)
            }
            other => other,
        })
    }

    fn state_fields(&self, arguments: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let field = |part, kind| Field::new(format_state_name(arguments.name, part), kind, true);
        let total = field("total", total_type(arguments.input_fields[0].data_type()));
        let count = self.averages.then(|| field("count", DataType::UInt64));
        Ok([total].into_iter().chain(count).map(Arc::new).collect())
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let summing = self.summing(&arguments);
        Ok(match total_type(&summing.operand) {
            DataType::Int64 => Box::new(Total::<Int64Type>::new(summing)),
            DataType::Float64 => Box::new(Total::<Float64Type>::new(summing)),
            DataType::Decimal128(..) => Box::new(Total::<Decimal128Type>::new(summing)),
            _ => Box::new(Total::<Decimal256Type>::new(summing)),
        })
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(
        &self,
        arguments: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        let summing = self.summing(&arguments);
        Ok(match total_type(&summing.operand) {
            DataType::Int64 => Box::new(GroupTotals::<Int64Type>::new(summing)),
            DataType::Float64 => Box::new(GroupTotals::<Float64Type>::new(summing)),
            DataType::Decimal128(..) => Box::new(GroupTotals::<Decimal128Type>::new(summing)),
            _ => Box::new(GroupTotals::<Decimal256Type>::new(summing)),
        })
    }
}

/// What values are added up in. The decimal types stand for integers of their widths.
fn total_type(operand: &DataType) -> DataType {
    match operand {
        DataType::Float64 => DataType::Float64,
        DataType::Int64 | DataType::UInt64 | DataType::Duration(_) => Decimal128Type::DATA_TYPE,
        DataType::Decimal128(precision, _) if precision + HEADROOM <= MOST_DIGITS => {
            Decimal128Type::DATA_TYPE
        }
        integer if integer.is_integer() => DataType::Int64,
        _ => Decimal256Type::DATA_TYPE,
    }
}

/// How one call turns its values into terms of a total, and totals into results.
#[derive(Debug)]
pub(super) struct Summing {
    pub(super) averages: bool,
    operand: DataType,
    result: DataType,
}

impl Summing {
    /// `T` must be the operand's [`total_type`].
    pub(super) fn terms<T: ArrowPrimitiveType>(
        &self,
        values: &ArrayRef,
    ) -> Result<PrimitiveArray<T>> {
        let terms: ArrayRef = match (&self.operand, T::DATA_TYPE) {
            (DataType::Int64 | DataType::Duration(_), _) => {
                let values = cast(values, &DataType::Int64)?;
                Arc::new(values.as_primitive::<Int64Type>().unary::<_, Decimal128Type>(i128::from))
            }
            (DataType::UInt64, _) => {
                Arc::new(values.as_primitive::<UInt64Type>().unary::<_, Decimal128Type>(i128::from))
            }
            (DataType::Decimal128(..), DataType::Decimal256(..)) => {
                let values = values.as_primitive::<Decimal128Type>();
                Arc::new(values.unary::<_, Decimal256Type>(i256::from_i128))
            }
            (DataType::Interval(_), _) => {
                let values = values.as_primitive::<IntervalMonthDayNanoType>();
                Arc::new(values.unary::<_, Decimal256Type>(intervals::term))
            }
            (DataType::Int32, _) => {
                let values = values.as_primitive::<Int32Type>();
                Arc::new(values.unary::<_, Int64Type>(i64::from))
            }
            (_, DataType::Int64) => cast(values, &DataType::Int64)?,
            _ => values.clone(),
        };
        Ok(terms.as_primitive::<T>().clone().with_data_type(T::DATA_TYPE))
    }

    /// `counts` matter only to an average.
    pub(super) fn results(&self, totals: ArrayRef, counts: &[u64]) -> Result<ArrayRef> {
        let count = |row: usize| if self.averages { counts[row].max(1) } else { 1 };
        Ok(match (totals.data_type(), &self.result) {
            (DataType::Int64, DataType::Int64) => totals,
            (DataType::Float64, _) => {
                let floats = totals.as_primitive::<Float64Type>().values().iter().enumerate();
                let floats = floats.map(|(row, total)| plain_nan(total / count(row) as f64));
                Arc::new(Float64Array::new(floats.collect(), totals.nulls().cloned()))
            }
            (DataType::Decimal128(..), DataType::Decimal128(precision, _)) => {
                let sums = totals.as_primitive::<Decimal128Type>();
                let fits = |sum: &_| Decimal128Type::is_valid_decimal_precision(*sum, *precision);
                if !sums.values().iter().all(fits) {
                    return Err(self.out_of_range());
                }
                Arc::new(sums.clone().with_data_type(self.result.clone()))
            }
            (_, DataType::Decimal128(precision, _)) => {
                let fits = |sum: &_| Decimal128Type::is_valid_decimal_precision(*sum, *precision);
                let sum = |total: i256, _| total.to_i128().filter(fits);
                Arc::new(
                    self.each::<Decimal128Type>(&totals, sum)?.with_data_type(self.result.clone()),
                )
            }
            (_, DataType::Decimal256(precision, _)) => {
                let fits = |sum: &_| Decimal256Type::is_valid_decimal_precision(*sum, *precision);
                let sum = |total, _| Some(total).filter(fits);
                Arc::new(
                    self.each::<Decimal256Type>(&totals, sum)?.with_data_type(self.result.clone()),
                )
            }
            (_, DataType::Float64) => {
                let scale = match self.operand {
                    DataType::Decimal128(_, scale) | DataType::Decimal256(_, scale) => scale,
                    _ => 0,
                };
                let average = |total, row| quotient(total, count(row), scale);
                Arc::new(self.each::<Float64Type>(&totals, average)?)
            }
            (_, DataType::Duration(_)) => {
                let ticks = |total: i256, row| {
                    i64::try_from(total.to_i128()? / i128::from(count(row))).ok()
                };
                cast(&self.each::<Int64Type>(&totals, ticks)?, &self.result)?
            }
            (_, DataType::Interval(_)) => {
                let interval = |total, row| intervals::share(total, count(row));
                Arc::new(self.each::<IntervalMonthDayNanoType>(&totals, interval)?)
            }
            (total, result) => return internal_err!("a total of {total} for {result}"),
        })
    }

    pub(super) fn out_of_range(&self) -> DataFusionError {
        exec_datafusion_err!("a sum of {} is out of range", self.operand)
    }

    /// `result` is given each exact total and its row, and gives `None` for what is out of range.
    fn each<R: ArrowPrimitiveType>(
        &self,
        totals: &ArrayRef,
        result: impl Fn(i256, usize) -> Option<R::Native>,
    ) -> Result<PrimitiveArray<R>> {
        let exact: Vec<i256> = match totals.data_type() {
            DataType::Int64 => {
                totals.as_primitive::<Int64Type>().values().iter().map(|&it| it.into()).collect()
            }
            DataType::Decimal128(..) => {
                let totals = totals.as_primitive::<Decimal128Type>().values();
                totals.iter().copied().map(i256::from_i128).collect()
            }
            _ => totals.as_primitive::<Decimal256Type>().values().to_vec(),
        };
        let results = exact.into_iter().enumerate().map(|(row, total)| result(total, row));
        let results = results.collect::<Option<Vec<_>>>().ok_or_else(|| self.out_of_range())?;
        Ok(PrimitiveArray::new(results.into(), totals.nulls().cloned()))
    }
}

/// The float nearest to `total / count / 10^scale`.
fn quotient(total: i256, count: u64, scale: i8) -> Option<f64> {
    let exactly = |number: i128| {
        let is_exact = number.unsigned_abs() <= 1 << f64::MANTISSA_DIGITS;
        i64::try_from(number).ok().filter(|_| is_exact).map(|number| number as f64)
    };
    let divisor = || 10_i128.checked_pow(scale.try_into().ok()?)?.checked_mul(count.into());
    if let Some(total) = total.to_i128().and_then(exactly)
        && let Some(divisor) = divisor().and_then(exactly)
    {
        return Some(total / divisor);
    }
    // Divided as integers, and rounded once, by the parser.
    let sign = if total.is_negative() { "-" } else { "" };
    let (size, count) = (total.checked_abs()?, i256::from_i128(count.into()));
    let fraction = (size % count * i256::from_i128(10_i128.pow(38)) / count).to_i128()?;
    format!("{sign}{}.{fraction:038}e{}", size / count, -i16::from(scale)).parse().ok()
}
