//! Guesses how many rows an operator gives, and how many different values each column has.
//!
//! As in System R, columns are taken to be independent, and a join's rarer keys to be among the
//! commoner.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::common::JoinType;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateOutputMode};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use datafusion::physical_plan::union::UnionExec;
use veilql_dialect::Plan;
use veilql_protocol::manifest::ColumnStatistics;

use super::selectivity::{UNKNOWN_SHARE, filtered};
use super::{Expr, position_of};
use crate::scan::SealedScanExec;
use crate::shared::SharedScanExec;

/// Of a source that gives no hint.
const UNKNOWN_ROWS: usize = 1000;
/// Keeps a product of many guesses finite.
const MOST_ROWS: f64 = 1e30;

#[derive(Clone, Debug)]
pub(crate) struct Estimate {
    pub rows: f64,
    pub(super) columns: Vec<Values>,
}

/// Of one column.
#[derive(Clone, Copy, Debug)]
pub(super) struct Values {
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
pub(super) struct Origin {
    id: usize,
    rows: f64,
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
    fn new(rows: f64) -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        Self { id: NEXT.fetch_add(1, Ordering::Relaxed), rows, left: rows }
    }
}

impl Values {
    /// As many as there are rows.
    fn unique(origin: Origin) -> Self {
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

    pub(super) fn with_rows(mut self, rows: f64) -> Self {
        self.rows = rows.clamp(1.0, MOST_ROWS);
        for column in &mut self.columns {
            column.distinct = column.distinct.clamp(1.0, self.rows);
            column.origin.left = column.origin.left.min(self.rows);
        }
        self
    }

    fn projected(self, kept: Option<&[usize]>) -> Self {
        let Some(kept) = kept else { return self };
        Self { rows: self.rows, columns: kept.iter().map(|&it| self.columns[it]).collect() }
    }

    /// How many different rows these columns make.
    pub(super) fn groups(&self, columns: impl IntoIterator<Item = usize>) -> f64 {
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

    fn values_of(&self, value: &Expr) -> Values {
        if let Some(position) = position_of(value) {
            return self.columns[position];
        }
        match read_by([value]).as_slice() {
            &[only] => Values { bounds: None, ..self.columns[only] },
            read => Values::unique(Origin::new(self.groups(read.iter().copied()))),
        }
    }

    /// The rows of an inner join on these pairs of keys.
    pub(super) fn matches(&self, right: &Self, keys: &[(Values, Values)]) -> f64 {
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
    pub(super) fn joined(&self, right: &Self, on: &[(usize, usize)], rows: f64) -> Self {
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

/// The positions of the columns that the values read, ascending.
pub(super) fn read_by<'a>(values: impl IntoIterator<Item = &'a Expr>) -> Vec<usize> {
    let mut read =
        Vec::from_iter(values.into_iter().flat_map(collect_columns).map(|it| it.index()));
    read.sort_unstable();
    read.dedup();
    read
}

/// Remembers each node's.
#[derive(Default)]
pub(super) struct Estimates(HashMap<*const (), (Plan, Rc<Estimate>)>);

impl Estimates {
    pub fn of(&mut self, node: &Plan) -> Rc<Estimate> {
        let address = Arc::as_ptr(node).cast();
        if let Some((_, known)) = self.0.get(&address) {
            return known.clone();
        }
        let estimate = self.compute(node);
        let rows = estimate.rows.min(node.fetch().map_or(f64::MAX, |it| it as f64));
        let estimate = Rc::new(estimate.with_rows(rows));
        self.0.insert(address, (node.clone(), estimate.clone()));
        estimate
    }

    fn compute(&mut self, node: &Plan) -> Estimate {
        let inputs = Vec::from_iter(node.children().into_iter().map(|input| self.of(input)));
        let mut estimate = if let Some(scan) = node.downcast_ref::<SealedScanExec>() {
            scan.estimate().clone()
        } else if let Some(shared) = node.downcast_ref::<SharedScanExec>() {
            shared.rows.estimate.clone()
        } else if let Some(filter) = node.downcast_ref::<FilterExec>() {
            filtered(&inputs[0], filter.predicate()).projected(filter.projection().as_deref())
        } else if let Some(projection) = node.downcast_ref::<ProjectionExec>() {
            let columns = projection.expr().iter().map(|it| inputs[0].values_of(&it.expr));
            Estimate { rows: inputs[0].rows, columns: columns.collect() }
        } else if let Some(aggregate) = node.downcast_ref::<AggregateExec>() {
            aggregated(&inputs[0], aggregate)
        } else if let Some(join) = node.downcast_ref::<HashJoinExec>() {
            let all = of_join(&inputs, *join.join_type(), join.on(), join.filter().is_some());
            all.projected(join.projection.as_deref())
        } else if let Some(join) = node.downcast_ref::<NestedLoopJoinExec>() {
            let all = of_join(&inputs, *join.join_type(), &[], join.filter().is_some());
            all.projected(join.projection().as_deref())
        } else if node.is::<CrossJoinExec>() {
            of_join(&inputs, JoinType::Inner, &[], false)
        } else if node.is::<UnionExec>() {
            united(&inputs)
        } else if inputs.len() == 1 || node.is::<ScalarSubqueryExec>() {
            Estimate::clone(&inputs[0])
        } else {
            let statistics =
                StatisticsContext::new().compute(node.as_ref(), &StatisticsArgs::new());
            let rows = statistics.ok().and_then(|it| it.num_rows.get_value().copied());
            Estimate::of_table(rows.unwrap_or(UNKNOWN_ROWS), std::iter::empty())
        };
        // Such as a window's, or an aggregate's results.
        let computed = Values::unique(Origin::new(estimate.rows));
        estimate.columns.resize(node.schema().fields().len(), computed);
        estimate
    }
}

fn aggregated(input: &Estimate, aggregate: &AggregateExec) -> Estimate {
    let group = aggregate.group_expr();
    let keys = || group.expr().iter().map(|(key, _)| key);
    let of_set = |omitted: &Vec<bool>| {
        input.groups(read_by(keys().zip(omitted).filter(|it| !*it.1).map(|it| it.0)))
    };
    let rows = group.groups().iter().map(of_set).sum::<f64>().max(1.0);
    let mut columns = Vec::from_iter(keys().map(|key| input.values_of(key)));
    if aggregate.mode().output_mode() == AggregateOutputMode::Final {
        // Its keys together tell its rows apart, as a table's do.
        columns.iter_mut().for_each(|column| column.origin.rows = rows.max(column.domain));
    }
    Estimate { rows, columns }
}

fn united(inputs: &[Rc<Estimate>]) -> Estimate {
    let rows = inputs.iter().map(|input| input.rows).sum();
    let origin = Origin::new(rows);
    let both = |a: Values, b: Values| Values {
        // Each branch may have a constant of its own.
        distinct: if b.domain <= 1.0 { a.distinct + 1.0 } else { a.distinct.max(b.distinct) },
        domain: if b.domain <= 1.0 { a.domain + 1.0 } else { a.domain.max(b.domain) },
        bounds: a.bounds.zip(b.bounds).map(|(a, b)| (a.0.min(b.0), a.1.max(b.1))),
        origin,
    };
    let column = |position| inputs.iter().map(|input| input.columns[position]).reduce(both);
    Estimate { rows, columns: (0..inputs[0].columns.len()).filter_map(column).collect() }
}

fn of_join(
    sides: &[Rc<Estimate>],
    kind: JoinType,
    on: &[(Expr, Expr)],
    has_filter: bool,
) -> Estimate {
    let (left, right) = (&*sides[0], &*sides[1]);
    let keys = Vec::from_iter(on.iter().map(|(a, b)| (left.values_of(a), right.values_of(b))));
    let pairs = left.matches(right, &keys) * if has_filter { UNKNOWN_SHARE } else { 1.0 };
    // Each of a side's rows has as many partners as the other has rows for a key.
    let matched = |own: &Estimate, other: &Estimate, keys: Vec<usize>| {
        own.rows.min(pairs / (other.rows / other.groups(keys)))
    };
    let of_left = matched(left, right, read_by(on.iter().map(|it| &it.1)));
    let of_right = matched(right, left, read_by(on.iter().map(|it| &it.0)));
    let unmatched =
        |own: &Estimate, matched: f64| (own.rows - matched).max(own.rows * UNKNOWN_SHARE);
    match kind {
        JoinType::Inner => {
            let on = on.iter().filter_map(|(a, b)| position_of(a).zip(position_of(b)));
            left.joined(right, &Vec::from_iter(on), pairs)
        }
        JoinType::Left => left.joined(right, &[], pairs.max(left.rows)),
        JoinType::Right => left.joined(right, &[], pairs.max(right.rows)),
        JoinType::Full => left.joined(right, &[], pairs.max(left.rows + right.rows)),
        JoinType::LeftSemi => left.clone().with_rows(of_left),
        JoinType::RightSemi => right.clone().with_rows(of_right),
        JoinType::LeftAnti => left.clone().with_rows(unmatched(left, of_left)),
        JoinType::RightAnti => right.clone().with_rows(unmatched(right, of_right)),
        JoinType::LeftMark => left.clone(),
        JoinType::RightMark => right.clone(),
    }
}
