//! Works out the values that a condition stands for: a join's from its small table, and a top-k's
//! from the counts.

use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use futures::future::{BoxFuture, FutureExt, try_join_all};
use futures::{StreamExt, TryStreamExt, stream};
use serde_bytes::ByteBuf;
use tokio::sync::OnceCell;
use veilql_protocol::Fault;
use veilql_protocol::counts::{LONGEST_KEY, first_values};
use veilql_protocol::selection::{Comparison, HostOperator};
use veilql_protocol::values::Values;

use super::{Question, Resolved, Selector, StoredCounts, Test, keys_at, passing};
use crate::job::{Condition, First, SemiJoin, Tokens};
use crate::sealed_file::{SPLITS_AT_ONCE, SealedFile};

/// With more, their counts and tokens would cost about as much as a scan.
const MOST_PARTNERS: usize = 4096;

impl Selector {
    /// `None` if it rules out no row of `files`.
    pub(super) fn resolve<'a>(
        &'a self,
        condition: &'a Condition,
        files: &'a [Arc<SealedFile>],
    ) -> BoxFuture<'a, Result<Option<Resolved>, Fault>> {
        let each = move |parts: &'a [Condition]| {
            try_join_all(parts.iter().map(|part| self.resolve(part, files)))
        };
        async move {
            Ok(match condition {
                _ if files.is_empty() => None,
                Condition::In { tested, values, tokens } => Some(Resolved::Test(Test {
                    tested: *tested,
                    values: values.clone(),
                    question: Question::Constants(tokens.clone()),
                    operator: HostOperator::Filter,
                })),
                Condition::Joins(join) => self.partners(join).await?.map(Resolved::Test),
                Condition::First(first) => threshold(first, files).await?.map(Resolved::Test),
                Condition::All(parts) => {
                    Some(Resolved::All(each(parts).await?.into_iter().flatten().collect()))
                }
                Condition::Any(parts) => {
                    each(parts).await?.into_iter().collect::<Option<_>>().map(Resolved::Any)
                }
            })
        }
        .boxed()
    }

    /// The stage reads the small table itself.
    async fn partners(&self, join: &SemiJoin) -> Result<Option<Test>, Fault> {
        let (mut rows, mut keys, mut is_plain) = (Vec::new(), Vec::new(), false);
        for file in &self.tables[join.table as usize] {
            let own = Vec::from_iter(rows_passing(&join.filter, file).await?.set_indices_u32());
            if keys.len() + own.len() > MOST_PARTNERS {
                return Ok(None);
            }
            if own.is_empty() {
                continue;
            }
            let found = keys_at(file, join.key, join.tested.keying, Some(&own)).await?;
            keys.extend((0..own.len()).filter_map(|row| found.get(row)).map(ByteBuf::from));
            let tokens = file.split.columns.get(&join.key).and_then(|it| it.tokens.as_ref());
            is_plain = tokens.is_some_and(|it| matches!(it.comparison, Comparison::Keys(_)));
            rows.push((file.clone(), own));
        }
        // A key that was cut stands for more values than its token does.
        if join.tested.keying.ordered && keys.iter().any(|key| key.len() >= LONGEST_KEY) {
            return Ok(None);
        }
        let values = Values::among(keys);
        let question = match is_plain {
            true => Question::Constants(Tokens::Shared(values.clone())),
            false => Question::Partners { key: join.key, rows, tokens: OnceCell::new() },
        };
        Ok(Some(Test { tested: join.tested, values, question, operator: HostOperator::SemiJoin }))
    }
}

/// At least those that pass a filter's condition.
fn rows_passing<'a>(
    filter: &'a Condition,
    file: &'a Arc<SealedFile>,
) -> BoxFuture<'a, Result<BooleanBuffer, Fault>> {
    async move {
        let (parts, all) = match filter {
            Condition::In { tested, values, .. } => return passing(file, *tested, values).await,
            Condition::All(parts) => (parts, true),
            Condition::Any(parts) => (parts, false),
            Condition::Joins(_) | Condition::First(_) => {
                return Err(Fault::internal("a small table's filter is more than tests"));
            }
        };
        let each = try_join_all(parts.iter().map(|part| rows_passing(part, file))).await?;
        let joined = each.into_iter().reduce(|a, b| if all { &a & &b } else { &a | &b });
        joined.ok_or_else(|| Fault::internal("a small table's filter is empty"))
    }
    .boxed()
}

/// The values of the first rows, ties included. Splits with no counts are left out, which can only
/// let more values in.
async fn threshold(first: &First, files: &[Arc<SealedFile>]) -> Result<Option<Test>, Fault> {
    let &First { tested, rows, greatest, nulls_first, operator } = first;
    let counted = Vec::from_iter(files.iter().filter_map(|file| StoredCounts::of(file, tested)));
    let nulls = counted.iter().map(|it| it.column.statistics.nulls).fold(0, u32::saturating_add);
    let values = match rows.saturating_sub(if nulls_first { nulls } else { 0 }) {
        0 => Some(Values::none()),
        rows => {
            let extremes = counted.into_iter().map(|stored| {
                stored
                    .counts
                    .extremes(rows, greatest, stored.valid_rows(), move |it| stored.read(it))
            });
            let found = stream::iter(Vec::from_iter(extremes)).buffered(SPLITS_AT_ONCE);
            first_values(found.try_concat().await?, rows, greatest)
        }
    };
    Ok(values.map(|mut values| {
        values.nulls = nulls_first;
        Test { tested, values, question: Question::First { greatest }, operator }
    }))
}
