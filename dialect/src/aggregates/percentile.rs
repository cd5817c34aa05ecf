//! `percentile_cont` and `median`.
//!
//! DataFusion keeps six digits of the distance between the two nearest values, and makes a NaN of
//! an infinity.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, ArrowNativeTypeOp, ArrowPrimitiveType, AsArray, BooleanArray, ListArray,
    PrimitiveArray,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::cast;
use arrow::datatypes::{
    DataType, Decimal128Type, Decimal256Type, Field, FieldRef, Float64Type, i256,
};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::format_state_name;
use datafusion::logical_expr::{
    Accumulator, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature, Volatility,
};
use datafusion::physical_expr::expressions::Literal;
use datafusion_functions_aggregate_common::aggregate::groups_accumulator::accumulate::accumulate;

use super::{is_number, plain_nan};

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Percentile {
    is_median: bool,
    aliases: Vec<String>,
    signature: Signature,
}

impl Percentile {
    pub(super) fn median() -> Self {
        let signature = Signature::user_defined(Volatility::Immutable);
        Self { is_median: true, aliases: Vec::new(), signature }
    }

    pub(super) fn continuous() -> Self {
        let mut signature = Signature::user_defined(Volatility::Immutable);
        signature.parameter_names = Some(vec!["expr".to_owned(), "percentile".to_owned()]);
        Self { is_median: false, aliases: vec!["quantile_cont".to_owned()], signature }
    }

    fn place(&self, arguments: &AccumulatorArgs) -> Result<Place> {
        let given = arguments.exprs.get(1);
        let fraction = match given.map(|it| it.downcast_ref::<Literal>().map(Literal::value)) {
            None => Some(0.5),
            Some(Some(ScalarValue::Float64(fraction @ (None | Some(0.0..=1.0))))) => *fraction,
            _ => {
                return plan_err!("the fraction of {} must be a constant from 0 to 1", self.name());
            }
        };
        let descends = arguments.order_bys.first().is_some_and(|key| key.options.descending);
        Ok(Place {
            fraction,
            descends: descends && !self.is_median,
            result: arguments.return_type().clone(),
        })
    }
}

impl AggregateUDFImpl for Percentile {
    fn name(&self) -> &str {
        if self.is_median { "median" } else { "percentile_cont" }
    }

    fn aliases(&self) -> &[String] {
        &self.aliases
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn supports_within_group_clause(&self) -> bool {
        !self.is_median
    }

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        let result = self.return_type(arguments)?;
        Ok([result].into_iter().chain((!self.is_median).then_some(DataType::Float64)).collect())
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        let (count, wanted) =
            if self.is_median { (1, "one number") } else { (2, "a number and a fraction") };
        if arguments.len() != count || !arguments.iter().all(is_number) {
            return plan_err!("{} takes {wanted}", self.name());
        }
        Ok(match arguments[0] {
            DataType::Float32 => DataType::Float32,
            _ if !self.is_median => DataType::Float64,
            DataType::Decimal32(precision, scale)
            | DataType::Decimal64(precision, scale)
            | DataType::Decimal128(precision, scale) => DataType::Decimal128(precision, scale),
            DataType::Decimal256(precision, scale) => DataType::Decimal256(precision, scale),
            _ => DataType::Float64,
        })
    }

    fn state_fields(&self, arguments: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let value = Field::new_list_field(kept_type(arguments.return_type()), true);
        Ok(vec![Arc::new(Field::new_list(
            format_state_name(arguments.name, "values"),
            value,
            true,
        ))])
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let place = self.place(&arguments)?;
        Ok(match place.result {
            DataType::Decimal128(..) => Box::new(Values::<Decimal128Type>::new(place, 1)),
            DataType::Decimal256(..) => Box::new(Values::<Decimal256Type>::new(place, 1)),
            _ => Box::new(Values::<Float64Type>::new(place, 1)),
        })
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(
        &self,
        arguments: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        let place = self.place(&arguments)?;
        Ok(match place.result {
            DataType::Decimal128(..) => Box::new(Values::<Decimal128Type>::new(place, 0)),
            DataType::Decimal256(..) => Box::new(Values::<Decimal256Type>::new(place, 0)),
            _ => Box::new(Values::<Float64Type>::new(place, 0)),
        })
    }
}

fn kept_type(result: &DataType) -> DataType {
    if result.is_floating() { DataType::Float64 } else { result.clone() }
}

#[derive(Debug)]
struct Place {
    fraction: Option<f64>,
    descends: bool,
    result: DataType,
}

trait Number: ArrowPrimitiveType + Send + std::fmt::Debug {
    /// The value that is `part` of the way from one to the other.
    fn between(from: Self::Native, to: Self::Native, part: f64) -> Self::Native;

    /// The same value, such that bits compare as SQL does.
    fn comparable(value: Self::Native) -> Self::Native {
        value
    }
}

impl Number for Float64Type {
    fn between(from: f64, to: f64, part: f64) -> f64 {
        match to - from {
            distance if distance.is_finite() => from + distance * part,
            _ => plain_nan(from * (1.0 - part) + to * part),
        }
    }

    fn comparable(value: f64) -> f64 {
        plain_nan(value)
    }
}

/// Only a median is a decimal, so the part is a half.
impl Number for Decimal128Type {
    fn between(from: i128, to: i128, _: f64) -> i128 {
        from.midpoint(to)
    }
}

impl Number for Decimal256Type {
    fn between(from: i256, to: i256, _: f64) -> i256 {
        (from + to) / i256::from(2)
    }
}

#[derive(Debug)]
struct Values<T: Number> {
    place: Place,
    groups: Vec<Vec<T::Native>>,
    /// Of the values in all groups.
    count: usize,
}

impl<T: Number> Values<T> {
    fn new(place: Place, groups: usize) -> Self {
        Self { place, groups: vec![Vec::new(); groups], count: 0 }
    }

    fn numbers(&self, values: &ArrayRef) -> Result<PrimitiveArray<T>> {
        Ok(cast(values, &kept_type(&self.place.result))?.as_primitive::<T>().unary(T::comparable))
    }

    fn extend(&mut self, group: usize, values: &PrimitiveArray<T>) {
        self.groups[group].extend(values.iter().flatten());
        self.count += values.len();
    }

    fn take(&mut self, groups: EmitTo) -> Vec<Vec<T::Native>> {
        let taken = groups.take_needed(&mut self.groups);
        self.count -= taken.iter().map(Vec::len).sum::<usize>();
        taken
    }

    fn lists(&self, groups: &[Vec<T::Native>]) -> ListArray {
        let kept = kept_type(&self.place.result);
        let values =
            PrimitiveArray::<T>::new(groups.concat().into(), None).with_data_type(kept.clone());
        let offsets = OffsetBuffer::from_lengths(groups.iter().map(Vec::len));
        ListArray::new(Arc::new(Field::new_list_field(kept, true)), offsets, Arc::new(values), None)
    }

    fn results(place: &Place, groups: &mut [Vec<T::Native>]) -> Result<ArrayRef> {
        let results: PrimitiveArray<T> =
            groups.iter_mut().map(|it| Self::result(place, it)).collect();
        Ok(cast(&results.with_data_type(kept_type(&place.result)), &place.result)?)
    }

    fn result(place: &Place, values: &mut [T::Native]) -> Option<T::Native> {
        let order = |a: &T::Native, b: &T::Native| {
            if place.descends { b.compare(*a) } else { a.compare(*b) }
        };
        let position = place.fraction? * values.len().checked_sub(1)? as f64;
        #[expect(clippy::cast_possible_truncation, reason = "it lies among the values")]
        let (_, &mut from, later) = values.select_nth_unstable_by(position as usize, order);
        match position.fract() {
            0.0 => Some(from),
            part => later.iter().copied().min_by(order).map(|to| T::between(from, to, part)),
        }
    }

    fn bytes(&self) -> usize {
        // A vector that grows is up to twice as large as its values.
        self.groups.capacity() * size_of::<Vec<T::Native>>()
            + 2 * self.count * size_of::<T::Native>()
    }
}

impl<T: Number + Sync> Accumulator for Values<T> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.extend(0, &self.numbers(&values[0])?);
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        GroupsAccumulator::merge_batch(self, states, &vec![0; states[0].len()], 1)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![ScalarValue::List(Arc::new(self.lists(&self.groups)))])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&Self::results(&self.place, &mut self.groups)?, 0)
    }

    fn size(&self) -> usize {
        self.bytes()
    }
}

impl<T: Number> GroupsAccumulator for Values<T> {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.groups.resize(group_count, Vec::new());
        accumulate(groups, &self.numbers(&values[0])?, filter, |group, value| {
            self.groups[group].push(value);
            self.count += 1;
        });
        Ok(())
    }

    fn merge_batch(
        &mut self,
        states: &[ArrayRef],
        groups: &[usize],
        group_count: usize,
    ) -> Result<()> {
        self.groups.resize(group_count, Vec::new());
        for (values, &group) in states[0].as_list::<i32>().iter().zip(groups) {
            if let Some(values) = values {
                self.extend(group, values.as_primitive());
            }
        }
        Ok(())
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        let rows: Vec<_> = (0..values[0].len()).collect();
        let mut groups = vec![Vec::new(); rows.len()];
        accumulate(&rows, &self.numbers(&values[0])?, filter, |row, value| groups[row].push(value));
        Ok(vec![Arc::new(self.lists(&groups))])
    }

    fn state(&mut self, groups: EmitTo) -> Result<Vec<ArrayRef>> {
        let groups = self.take(groups);
        Ok(vec![Arc::new(self.lists(&groups))])
    }

    fn evaluate(&mut self, groups: EmitTo) -> Result<ArrayRef> {
        let mut groups = self.take(groups);
        Self::results(&self.place, &mut groups)
    }

    fn size(&self) -> usize {
        self.bytes()
    }
}
