//! Any aggregate over a frame whose start moves.
//!
//! DataFusion subtracts the rows that leave, which cannot undo a NaN, an infinity or a rounding
//! error. Here an answer is made only of the rows in the frame.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, new_empty_array};
use arrow::compute::concat;
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::Accumulator;

use super::clauses::PlainCall;

/// For a function whose state is small, and is not spoiled by being read. It is a queue made of two
/// stacks, so a row costs the same however long the frame is.
#[derive(Debug)]
pub(super) struct StateQueue {
    call: PlainCall,
    /// For each of the older rows, the state of it and of those of them that follow it. The oldest
    /// is last.
    older: Vec<Vec<ScalarValue>>,
    /// The batches that have come since `older` was made.
    newer: Vec<Vec<ArrayRef>>,
    of_newer: Box<dyn Accumulator>,
}

impl StateQueue {
    pub(super) fn new(call: PlainCall) -> Result<Self> {
        Ok(Self { of_newer: call.start()?, call, older: Vec::new(), newer: Vec::new() })
    }

    fn turn_over(&mut self) -> Result<()> {
        let mut function = self.call.start()?;
        for batch in self.newer.drain(..).rev() {
            for row in (0..batch[0].len()).rev() {
                let row: Vec<_> = batch.iter().map(|column| column.slice(row, 1)).collect();
                function.update_batch(&row)?;
                self.older.push(function.state()?);
            }
        }
        self.of_newer = self.call.start()?;
        Ok(())
    }
}

impl Accumulator for StateQueue {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.newer.push(values.to_vec());
        self.of_newer.update_batch(values)
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for _ in 0..values[0].len() {
            if self.older.is_empty() {
                self.turn_over()?;
            }
            self.older.pop();
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let Some(older) = self.older.last() else { return self.of_newer.evaluate() };
        let both = older.iter().cloned().zip(self.of_newer.state()?);
        let both = both.map(|(older, newer)| ScalarValue::iter_to_array([older, newer]));
        let mut function = self.call.start()?;
        function.merge_batch(&both.collect::<Result<Vec<_>>>()?)?;
        function.evaluate()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a frame has no state to merge")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a frame has no state to merge")
    }

    fn size(&self) -> usize {
        let state = self.older.last().map_or(0, ScalarValue::size_of_vec);
        size_of_val(self) + (self.older.len() + self.newer.len()) * state
    }
}

/// For a function whose state is as large as its rows. It is given the whole frame each time.
#[derive(Debug)]
pub(super) struct Replay {
    call: PlainCall,
    frame: Vec<ArrayRef>,
}

impl Replay {
    pub(super) fn new(call: PlainCall) -> Self {
        let frame = call.fields.iter().map(|field| new_empty_array(field.data_type())).collect();
        Self { call, frame }
    }
}

impl Accumulator for Replay {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for (column, more) in self.frame.iter_mut().zip(values) {
            *column = compacted(concat(&[column.as_ref(), more.as_ref()])?);
        }
        Ok(())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for (column, gone) in self.frame.iter_mut().zip(values) {
            *column = column.slice(gone.len(), column.len() - gone.len());
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let mut function = self.call.start()?;
        function.update_batch(&self.frame)?;
        function.evaluate()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a frame has no state to merge")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a frame has no state to merge")
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.frame.iter().map(Array::get_array_memory_size).sum::<usize>()
    }
}

/// Views would keep the buffers of every row that has ever been in the frame.
fn compacted(column: ArrayRef) -> ArrayRef {
    match (column.as_string_view_opt(), column.as_binary_view_opt()) {
        (Some(views), _) => Arc::new(views.gc()),
        (_, Some(views)) => Arc::new(views.gc()),
        _ => column,
    }
}
