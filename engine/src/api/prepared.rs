//! A statement that is checked once, and run with many values.

use arrow::datatypes::{Field, Schema, SchemaRef};

use crate::sql::number_parameters;
use crate::{Answer, Database, Output, Parameters, Result};

/// A statement whose names and types have been checked. [`Database::prepare`] makes one.
///
/// Each run is planned again, since its snapshot and its values decide what the host can do for it.
#[derive(Debug)]
pub struct Prepared<'a> {
    database: &'a Database,
    statement: String,
    parameters: Schema,
    result: Option<SchemaRef>,
}

impl Database {
    /// Checks a statement, and describes it, without reading any table.
    ///
    /// ```
    /// # veilql::doc_example!(database {
    /// use veilql::Parameters;
    ///
    /// database.sql("CREATE TABLE visits (member BIGINT, dx TEXT)").await?;
    /// let insert = database.prepare("INSERT INTO visits VALUES ($member, $dx)").await?;
    /// assert_eq!(insert.parameters().field(1).name(), "dx");
    /// let output = insert.run(&Parameters::new().named("member", 17).named("dx", "J45")).await?;
    /// assert_eq!(output.rows_written, Some(1));
    /// # });
    /// ```
    pub async fn prepare(&self, statement: &str) -> Result<Prepared<'_>> {
        let (numbered, names) = number_parameters(statement)?;
        let described = self.unless_cancelled(self.session.describe(&numbered)).await?;
        let fields = described.parameters.fields().iter().zip(names);
        let fields = fields.map(|(field, name)| Field::clone(field).with_name(name));
        let (statement, parameters) = (statement.to_owned(), Schema::new(Vec::from_iter(fields)));
        Ok(Prepared { database: self, statement, parameters, result: described.result })
    }
}

impl Prepared<'_> {
    /// Each under its name or its number, in the order of first use. One has the type `Null` if the
    /// statement gives no hint of another.
    pub fn parameters(&self) -> &Schema {
        &self.parameters
    }

    /// That of its rows, if it returns any. A column's type may change with that of a parameter's value.
    pub fn schema(&self) -> Option<&SchemaRef> {
        self.result.as_ref()
    }

    /// As [`Database::sql_with`].
    pub async fn run(&self, parameters: &Parameters) -> Result<Output> {
        self.database.sql_with(&self.statement, parameters).await
    }

    /// As [`Database::stream_with`].
    pub async fn stream(&self, parameters: &Parameters) -> Result<Answer> {
        self.database.stream_with(&self.statement, parameters).await
    }
}
