//! What the filters and joins above a scan will let through. It spares the scan from reading splits,
//! and from coding tokens, that cannot matter.

use std::sync::{Arc, Mutex};

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array, new_null_array};
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::DynamicFilterPhysicalExpr;
use datafusion::physical_expr::utils::{collect_columns, reassign_expr_columns};
use veilql_protocol::host::stored_name;
use veilql_protocol::lock;

use super::OpenTokenFile;
use crate::code_book::{CODE_TYPE, CodeBook, NewTokens};

/// The conditions of one scan. They are added while planning; a join's is filled in once it has read
/// its other side.
#[derive(Debug, Default)]
pub(crate) struct SplitFilter(Mutex<Vec<Condition>>);

#[derive(Clone, Debug)]
struct Condition {
    /// The columns that `test` reads.
    schema: SchemaRef,
    test: Arc<dyn PhysicalExpr>,
    /// Set if it reads one column, and that is coded.
    book: Option<CodeBook>,
}

impl SplitFilter {
    /// `test` is on rows of `schema`, and `book` gives a column's book by its index there.
    pub fn add(
        &self,
        test: &Arc<dyn PhysicalExpr>,
        schema: &Schema,
        book: impl Fn(usize) -> Option<CodeBook>,
    ) -> Result<()> {
        let columns: Vec<_> = collect_columns(test).iter().map(|column| column.index()).collect();
        if columns.iter().all(|&column| book(column).is_none()) {
            return Ok(());
        }
        let fields = columns.iter().map(|&column| schema.field(column).clone().with_nullable(true));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let test = reassign_expr_columns(test.clone(), &schema)?;
        let book = book(columns[0]).filter(|_| columns.len() == 1);
        lock(&self.0).push(Condition { schema, test, book });
        Ok(())
    }

    pub fn tests(&self) -> Vec<Arc<dyn PhysicalExpr>> {
        lock(&self.0).iter().map(|condition| condition.test.clone()).collect()
    }

    /// Once a join has read its other side, a token that is still without a code has no partner.
    /// Its condition then refuses a code beyond those given out, and unless NULLs match, NULL.
    pub fn new_tokens(&self, column: &str) -> Result<NewTokens> {
        let conditions = lock(&self.0).clone();
        for condition in conditions {
            if condition.test.is::<DynamicFilterPhysicalExpr>()
                && condition.schema.index_of(column).is_ok()
                && !condition
                    .passes_any(column, Arc::new(UInt32Array::from(vec![None, Some(u32::MAX)])))?
            {
                return Ok(NewTokens::Ignore);
            }
        }
        Ok(NewTokens::Add)
    }

    pub async fn admits(&self, file: &OpenTokenFile) -> Result<bool> {
        let conditions = lock(&self.0).clone();
        for condition in conditions {
            let column = condition.schema.field(0).name();
            if let Some(book) = &condition.book
                && let Some(codes) = possible_codes(file, stored_name(column), book).await?
                && !condition.passes_any(column, codes)?
                && !condition.passes_any(column, new_null_array(&CODE_TYPE, 1))?
            {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl Condition {
    /// Tests rows that have these codes in `column`, and NULL in any other.
    fn passes_any(&self, column: &str, codes: ArrayRef) -> Result<bool> {
        let columns = self.schema.fields().iter().map(|field| match field.name() == column {
            true => codes.clone(),
            false => new_null_array(field.data_type(), codes.len()),
        });
        let batch = RecordBatch::try_new(self.schema.clone(), columns.collect())?;
        let passed = self.test.evaluate(&batch)?.into_array(batch.num_rows())?;
        Ok(passed.as_boolean_opt().is_none_or(|passed| passed.true_count() > 0))
    }
}

/// Every code that the split can have in `column`, if that is cheap to tell.
async fn possible_codes(
    file: &OpenTokenFile,
    column: &str,
    book: &CodeBook,
) -> Result<Option<ArrayRef>> {
    if let (CodeBook::Ranks(ranks), Some((least, greatest))) = (book, file.bounds(column)) {
        return Ok(Some(Arc::new(UInt32Array::from_iter_values(
            ranks.of(least)..=ranks.of(greatest),
        ))));
    }
    file.few_tokens(column).await?.map(|tokens| book.codes(&tokens, NewTokens::Add)).transpose()
}
