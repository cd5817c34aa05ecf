//! Finds, through a split's keyword indexes, the only rows that can pass a filter.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use veilql_cryptoboxes::keywords::{Keyword, List, Walker};
use veilql_protocol::{Fault, FaultKind};

use crate::job::Search;
use crate::sealed_file::SealedFile;

type ColumnKeyword<'a> = (u32, &'a Keyword);
type Lists<'a> = HashMap<ColumnKeyword<'a>, List>;

/// `None` if the split lacks an index that the search needs, and so must be read whole.
pub(crate) async fn candidates(
    file: &SealedFile,
    search: &Search,
) -> Result<Option<Vec<u32>>, Fault> {
    // A failed read has doomed the job already, and the first fault is the one that is kept.
    let doom = |fault: Fault| match fault.kind {
        FaultKind::Integrity => file.damaged(&fault.message),
        _ => fault,
    };
    walk(file, search).await.map_err(doom)
}

async fn walk(file: &SealedFile, search: &Search) -> Result<Option<Vec<u32>>, Fault> {
    let (mut walkers, mut lists) = (Vec::new(), Lists::new());
    for (column, keywords) in search.keywords() {
        let Some(keyed) = file.split.indexes.get(&column).filter(|it| it.index.is_usable()) else {
            continue;
        };
        let start = keyed.offset;
        let read = move |ranges: Vec<Range<u64>>| async move {
            let cells =
                file.fetch(ranges.iter().map(|it| start + it.start..start + it.end).collect());
            Ok(Vec::from_iter(cells.await?.iter().map(|cell| &cell[..])).concat())
        };
        let (walker, keywords) =
            (Walker::new(&keyed.key, keyed.index.shape, read), Vec::from_iter(keywords));
        let found = walker.look_up(&keywords).await?;
        lists.extend(keywords.into_iter().map(|keyword| (column, keyword)).zip(found));
        walkers.push((column, walker));
    }
    let Some(chosen) = fewest_rows(search, &lists) else { return Ok(None) };

    let mut rows = Vec::new();
    for (column, walker) in walkers {
        let own = chosen.iter().filter(|it| it.0 == column).map(|it| lists[it].clone()).collect();
        rows.extend(walker.rows(own).await?);
    }
    Ok(Some(rows))
}

/// Keywords whose lists between them have every row that the search can find.
fn fewest_rows<'a>(search: &'a Search, lists: &Lists<'a>) -> Option<HashSet<ColumnKeyword<'a>>> {
    match search {
        Search::Keyword { column, keyword } => {
            lists.contains_key(&(*column, keyword)).then(|| [(*column, keyword)].into())
        }
        Search::Parameter { .. } => None,
        Search::All(parts) => (parts.iter().filter_map(|part| fewest_rows(part, lists)))
            .min_by_key(|chosen| chosen.iter().map(|it| lists[it].rows()).sum::<usize>()),
        Search::Any(parts) => {
            let each = parts.iter().map(|part| fewest_rows(part, lists));
            each.collect::<Option<Vec<_>>>().map(|each| each.into_iter().flatten().collect())
        }
    }
}
