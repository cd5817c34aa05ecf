//! Checked selection: the host finds a scan's rows by their tokens, and the stage proves that it left
//! none out.
//!
//! For each split the stage reads the sealed counts, and so knows how many rows pass a test. If the
//! host's rows are all different, are that many, and each passes on its sealed value, they are
//! exactly those rows. The scan then reads no others. The plan's own filter, join or sort stays above
//! it, so a selection may give too many rows, and never too few.
//!
//! `resolve` turns joins and top-k into tests, `cost` decides what is worth doing, and `check` asks
//! the host. Only columns that are not SEALED steer any of it.

mod check;
mod cost;
mod resolve;

use std::ops::Range;
use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use bytes::Bytes;
use datafusion::common::runtime::SpawnedTask;
use futures::future::{BoxFuture, FutureExt, try_join_all};
use futures::{StreamExt, TryStreamExt, stream};
use serde_bytes::ByteBuf;
use tokio::sync::OnceCell;
use veilql_protocol::Fault;
use veilql_protocol::counts::{Counts, Keying, RowKeys};
use veilql_protocol::hash_tree::HashTree;
use veilql_protocol::selection::HostOperator;
use veilql_protocol::values::Values;

use crate::job::{Condition, KeyedColumn, Settings, Tested, Tokens};
use crate::sealed_file::{SPLITS_AT_ONCE, SealedFile, Tables};
use cost::{Costs, Finder};

/// What one scan selects by.
#[derive(Debug)]
pub(crate) struct Selector {
    pub condition: Condition,
    /// Those that the scan reads.
    pub columns: Vec<u32>,
    pub tables: Tables,
    pub settings: Settings,
}

/// The only rows of a split that the scan need read.
pub(crate) struct Selected {
    /// In any order, and perhaps repeated.
    pub rows: Vec<u32>,
    pub by_host: Vec<HostOperator>,
}

/// A [`Condition`] whose values are all known.
enum Resolved {
    Test(Test),
    All(Vec<Self>),
    Any(Vec<Self>),
}

struct Test {
    tested: Tested,
    values: Values,
    question: Question,
    operator: HostOperator,
}

/// How a test is put to the host.
enum Question {
    Constants(Tokens),
    /// The tokens that `key` has in these rows of another table, which the host is asked for once.
    Partners {
        key: u32,
        rows: Vec<(Arc<SealedFile>, Vec<u32>)>,
        tokens: OnceCell<Values>,
    },
    First {
        greatest: bool,
    },
}

impl Selector {
    /// For each split; `None` where it is to be read whole.
    pub async fn select(
        &self,
        files: Vec<Arc<SealedFile>>,
    ) -> Result<Vec<Option<Selected>>, Fault> {
        let costs = |file: &SealedFile| Costs::of(file, &self.columns, self.settings);
        let worthwhile = Vec::from_iter(files.iter().filter(|it| costs(it).is_some()).cloned());
        let resolved = self.resolve(&self.condition, &worthwhile).await?.map(Arc::new);
        let each = files.into_iter().map(|file| (resolved.clone().zip(costs(&file)), file));
        // Each on a task of its own, since planning has one thread.
        let spawn = |(work, file): (Option<(Arc<Resolved>, Costs)>, Arc<SealedFile>)| async move {
            let Some((resolved, costs)) = work else { return Ok(None) };
            let task = SpawnedTask::spawn(async move { select_in(&file, &resolved, costs).await });
            task.join_unwind().await.map_err(Fault::internal)?
        };
        let each = Vec::from_iter(each.map(spawn));
        stream::iter(each).buffered(SPLITS_AT_ONCE).try_collect().await
    }
}

async fn select_in(
    file: &Arc<SealedFile>,
    resolved: &Resolved,
    costs: Costs,
) -> Result<Option<Selected>, Fault> {
    let Some(mut arms) = rarest(resolved, file, costs).await? else { return Ok(None) };
    arms.retain(|arm| arm.rows > 0);
    let Some(finders) = costs.finders(&arms) else { return Ok(None) };
    let mut selected = Selected { rows: Vec::new(), by_host: Vec::new() };
    for (Counted { test, rows, column, .. }, finder) in arms.into_iter().zip(finders) {
        selected.rows.extend(match (finder, &column.tokens) {
            (Finder::Host, Some(tokens)) => {
                selected.by_host.push(test.operator);
                check::from_host(file, test, tokens, rows).await?
            }
            _ => passing(file, test.tested, &test.values).await?.set_indices_u32().collect(),
        });
    }
    selected.by_host.sort_unstable();
    selected.by_host.dedup();
    Ok(Some(selected))
}

/// A test, and how many rows of one split pass it.
struct Counted<'a> {
    test: &'a Test,
    column: &'a KeyedColumn,
    counts: Counts,
    rows: u32,
}

/// Tests that between them pass every row that `resolved` does: of an AND its rarest part, and of an
/// OR each part.
fn rarest<'a>(
    resolved: &'a Resolved,
    file: &'a SealedFile,
    costs: Costs,
) -> BoxFuture<'a, Result<Option<Vec<Counted<'a>>>, Fault>> {
    let each = move |parts: &'a [_]| try_join_all(parts.iter().map(|it| rarest(it, file, costs)));
    let rows = |arms: &Vec<Counted>| arms.iter().map(|arm| u64::from(arm.rows)).sum::<u64>();
    async move {
        Ok(match resolved {
            Resolved::Test(test) => count(test, file, costs).await?.map(|it| vec![it]),
            Resolved::All(parts) => each(parts).await?.into_iter().flatten().min_by_key(rows),
            Resolved::Any(parts) => {
                let each = each(parts).await?.into_iter().collect::<Option<Vec<_>>>();
                each.map(|each| each.into_iter().flatten().collect())
            }
        })
    }
    .boxed()
}

async fn count<'a>(
    test: &'a Test,
    file: &'a SealedFile,
    costs: Costs,
) -> Result<Option<Counted<'a>>, Fault> {
    let Some(stored) = StoredCounts::of(file, test.tested) else { return Ok(None) };
    let StoredCounts { column, counts, tree, .. } = stored;
    if !costs.may_count(counts, tree.leaf_bytes, &test.values) {
        return Ok(None);
    }
    let labelled = (!counts.keying.ordered).then(|| {
        let keys = test.values.cuts().iter().step_by(2).map(|(key, _)| &key[..]);
        let labels = column.key.labels(keys).into_iter().map(ByteBuf::from);
        let labelled = Values::among(labels.collect());
        if test.values.has_least { labelled.others() } else { labelled }
    });
    let values = labelled.as_ref().unwrap_or(&test.values);
    let valid = counts.count(values, stored.valid_rows(), |it| stored.read(it)).await?;
    let nulls = if test.values.nulls { column.statistics.nulls } else { 0 };
    Ok(Some(Counted { test, column, counts, rows: valid + nulls }))
}

/// The table of counts of one column of one split.
#[derive(Clone, Copy)]
struct StoredCounts<'a> {
    file: &'a SealedFile,
    column: &'a KeyedColumn,
    counts: Counts,
    id: u32,
    tree: HashTree,
}

impl<'a> StoredCounts<'a> {
    fn of(file: &'a SealedFile, tested: Tested) -> Option<Self> {
        let column = file.split.columns.get(&tested.column)?;
        let counts = column.counts.filter(|counts| counts.keying == tested.keying)?;
        Some(Self { file, column, counts, id: tested.column, tree: file.split.tree? })
    }

    fn valid_rows(self) -> u32 {
        self.file.split.rows - self.column.statistics.nulls
    }

    async fn read(self, ranges: Vec<Range<u64>>) -> Result<Vec<Bytes>, Fault> {
        self.file.counts(self.id, ranges).await
    }
}

/// The rows that have one of `values`, found in the stage by reading the whole column.
async fn passing(
    file: &Arc<SealedFile>,
    tested: Tested,
    values: &Values,
) -> Result<BooleanBuffer, Fault> {
    let keys = keys_at(file, tested.column, tested.keying, None).await?;
    Ok(BooleanBuffer::collect_bool(file.split.rows as usize, |row| values.contains(keys.get(row))))
}

async fn keys_at(
    file: &Arc<SealedFile>,
    column: u32,
    keying: Keying,
    rows: Option<&[u32]>,
) -> Result<RowKeys, Fault> {
    keying.keys(&file.column(column, rows).await.map_err(|error| veilql_exec::fault_of(&error))?)
}
