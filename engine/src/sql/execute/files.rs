//! The client's own files, in a query and as the target of COPY. A file's rows go into the sealed job,
//! as those of VALUES do.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema};
use arrow::error::ArrowError;
use datafusion::datasource::MemTable;
use datafusion::logical_expr::LogicalPlan;
use veilql_files::read::{ReadOptions, Surveyed, Target};
use veilql_planner::MAX_INLINE_BYTES;
use veilql_protocol::manifest::Table;

use super::Query;
use crate::error::OrError;
use crate::spool::local_files;
use crate::sql::parse::{Export, LocalFile};
use crate::storage::Rows;
use crate::{Answer, Error, ErrorKind, Result, runtime};

/// Also returns what was assumed in reading it.
pub(super) fn read(LocalFile { pattern, options }: LocalFile) -> Result<(MemTable, Vec<String>)> {
    let in_sql = |error| match Error::from(error) {
        error if error.kind() == ErrorKind::Invalid && error.remedy().is_none() => error
            .with_remedy("a query gives an option as in read_file('FILE', date_format = 'dmy')"),
        error => error,
    };
    let input = local_files(vec![pattern.clone().into()]);
    let surveyed = input.survey(&ReadOptions::parse(&options)?, None).map_err(in_sql)?;
    let (fields, notices) = (surveyed.fields(), surveyed.notices());
    let schema = Arc::new(Schema::new(fields.clone()));
    let (mut batches, mut bytes) = (Vec::new(), 0);
    for columns in surveyed.rows(Target::fields(&fields)) {
        let batch = RecordBatch::try_new(schema.clone(), columns.map_err(in_sql)?);
        let batch = batch.map_err(Error::rejected)?;
        bytes += batch.get_array_memory_size();
        if bytes > MAX_INLINE_BYTES {
            return Err(Error::invalid(format!(
                "{} has more than {} MiB of rows: load it into a table",
                pattern,
                MAX_INLINE_BYTES >> 20
            )));
        }
        batches.push(batch);
    }
    Ok((MemTable::try_new(schema, vec![batches]).or_error()?, notices))
}

/// An input's rows in the columns of `table`.
pub(crate) fn rows_for(
    table: &Table,
    input: Box<dyn Surveyed>,
    set_up: impl FnOnce(&mut Target),
) -> Rows {
    let columns = table.columns.iter().map(|it| (Field::clone(&it.field), it.max_characters));
    let mut target = Target::new(columns);
    set_up(&mut target);
    Box::new(input.rows(target).map(|columns| Ok(columns?)))
}

/// The file is not touched until the rows are verified.
pub(super) async fn export(
    Export { path, format }: Export,
    query: &Query<'_>,
    plan: &LogicalPlan,
) -> Result<Answer> {
    query.engine().own_files.check_output(&path, &[])?;
    let Answer { schema, batches, receipt, .. } = query.run(plan).await?;
    let schema = schema.unwrap_or_else(|| plan.schema().inner().clone());
    let rows = batches.num_rows();
    let batches =
        batches.iter().map(|batch| batch.map_err(|it| ArrowError::ExternalError(it.into())));
    let mut notices = vec![format!("rows written to {}, in the clear: {rows}", path.display())];
    let guarded = runtime::blocking(move || Ok(format.save(&schema, batches, &path)?)).await?;
    notices.extend((guarded > 0).then(|| {
        format!("values given a leading ', so that no spreadsheet runs them: {guarded}; (RAW) leaves it out")
    }));
    Ok(Answer { notices, ..Answer::empty(receipt) })
}
