//! A table's defaults and CHECK constraints, which the client applies to rows before it stores them.

use arrow::array::{ArrayRef, AsArray, new_null_array};
use arrow::datatypes::{DataType, Fields};
use datafusion::execution::SessionState;
use veilql_protocol::FaultKind;
use veilql_protocol::manifest::{ConstraintKind, Table};

use crate::sql::plan::{RowExpressions, RowType};
use crate::{Error, Result};

pub(super) struct Rules {
    defaults: Vec<(DataType, Option<RowExpressions>)>,
    /// Each with what is said of a row that fails it.
    checks: Vec<(RowExpressions, String)>,
}

impl Rules {
    pub async fn of(table: &Table, state: &SessionState) -> Result<Self> {
        let (schema, name) = (table.schema(), table.name.as_str());
        let (mut defaults, mut checks) = (Vec::new(), Vec::new());
        for column in &table.columns {
            let mut default = None;
            if let Some(sql) = &column.default {
                let planned = RowType { state, name, fields: &Fields::empty() }
                    .expression(sql, Some(&column.field))
                    .await;
                default =
                    Some(planned.map_err(|it| {
                        it.within(format!("the DEFAULT of {}", column.field.name()))
                    })?);
            }
            defaults.push((column.data_type().clone(), default));
        }
        for constraint in &table.constraints {
            let ConstraintKind::Check(sql) = &constraint.kind else { continue };
            // Under no name of its own, since the table may be renamed.
            let planned =
                RowType { state, name: "row", fields: schema.fields() }.expression(sql, None).await;
            let planned = planned.and_then(|it| match it.schema().field(0).data_type() {
                DataType::Boolean => Ok(it),
                _ => Err(Error::invalid("a CHECK takes a condition")),
            });
            let planned =
                planned.map_err(|it| it.within(format!("constraint {}", constraint.name)))?;
            checks
                .push((planned, format!("violates constraint {}, CHECK ({sql})", constraint.name)));
        }
        Ok(Self { defaults, checks })
    }

    /// As [`Self::of`], for a new definition. Each default must also give a value.
    pub async fn tried(table: &Table, state: &SessionState) -> Result<Self> {
        let rules = Self::of(table, state).await?;
        for (position, column) in table.columns.iter().enumerate() {
            let value = rules.default(position, 1);
            value
                .map_err(|error| error.within(format!("the DEFAULT of {}", column.field.name())))?;
        }
        Ok(rules)
    }

    pub fn default(&self, position: usize, rows: usize) -> Result<ArrayRef> {
        match &self.defaults[position] {
            (_, Some(default)) => Ok(default.evaluate(&[], rows)?.column(0).clone()),
            (data_type, None) => Ok(new_null_array(data_type, rows)),
        }
    }

    pub fn check(&self, columns: &[ArrayRef]) -> Result<()> {
        let broken = self.broken(columns)?.into_iter().next();
        broken.map_or(Ok(()), |(_, why)| Err(Error::violation(format!("a row {why}"))))
    }

    fn broken(&self, columns: &[ArrayRef]) -> Result<Vec<(usize, String)>> {
        let mut found = Vec::new();
        for (condition, why) in &self.checks {
            let holds = condition.evaluate(columns, columns[0].len())?;
            let rows = holds.column(0).as_boolean().iter().enumerate();
            found.extend(
                rows.filter(|(_, holds)| *holds == Some(false)).map(|(row, _)| (row, why.clone())),
            );
        }
        Ok(found)
    }
}

impl veilql_files::read::Rules for Rules {
    fn defaults(&self, position: usize, rows: usize) -> veilql_files::Result<ArrayRef> {
        self.default(position, rows).map_err(for_reader)
    }

    fn violations(&self, columns: &[ArrayRef]) -> veilql_files::Result<Vec<(usize, String)>> {
        self.broken(columns).map_err(for_reader)
    }
}

fn for_reader(error: Error) -> veilql_files::Error {
    let message = format!("a CHECK or DEFAULT failed: {error}");
    veilql_files::Error {
        kind: FaultKind::Query,
        message,
        remedy: None,
        source: Some(error.into()),
    }
}
