//! An aggregate that counts different values up to a limit, by which an agreement drops small groups.
//! Unlike `count(DISTINCT ...)`, it keeps nothing more of a group that has reached the limit.
//!
//! It compares 64-bit hashes. A collision makes a count too low, and so never lets a small group out.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, ListArray, UInt64Array};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, FieldRef, UInt64Type};
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::common::{Result, ScalarValue, internal_datafusion_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature, Volatility,
};
use datafusion::physical_expr::expressions::Literal;

/// Takes the values, and the limit as a constant `UInt32`. No statement can name it.
pub fn count_subjects() -> Arc<AggregateUDF> {
    Arc::new(CountSubjects(Signature::any(2, Volatility::Immutable)).into())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct CountSubjects(Signature);

impl AggregateUDFImpl for CountSubjects {
    fn name(&self) -> &str {
        "count_subjects"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Int64)
    }

    fn state_fields(&self, call: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        Ok(vec![Arc::new(Field::new_list(format!("{}[hashes]", call.name), hash_field(), true))])
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(OneGroup(Seen::new(&call)?)))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(
        &self,
        call: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(Seen::new(&call)?))
    }
}

fn hash_field() -> FieldRef {
    Arc::new(Field::new_list_field(DataType::UInt64, true))
}

#[derive(Debug)]
struct Seen {
    limit: usize,
    /// Each ascends.
    groups: Vec<Vec<u64>>,
    hashes: usize,
}

impl Seen {
    fn new(call: &AccumulatorArgs) -> Result<Self> {
        match call.exprs.get(1).and_then(|it| it.downcast_ref::<Literal>()).map(Literal::value) {
            Some(&ScalarValue::UInt32(Some(limit))) => Ok(Self::up_to(limit as usize)),
            _ => Err(internal_datafusion_err!("count_subjects has no limit")),
        }
    }

    fn up_to(limit: usize) -> Self {
        Self { limit, groups: Vec::new(), hashes: 0 }
    }

    fn add(&mut self, group: usize, hash: u64) {
        let own = &mut self.groups[group];
        if own.len() < self.limit
            && let Err(place) = own.binary_search(&hash)
        {
            own.insert(place, hash);
            self.hashes += 1;
        }
    }

    fn take(&mut self, emit: EmitTo) -> Vec<Vec<u64>> {
        let taken = emit.take_needed(&mut self.groups);
        self.hashes -= taken.iter().map(Vec::len).sum::<usize>();
        taken
    }
}

impl GroupsAccumulator for Seen {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        _: Option<&BooleanArray>,
        count: usize,
    ) -> Result<()> {
        self.groups.resize(count, Vec::new());
        let (mut hashes, nulls) = (vec![0; groups.len()], values[0].logical_nulls());
        create_hashes(&values[..1], &RandomState::default(), &mut hashes)?;
        for row in (0..groups.len()).filter(|&row| nulls.iter().all(|it| it.is_valid(row))) {
            self.add(groups[row], hashes[row]);
        }
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], count: usize) -> Result<()> {
        self.groups.resize(count, Vec::new());
        for (hashes, &group) in states[0].as_list::<i32>().iter().zip(groups) {
            let hashes = hashes.iter().flat_map(|it| it.as_primitive::<UInt64Type>().values());
            hashes.for_each(|&hash| self.add(group, hash));
        }
        Ok(())
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        let groups = self.take(emit);
        let offsets = OffsetBuffer::from_lengths(groups.iter().map(Vec::len));
        let hashes = Arc::new(UInt64Array::from(groups.concat()));
        Ok(vec![Arc::new(ListArray::try_new(hash_field(), offsets, hashes, None)?)])
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        _: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        let (mut each, rows) = (Self::up_to(self.limit), values[0].len());
        each.update_batch(values, &Vec::from_iter(0..rows), None, rows)?;
        each.state(EmitTo::All)
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        Ok(Arc::new(Int64Array::from_iter_values(self.take(emit).iter().map(|it| it.len() as i64))))
    }

    fn size(&self) -> usize {
        self.groups.capacity() * size_of::<Vec<u64>>() + 2 * self.hashes * size_of::<u64>()
    }
}

#[derive(Debug)]
struct OneGroup(Seen);

impl Accumulator for OneGroup {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.0.update_batch(values, &vec![0; values[0].len()], None, 1)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.0.merge_batch(states, &vec![0; states[0].len()], 1)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.0.groups.resize(1, Vec::new());
        Ok(vec![ScalarValue::try_from_array(&self.0.state(EmitTo::All)?[0], 0)?])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(ScalarValue::from(self.0.hashes as i64))
    }

    fn size(&self) -> usize {
        self.0.size()
    }
}
