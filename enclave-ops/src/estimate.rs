//! A guess at how many rows there are, and how many different values each column has.
//!
//! As in System R, columns are taken to be independent, and a join's rarer keys to be among the
//! commoner.

use std::sync::atomic::{AtomicUsize, Ordering};

use veilql_protocol::manifest::ColumnStatistics;

/// Keeps a product of many guesses finite.
const MOST_ROWS: f64 = 1e30;

#[derive(Clone, Debug)]
pub(crate) struct Estimate {
    pub rows: f64,
    pub columns: Vec<Values>,
}

/// Of one column.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Values {
    pub distinct: f64,
    /// How many there were before tests of other columns.
    pub domain: f64,
    /// In units of the integer that Arrow holds.
    pub bounds: Option<(f64, f64)>,
    pub origin: Origin,
}

/// The table or aggregate that a column comes from. Its columns together have no more different
/// values than it has rows.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Origin {
    id: usize,
    pub rows: f64,
    /// How many of them are still there.
    left: f64,
}

/// One column's statistics over all of a table's splits.
pub(crate) struct StoredColumn {
    pub nulls: usize,
    pub bounds: Option<(i128, i128)>,
    distinct: Option<f64>,
}

impl StoredColumn {
    /// From each split's rows and statistics.
    pub fn merged(splits: &[(u32, &ColumnStatistics)]) -> Self {
        let valued = || splits.iter().filter(|(rows, it)| it.nulls < *rows);
        let bounds = valued().map(|(_, it)| it.bounds).collect::<Option<Vec<_>>>();
        let bounds =
            bounds.and_then(|all| all.into_iter().reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))));
        let counts = valued().map(|(_, it)| it.distinct.map(f64::from)).collect::<Option<Vec<_>>>();
        let distinct = counts.map(|counts| {
            let (sum, most) = (counts.iter().sum::<f64>(), counts.into_iter().fold(1.0, f64::max));
            let rows: f64 = valued().map(|(rows, _)| f64::from(*rows)).sum();
            let widths: f64 = valued().filter_map(|(_, it)| it.bounds).map(width).sum();
            // Splits whose bounds lie apart share no value, and those with many repeats share most.
            let apart = bounds.map_or(0.0, |all| width(all) / widths);
            most.max(sum * apart.max(sum / rows).min(1.0))
        });
        Self { nulls: splits.iter().map(|(_, it)| it.nulls as usize).sum(), bounds, distinct }
    }
}

fn width((least, greatest): (i128, i128)) -> f64 {
    greatest as f64 - least as f64 + 1.0
}

impl Origin {
    pub fn new(rows: f64) -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        Self { id: NEXT.fetch_add(1, Ordering::Relaxed), rows, left: rows }
    }
}

impl Values {
    /// As many as there are rows.
    pub fn unique(origin: Origin) -> Self {
        Self { distinct: origin.rows, domain: origin.rows, bounds: None, origin }
    }

    fn width(&self) -> f64 {
        self.bounds.map_or(f64::MAX, |(least, greatest)| greatest - least + 1.0)
    }
}

impl Estimate {
    pub fn of_table(rows: usize, columns: impl Iterator<Item = Option<StoredColumn>>) -> Self {
        let unique = Values::unique(Origin::new((rows as f64).max(1.0)));
        let values = |stored: StoredColumn| {
            let most = stored.bounds.map_or(f64::MAX, width).min(unique.distinct);
            let distinct = stored.distinct.map_or(most, |it| it.min(most));
            let bounds = stored.bounds.map(|(least, greatest)| (least as f64, greatest as f64));
            Values { distinct, domain: distinct, bounds, ..unique }
        };
        Self {
            rows: unique.distinct,
            columns: columns.map(|it| it.map_or(unique, values)).collect(),
        }
    }

    pub fn with_rows(mut self, rows: f64) -> Self {
        self.rows = rows.clamp(1.0, MOST_ROWS);
        for column in &mut self.columns {
            column.distinct = column.distinct.clamp(1.0, self.rows);
            column.origin.left = column.origin.left.min(self.rows);
        }
        self
    }

    pub fn projected(self, kept: Option<&[usize]>) -> Self {
        let Some(kept) = kept else { return self };
        Self { rows: self.rows, columns: kept.iter().map(|&it| self.columns[it]).collect() }
    }

    /// How many different rows these columns make.
    pub fn groups(&self, columns: impl IntoIterator<Item = usize>) -> f64 {
        let (mut seen, mut by_origin) = (Vec::new(), Vec::<(usize, f64)>::new());
        for position in columns {
            let Values { distinct, origin, .. } = self.columns[position];
            match by_origin.iter_mut().find(|(id, _)| *id == origin.id) {
                _ if seen.contains(&position) => {}
                Some((_, groups)) => *groups = (*groups * distinct).min(origin.left.max(*groups)),
                None => by_origin.push((origin.id, distinct)),
            }
            seen.push(position);
        }
        by_origin.into_iter().fold(1.0, |all, (_, groups)| self.rows.min(all * groups))
    }

    /// The rows of an inner join on these pairs of keys.
    pub fn matches(&self, right: &Self, keys: &[(Values, Values)]) -> f64 {
        let spread = |(a, b): &(Values, Values)| {
            // A calendar has many more days than those that a table of sales spans.
            let shared = a.domain.min(b.width()).max(b.domain.min(a.width()));
            shared.max(a.distinct).max(b.distinct)
        };
        // The parts of one key are far from independent.
        let most = keys.iter().map(|(a, b)| a.origin.rows.max(b.origin.rows)).fold(1.0, f64::max);
        self.rows * right.rows / keys.iter().map(spread).fold(1.0, |all, it| most.min(all * it))
    }

    /// Both sides' columns, after an inner join on these.
    pub fn joined(&self, right: &Self, on: &[(usize, usize)], rows: f64) -> Self {
        let mut columns = [&self.columns[..], &right.columns[..]].concat();
        for &(left, right) in on {
            let (a, b) = (columns[left], columns[self.columns.len() + right]);
            for position in [left, self.columns.len() + right] {
                let column = &mut columns[position];
                (column.distinct, column.domain) =
                    (a.distinct.min(b.distinct), a.domain.min(b.domain));
                column.bounds = if a.width() < b.width() { a.bounds } else { b.bounds };
            }
        }
        Self { rows, columns }.with_rows(rows)
    }
}
