//! Makes a plan fast on one machine, from the statistics in the job. No rule changes its rows.
//!
//! The rules run here, and not in the client's planner, so that what the host is sent does not depend
//! on estimates from SEALED values. In order:
//!
//! 1. `join_order` orders inner joins, and gives each join its sides and its mode.
//! 2. `early_aggregation` aggregates before a join, and before a ROLLUP multiplies the rows.
//! 3. The dialect's own rules add exchanges and sorts.
//! 4. `key_filters` gives scans the keys of the joins above them.
//!
//! `estimates` guesses the rows of each operator for the first two.

mod early_aggregation;
mod estimates;
mod grouping_sets;
mod join_order;
mod key_filters;
mod selectivity;

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::collect_columns;
use veilql_dialect::{PhysicalRule, Plan, WholePlan, physical_rules_with};

use crate::estimate::Estimate;
use estimates::Estimates;
pub(crate) use key_filters::add as add_key_filters;

type Expr = Arc<dyn PhysicalExpr>;

pub(crate) fn rules() -> Vec<PhysicalRule> {
    physical_rules_with(vec![
        Arc::new(WholePlan("join_order", join_order::rewrite)),
        Arc::new(WholePlan("early_aggregation", early_aggregation::rewrite)),
    ])
}

pub(crate) fn estimate(plan: &Plan) -> Estimate {
    Estimate::clone(&Estimates::default().of(plan))
}

fn column(schema: &Schema, position: usize) -> Expr {
    Arc::new(Column::new(schema.field(position).name(), position))
}

fn position_of(value: &Expr) -> Option<usize> {
    value.downcast_ref().map(Column::index)
}

/// With `replacement` for each column, by its position.
fn substituted(value: &Expr, replacement: impl Fn(usize) -> Expr) -> Result<Expr> {
    let replace = |part: Expr| match position_of(&part) {
        Some(position) => Ok(Transformed::yes(replacement(position))),
        None => Ok(Transformed::no(part)),
    };
    value.clone().transform_up(replace).data()
}

/// The positions of the columns that the values read, ascending.
fn read_by<'a>(values: impl IntoIterator<Item = &'a Expr>) -> Vec<usize> {
    let mut read =
        Vec::from_iter(values.into_iter().flat_map(collect_columns).map(|it| it.index()));
    read.sort_unstable();
    read.dedup();
    read
}
