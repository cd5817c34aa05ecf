//! Works out the [`Estimate`] of each operator from those of its inputs.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateOutputMode};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use datafusion::physical_plan::union::UnionExec;
use veilql_dialect::Plan;

use super::selectivity::{UNKNOWN_SHARE, filtered};
use super::{Expr, position_of, read_by};
use crate::estimate::{Estimate, Origin, Values};
use crate::scan::SealedScanExec;
use crate::shared::SharedScanExec;

/// Of a source that gives no hint.
const UNKNOWN_ROWS: usize = 1000;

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
        JoinType::LeftMark | JoinType::RightMark => {
            let mut marked = if kind == JoinType::LeftMark { left } else { right }.clone();
            marked.columns.push(Values::unique(Origin::new(2.0)));
            marked
        }
    }
}

impl Estimate {
    fn values_of(&self, value: &Expr) -> Values {
        if let Some(position) = position_of(value) {
            return self.columns[position];
        }
        match read_by([value]).as_slice() {
            &[only] => Values { bounds: None, ..self.columns[only] },
            read => Values::unique(Origin::new(self.groups(read.iter().copied()))),
        }
    }
}
