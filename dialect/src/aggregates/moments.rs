//! The accumulators of variances, correlations and regressions.
//!
//! They keep means, and sums of squared distances from those. Sums of plain squares would lose the
//! variance of large values, and give a constant one that is not zero.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Float64Array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::Float64Type;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};
use datafusion_functions_aggregate_common::aggregate::groups_accumulator::nulls::filtered_null_mask;

use super::statistics::Formula;

/// Of the rows in which no argument is NULL. SQL calls the first argument y, and the second x.
#[derive(Debug, Default, Clone, Copy)]
pub(super) struct Moments {
    pub(super) count: f64,
    pub(super) mean_y: f64,
    pub(super) syy: f64,
    pub(super) mean_x: f64,
    pub(super) sxx: f64,
    pub(super) sxy: f64,
}

impl Moments {
    /// The names of the fields that a function of so many arguments needs.
    pub(super) fn parts(arguments: usize) -> &'static [&'static str] {
        &["count", "mean_y", "syy", "mean_x", "sxx", "sxy"][..3 * arguments]
    }

    fn to_parts(self) -> [f64; 6] {
        [self.count, self.mean_y, self.syy, self.mean_x, self.sxx, self.sxy]
    }

    fn from_parts([count, mean_y, syy, mean_x, sxx, sxy]: [f64; 6]) -> Self {
        Self { count, mean_y, syy, mean_x, sxx, sxy }
    }

    fn of_row(y: f64, x: f64) -> Self {
        let spread = |value: f64| if value.is_finite() { 0.0 } else { f64::NAN };
        let (syy, sxx) = (spread(y), spread(x));
        Self { count: 1.0, mean_y: y, syy, mean_x: x, sxx, sxy: syy + sxx }
    }

    #[inline]
    fn merge(&mut self, other: Self, has_x: bool) {
        if self.count == 0.0 {
            *self = other;
        } else if other.count > 0.0 {
            let (own, count) = (self.count, self.count + other.count);
            // Gives the other mean's distance from this one, before and after.
            let shift = |mean: &mut f64, to: f64| {
                let before = to - *mean;
                *mean = match before.is_finite() {
                    true => *mean + before * other.count / count,
                    false => *mean * (own / count) + to * (other.count / count),
                };
                (before, to - *mean)
            };
            let (y_before, y_after) = shift(&mut self.mean_y, other.mean_y);
            self.syy += other.syy + y_before * y_after * other.count;
            if has_x {
                let (x_before, x_after) = shift(&mut self.mean_x, other.mean_x);
                self.sxx += other.sxx + x_before * x_after * other.count;
                self.sxy += other.sxy + x_before * y_after * other.count;
            }
            self.count = count;
        }
    }
}

fn floats(column: &ArrayRef) -> &[f64] {
    column.as_primitive::<Float64Type>().values()
}

/// Visits the rows that count, with their numbers.
fn each_row(
    values: &[ArrayRef],
    filter: Option<&BooleanArray>,
    mut visit: impl FnMut(usize, Moments),
) {
    let (y, x) = (&values[0], &values[values.len() - 1]);
    let counted = NullBuffer::union(filtered_null_mask(filter, y).as_ref(), x.nulls());
    let (y, x) = (floats(y), floats(x));
    let visit = |row: usize| visit(row, Moments::of_row(y[row], x[row]));
    match counted {
        Some(counted) => counted.valid_indices().for_each(visit),
        None => (0..y.len()).for_each(visit),
    }
}

fn each_state(states: &[ArrayRef], mut visit: impl FnMut(usize, Moments)) {
    let columns: Vec<_> = states.iter().map(floats).collect();
    for row in 0..states[0].len() {
        let part = |part: usize| columns.get(part).map_or(0.0, |column| column[row]);
        visit(row, Moments::from_parts(std::array::from_fn(part)));
    }
}

#[derive(Debug)]
pub(super) struct OneGroup {
    pub(super) formula: Formula,
    pub(super) moments: Moments,
}

impl Accumulator for OneGroup {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        each_row(values, None, |_, row| self.moments.merge(row, self.formula.has_x()));
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        each_state(states, |_, state| self.moments.merge(state, self.formula.has_x()));
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let parts = self.moments.to_parts().into_iter().map(ScalarValue::from);
        Ok(parts.take(Moments::parts(self.formula.arguments).len()).collect())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&self.formula.results(&[self.moments])?, 0)
    }

    fn size(&self) -> usize {
        size_of_val(self)
    }
}

pub(super) struct Groups {
    pub(super) formula: Formula,
    pub(super) moments: Vec<Moments>,
}

impl Groups {
    fn columns(&self, states: &[Moments]) -> Vec<ArrayRef> {
        let column = |part: usize| {
            let numbers = states.iter().map(|state| state.to_parts()[part]);
            Arc::new(Float64Array::from_iter_values(numbers)) as ArrayRef
        };
        (0..Moments::parts(self.formula.arguments).len()).map(column).collect()
    }
}

impl GroupsAccumulator for Groups {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.moments.resize(group_count, Moments::default());
        let has_x = self.formula.has_x();
        each_row(values, filter, |row, more| self.moments[groups[row]].merge(more, has_x));
        Ok(())
    }

    fn merge_batch(
        &mut self,
        states: &[ArrayRef],
        groups: &[usize],
        group_count: usize,
    ) -> Result<()> {
        self.moments.resize(group_count, Moments::default());
        let has_x = self.formula.has_x();
        each_state(states, |row, more| self.moments[groups[row]].merge(more, has_x));
        Ok(())
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        let mut states = vec![Moments::default(); values[0].len()];
        each_row(values, filter, |row, state| states[row] = state);
        Ok(self.columns(&states))
    }

    fn state(&mut self, groups: EmitTo) -> Result<Vec<ArrayRef>> {
        let states = groups.take_needed(&mut self.moments);
        Ok(self.columns(&states))
    }

    fn evaluate(&mut self, groups: EmitTo) -> Result<ArrayRef> {
        self.formula.results(&groups.take_needed(&mut self.moments))
    }

    fn size(&self) -> usize {
        self.moments.capacity() * size_of::<Moments>()
    }
}
