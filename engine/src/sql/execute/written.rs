//! What every row that a statement writes goes through: its table's rules, its keys, and RETURNING.

use std::sync::{Arc, Mutex};

use arrow::array::ArrayRef;
use arrow::datatypes::SchemaRef;
use datafusion::logical_expr::LogicalPlan;
use veilql_dialect::syntax::ParameterTypes;
use veilql_protocol::lock;
use veilql_protocol::manifest::Table;

use super::Query;
use super::keys::NewKeys;
use super::parameters::Values;
use super::rules::Rules;
use crate::Result;
use crate::spool::{Batches, Spooler};
use crate::sql::parse::Returning;
use crate::sql::plan::{RowExpressions, RowType};
use crate::storage::Rows;

/// For one statement, or one set of its parameters.
pub(super) struct Written {
    pub rules: Rules,
    pub keys: NewKeys,
    returning: Option<RowExpressions>,
    returned: Returned,
}

/// The rows of a RETURNING clause so far, if there is one.
#[derive(Clone)]
pub(super) struct Returned(Arc<Mutex<(Option<SchemaRef>, Spooler)>>);

impl Returned {
    pub fn new(held_bytes: u64) -> Self {
        Self(Arc::new(Mutex::new((None, Spooler::new(held_bytes)))))
    }

    pub fn finish(&self) -> (Option<SchemaRef>, Batches) {
        let (schema, rows) = &mut *lock(&self.0);
        (schema.take(), rows.finish())
    }
}

impl Written {
    /// `assigned` has the positions of the columns that get values.
    pub async fn new(
        query: &Query<'_>,
        (table, assigned): (&Table, &[usize]),
        returning: Option<(&Returning, &Values, usize)>,
        returned: &Returned,
    ) -> Result<Arc<Self>> {
        let (schema, mut compiled) = (table.schema(), None);
        if let Some((returning, values, set)) = returning {
            let plan =
                values.bind(plan_returning(query, table, returning, values.types()).await?, set)?;
            let row =
                RowType { state: &query.state, name: &returning.table, fields: schema.fields() };
            let expressions = row.compile(plan).map_err(|error| error.within("RETURNING"))?;
            lock(&returned.0).0 = Some(expressions.schema().clone());
            compiled = Some(expressions);
        }
        Ok(Arc::new(Self {
            rules: Rules::of(table, &query.state).await?,
            keys: NewKeys::new(table, assigned, query.held_bytes()),
            returning: compiled,
            returned: returned.clone(),
        }))
    }

    /// The same rows, each noted as it is read.
    pub fn adding(self: &Arc<Self>, rows: Rows) -> Rows {
        let this = self.clone();
        Box::new(rows.map(move |columns| columns.and_then(|it| this.add(&it).map(|()| it))))
    }

    /// Inserted or updated rows, whole.
    pub fn add(&self, columns: &[ArrayRef]) -> Result<()> {
        self.rules.check(columns)?;
        self.keys.add(columns)?;
        self.give_back(columns)
    }

    pub fn give_back(&self, columns: &[ArrayRef]) -> Result<()> {
        let Some(returning) = &self.returning else { return Ok(()) };
        lock(&self.returned.0).1.push(returning.evaluate(columns, columns[0].len())?)
    }
}

pub(super) async fn plan_returning(
    query: &Query<'_>,
    table: &Table,
    returning: &Returning,
    types: ParameterTypes,
) -> Result<LogicalPlan> {
    let schema = table.schema();
    let row = RowType { state: &query.state, name: &returning.table, fields: schema.fields() };
    row.plan(&returning.items, &[], types).await
}
