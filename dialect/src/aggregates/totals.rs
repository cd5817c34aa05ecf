//! The running totals of SUM and AVG. `T` is the type that they are kept in.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, ArrowNativeTypeOp, ArrowPrimitiveType, AsArray, BooleanArray, PrimitiveArray,
    UInt64Array,
};
use arrow::buffer::NullBuffer;
use arrow::datatypes::UInt64Type;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};
use datafusion_functions_aggregate_common::aggregate::groups_accumulator::accumulate::{
    NullState, accumulate, accumulate_indices,
};
use datafusion_functions_aggregate_common::aggregate::groups_accumulator::nulls::filtered_null_mask;

use super::sum::Summing;

/// Of one group, or of a window's frame.
pub(super) struct Total<T: ArrowPrimitiveType> {
    summing: Summing,
    total: T::Native,
    /// Of the values. Once a sum has merged states, this tells only whether there are any.
    count: u64,
}

impl<T: ArrowPrimitiveType> Total<T> {
    pub(super) fn new(summing: Summing) -> Self {
        Self { summing, total: T::Native::ZERO, count: 0 }
    }

    /// Returns how many terms there were.
    fn fold<E>(
        &mut self,
        terms: &PrimitiveArray<T>,
        step: impl Fn(T::Native, T::Native) -> Result<T::Native, E>,
    ) -> Result<u64> {
        let all = terms.values();
        let total = match terms.nulls() {
            None => all.iter().copied().try_fold(self.total, step),
            Some(nulls) => nulls.valid_indices().map(|row| all[row]).try_fold(self.total, step),
        };
        self.total = total.map_err(|_| self.summing.out_of_range())?;
        Ok((terms.len() - terms.null_count()) as u64)
    }

    fn column(&self) -> ArrayRef {
        let nulls = (self.count == 0).then(|| NullBuffer::new_null(1));
        Arc::new(PrimitiveArray::<T>::new(vec![self.total].into(), nulls))
    }
}

impl<T: ArrowPrimitiveType> std::fmt::Debug for Total<T> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.summing.fmt(formatter)
    }
}

impl<T: ArrowPrimitiveType> Accumulator for Total<T> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.count += self.fold(&self.summing.terms(&values[0])?, T::Native::add_checked)?;
        Ok(())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.count -= self.fold(&self.summing.terms(&values[0])?, T::Native::sub_checked)?;
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        !T::DATA_TYPE.is_floating()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        let totals = self.fold(states[0].as_primitive(), T::Native::add_checked)?;
        let sum = |counts: &ArrayRef| counts.as_primitive::<UInt64Type>().iter().flatten().sum();
        self.count += states.get(1).map_or(totals, sum);
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let total = ScalarValue::try_from_array(&self.column(), 0)?;
        Ok([total].into_iter().chain(self.summing.averages.then(|| self.count.into())).collect())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&self.summing.results(self.column(), &[self.count])?, 0)
    }

    fn size(&self) -> usize {
        size_of_val(self)
    }
}

pub(super) struct GroupTotals<T: ArrowPrimitiveType> {
    summing: Summing,
    totals: Vec<T::Native>,
    /// Empty for a sum.
    counts: Vec<u64>,
    seen: NullState,
}

impl<T: ArrowPrimitiveType + Send> GroupTotals<T> {
    pub(super) fn new(summing: Summing) -> Self {
        Self { summing, totals: Vec::new(), counts: Vec::new(), seen: NullState::new() }
    }

    fn add(
        &mut self,
        terms: &PrimitiveArray<T>,
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.totals.resize(group_count, T::Native::ZERO);
        if self.summing.averages {
            self.counts.resize(group_count, 0);
        }
        let (totals, mut fits) = (self.totals.as_mut_slice(), true);
        self.seen.accumulate(groups, terms, filter, group_count, |group, term| {
            match totals[group].add_checked(term) {
                Ok(total) => totals[group] = total,
                Err(_) => fits = false,
            }
        });
        if fits { Ok(()) } else { Err(self.summing.out_of_range()) }
    }

    fn take(&mut self, groups: EmitTo) -> (ArrayRef, Option<Vec<u64>>) {
        let totals = groups.take_needed(&mut self.totals).into();
        let totals = PrimitiveArray::<T>::new(totals, self.seen.build(groups));
        (Arc::new(totals), self.summing.averages.then(|| groups.take_needed(&mut self.counts)))
    }
}

impl<T: ArrowPrimitiveType + Send> GroupsAccumulator for GroupTotals<T> {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        let terms = self.summing.terms(&values[0])?;
        self.add(&terms, groups, filter, group_count)?;
        if self.summing.averages {
            accumulate_indices(groups, terms.nulls(), filter, |group| self.counts[group] += 1);
        }
        Ok(())
    }

    fn merge_batch(
        &mut self,
        states: &[ArrayRef],
        groups: &[usize],
        group_count: usize,
    ) -> Result<()> {
        self.add(states[0].as_primitive(), groups, None, group_count)?;
        if let Some(counts) = states.get(1) {
            let counts = counts.as_primitive::<UInt64Type>();
            accumulate(groups, counts, None, |group, count| self.counts[group] += count);
        }
        Ok(())
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        let terms = self.summing.terms::<T>(&values[0])?;
        let nulls = filtered_null_mask(filter, &terms);
        let totals: ArrayRef =
            Arc::new(PrimitiveArray::<T>::new(terms.values().clone(), nulls.clone()));
        let counts = || Arc::new(UInt64Array::new(vec![1; terms.len()].into(), nulls)) as ArrayRef;
        Ok([totals].into_iter().chain(self.summing.averages.then(counts)).collect())
    }

    fn state(&mut self, groups: EmitTo) -> Result<Vec<ArrayRef>> {
        let (totals, counts) = self.take(groups);
        let counts = counts.map(|counts| Arc::new(UInt64Array::from(counts)) as ArrayRef);
        Ok([totals].into_iter().chain(counts).collect())
    }

    fn evaluate(&mut self, groups: EmitTo) -> Result<ArrayRef> {
        let (totals, counts) = self.take(groups);
        self.summing.results(totals, &counts.unwrap_or_default())
    }

    fn size(&self) -> usize {
        self.totals.capacity() * size_of::<T::Native>()
            + self.counts.capacity() * size_of::<u64>()
            + self.seen.size()
    }
}
