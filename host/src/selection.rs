//! Finds the rows of one split whose tokens pass a test. The trusted stage checks the answer.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, BooleanArray};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType, Field, Int32Type, Schema};
use datafusion::common::{Result, exec_datafusion_err};
use futures::{Stream, TryStreamExt};
use parquet::arrow::{ParquetRecordBatchStreamBuilder, ProjectionMask};
use serde_bytes::ByteBuf;
use veilql_exec::raise;
use veilql_exec::split_file::SplitReader;
use veilql_protocol::ore::{Outcome, Right};
use veilql_protocol::selection::{Comparison, TokenSource, TokenTest};
use veilql_protocol::values::Values;

use crate::store::Store;
use crate::token_file::{TokenFile, dictionary_type};

const BATCH_ROWS: usize = 8192;

/// In ascending order.
pub(crate) async fn select(
    store: &Store,
    source: &TokenSource,
    test: &TokenTest,
) -> Result<Vec<u32>> {
    let (values, comparison) = match *test {
        TokenTest::In(ref values) => (values, source.comparison),
        TokenTest::First { rows, greatest, nulls } => {
            return Ok(first(&whole(store, source).await?, rows as usize, greatest, nulls));
        }
    };
    let (mut batches, mut rows, mut next) = (batches(store, source).await?, Vec::new(), 0);
    while let Some(batch) = batches.try_next().await? {
        let passed = match batch.as_dictionary_opt::<Int32Type>() {
            Some(coded) => {
                let entries = passes(coded.values(), comparison, values)?;
                let passed = take(&BooleanArray::from(entries), coded.keys(), None)?;
                match (passed.as_boolean().values(), coded.nulls()) {
                    (passed, None) => passed.clone(),
                    (passed, Some(valid)) if values.nulls => passed | &!valid.inner(),
                    (passed, Some(valid)) => passed & valid.inner(),
                }
            }
            None => passes(&batch, comparison, values)?,
        };
        rows.extend(passed.set_indices_u32().map(|row| next + row));
        next += u32::try_from(passed.len()).map_err(|it| exec_datafusion_err!("{it}"))?;
    }
    Ok(rows)
}

/// NULLs, and rows that the split lacks, are left out.
pub(crate) async fn tokens_at(
    store: &Store,
    source: &TokenSource,
    rows: &[u32],
) -> Result<Vec<ByteBuf>> {
    let batches = whole(store, source).await?;
    let tokens = Vec::from_iter(batches.iter().flatten());
    Ok(rows.iter().filter_map(|&row| *tokens.get(row as usize)?).map(ByteBuf::from).collect())
}

fn passes(column: &ArrayRef, comparison: Comparison, values: &Values) -> Result<BooleanBuffer> {
    let tokens = comparable(column, comparison)?;
    if comparison != Comparison::Ore {
        let token = |row| tokens.is_valid(row).then(|| tokens.value(row));
        return Ok(BooleanBuffer::collect_bool(tokens.len(), |row| values.contains(token(row))));
    }
    let each = tokens.iter().map(|right| Some(has_ore(values, &Right::parse(right?)?)));
    each.collect::<Option<_>>()
        .ok_or_else(|| exec_datafusion_err!("an ORE ciphertext is malformed"))
}

/// The cuts come in no order, which would show that of their constants.
fn has_ore(values: &Values, right: &Right) -> bool {
    let mut passed = 0;
    for (left, side) in values.cuts() {
        passed += usize::from(side.is_passed_by(match right.compare(left) {
            Outcome::Null => return values.nulls,
            Outcome::Less => std::cmp::Ordering::Less,
            Outcome::Equal => std::cmp::Ordering::Equal,
            Outcome::Greater => std::cmp::Ordering::Greater,
        }));
    }
    values.has_after(passed)
}

fn first(batches: &[BinaryViewArray], count: usize, greatest: bool, nulls: bool) -> Vec<u32> {
    let (mut valid, null): (Vec<_>, Vec<_>) =
        batches.iter().flatten().zip(0..).partition(|(token, _)| token.is_some());
    if count < valid.len() {
        valid.select_nth_unstable_by(count, |a, b| if greatest { b.cmp(a) } else { a.cmp(b) });
        valid.truncate(count);
    }
    let chosen = valid.into_iter().chain(null.into_iter().filter(|_| nulls));
    let mut rows = Vec::from_iter(chosen.map(|(_, row)| row));
    rows.sort_unstable();
    rows
}

/// Bytes that compare as the values do.
fn comparable(column: &ArrayRef, comparison: Comparison) -> Result<BinaryViewArray> {
    let Comparison::Keys(keying) = comparison else {
        return Ok(cast(column, &DataType::BinaryView)?.as_binary_view().clone());
    };
    let keys = keying.keys(column).map_err(raise)?;
    Ok((0..column.len()).map(|row| keys.get(row)).collect())
}

async fn whole(store: &Store, source: &TokenSource) -> Result<Vec<BinaryViewArray>> {
    let each = |batch| std::future::ready(comparable(&batch, source.comparison));
    batches(store, source).await?.and_then(each).try_collect().await
}

/// Tokens that repeat come as one dictionary, so that each is tested once.
async fn batches(
    store: &Store,
    source: &TokenSource,
) -> Result<impl Stream<Item = Result<ArrayRef>> + use<>> {
    let split = Arc::new(source.split.clone());
    let (name, chunk) = (source.split.columns.first_key_value())
        .ok_or_else(|| exec_datafusion_err!("a selection names no column"))?;
    let repeats = chunk.distinct.is_some_and(|distinct| distinct <= split.rows / 2);
    let coded = repeats.then(|| Field::new(name, dictionary_type(), true));
    let rows = if repeats { split.rows as usize } else { BATCH_ROWS };
    let wanted = Arc::new(Schema::new(Vec::from_iter(coded)));
    let file = TokenFile { store: store.clone(), split, wanted, filter: Arc::default() };
    let reader = ParquetRecordBatchStreamBuilder::new(SplitReader::new(Arc::new(file))).await?;
    let mask = ProjectionMask::roots(reader.parquet_schema(), [reader.schema().index_of(name)?]);
    let batches = reader.with_projection(mask).with_batch_size(rows).build()?;
    Ok(batches.map_ok(|batch| batch.column(0).clone()).err_into())
}
