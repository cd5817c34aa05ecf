//! The values of a statement's parameters. Each becomes a constant of the plan, and never text.

use arrow::array::RecordBatch;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::LogicalPlan;
use veilql_dialect::syntax::ParameterTypes;

use crate::error::OrError;
use crate::{Error, Result};

/// Sets of values, one to a row. A statement with no parameters has one, which is empty.
pub(super) struct Values(Option<RecordBatch>);

impl Values {
    pub fn new(given: Option<RecordBatch>, count: usize) -> Result<Self> {
        match given.as_ref().map_or(0, RecordBatch::num_columns) {
            given if given != count => Err(Error::invalid(format!(
                "the statement's parameters number {count}, and the values given for them {given}"
            ))),
            _ => Ok(Self(given.filter(|_| count > 0))),
        }
    }

    pub fn rows(&self) -> usize {
        self.0.as_ref().map_or(1, RecordBatch::num_rows)
    }

    pub fn types(&self) -> ParameterTypes {
        let columns = self.0.iter().flat_map(RecordBatch::columns);
        ParameterTypes(columns.map(|column| column.data_type().clone()).collect())
    }

    pub fn bind_only(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        match self.rows() {
            1 => self.bind(plan, 0),
            _ => Err(Error::invalid("a query takes one value for each of its parameters")),
        }
    }

    pub fn bind(&self, plan: LogicalPlan, row: usize) -> Result<LogicalPlan> {
        let Some(values) = &self.0 else { return Ok(plan) };
        let values = values.columns().iter().map(|column| ScalarValue::try_from_array(column, row));
        plan.with_param_values(values.collect::<Result<Vec<_>, _>>().or_error()?).or_error()
    }
}
