//! DISTINCT and ORDER BY inside a call. The rows are kept in order, and given to the function only
//! when its answer is wanted.

use std::collections::BTreeMap;
use std::iter::repeat_n;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, LargeBinaryArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef};
use arrow::row::{RowConverter, SortField};
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::Accumulator;
use datafusion::logical_expr::utils::format_state_name;
use datafusion::physical_expr::PhysicalSortExpr;

use super::clauses::PlainCall;

/// What a row takes in the map beyond its bytes, with the nodes half full.
const ROW_OVERHEAD: usize = 2 * size_of::<(Box<[u8]>, usize)>();

#[derive(Debug)]
pub(super) struct Gathered {
    call: PlainCall,
    is_distinct: bool,
    /// Of the keys and then the arguments. With DISTINCT each key is an argument, so two rows are
    /// equal if their arguments are.
    converter: RowConverter,
    copies: BTreeMap<Box<[u8]>, usize>,
    bytes: usize,
    /// A window asks after each row, and with DISTINCT most rows change nothing.
    answer: Option<ScalarValue>,
}

impl Gathered {
    pub(super) fn new(
        call: PlainCall,
        keys: &[PhysicalSortExpr],
        is_distinct: bool,
    ) -> Result<Self> {
        let key = |key: &PhysicalSortExpr| {
            Ok(SortField::new_with_options(key.expr.data_type(&call.schema)?, key.options))
        };
        let arguments = call.fields.iter().map(|it| Ok(SortField::new(it.data_type().clone())));
        let converter =
            RowConverter::new(keys.iter().map(key).chain(arguments).collect::<Result<_>>()?)?;
        Ok(Self { call, is_distinct, converter, copies: BTreeMap::new(), bytes: 0, answer: None })
    }

    pub(super) fn state_field(call: &str) -> FieldRef {
        let row = Field::new_list_field(DataType::LargeBinary, true);
        Arc::new(Field::new_list(format_state_name(call, "rows"), row, true))
    }

    fn insert(&mut self, row: &[u8]) {
        match self.copies.get_mut(row) {
            Some(copies) if self.is_distinct => return *copies += 1,
            Some(copies) => *copies += 1,
            None => {
                self.copies.insert(row.into(), 1);
                self.bytes += row.len() + ROW_OVERHEAD;
            }
        }
        self.answer = None;
    }

    fn rows(&self) -> impl Iterator<Item = &[u8]> {
        let counted = |copies: &usize| if self.is_distinct { 1 } else { *copies };
        self.copies.iter().flat_map(move |(row, copies)| repeat_n(row.as_ref(), counted(copies)))
    }

    fn compute(&self) -> Result<ScalarValue> {
        let mut function = self.call.start()?;
        if !self.copies.is_empty() {
            let parser = self.converter.parser();
            let columns = self.converter.convert_rows(self.rows().map(|row| parser.parse(row)))?;
            let arguments = &columns[columns.len() - self.call.fields.len()..];
            // A dictionary comes back as its values.
            let typed = arguments.iter().zip(&self.call.fields);
            let typed = typed.map(|(column, field)| cast(column, field.data_type()));
            function.update_batch(&typed.collect::<Result<Vec<_>, _>>()?)?;
        }
        function.evaluate()
    }
}

impl Accumulator for Gathered {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let (arguments, keys) = values.split_at(self.call.fields.len());
        let rows = self.converter.convert_columns(&[keys, arguments].concat())?;
        rows.iter().for_each(|row| self.insert(row.data()));
        Ok(())
    }

    /// Only for DISTINCT, since a window's call has no ORDER BY.
    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for row in &self.converter.convert_columns(values)? {
            match self.copies.get_mut(row.data()) {
                Some(copies @ 2..) => *copies -= 1,
                _ => {
                    self.copies.remove(row.data());
                    self.bytes -= row.data().len() + ROW_OVERHEAD;
                    self.answer = None;
                }
            }
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        self.is_distinct
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let rows = LargeBinaryArray::from_iter_values(self.rows().collect::<Vec<_>>());
        Ok(vec![SingleRowListArrayBuilder::new(Arc::new(rows)).build_list_scalar()])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        for rows in states[0].as_list::<i32>().iter().flatten() {
            rows.as_binary::<i64>().iter().flatten().for_each(|row| self.insert(row));
        }
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let answer = self.answer.take().map_or_else(|| self.compute(), Ok)?;
        Ok(self.answer.insert(answer).clone())
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.converter.size() + self.bytes
    }
}
