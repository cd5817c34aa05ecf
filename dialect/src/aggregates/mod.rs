//! Aggregate and window functions, in place of DataFusion's of the same names.

mod clauses;
mod extremes;
mod gathered;
mod intervals;
mod moments;
mod percentile;
mod ranks;
mod shift;
mod sliding;
mod statistics;
mod sum;
mod totals;

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::functions_aggregate as stock;
use datafusion::functions_window::{lead_lag, ntile, rank, row_number};
use datafusion::logical_expr::{AggregateUDF, WindowUDF};

use clauses::{Keeps, WithClauses};
pub(crate) use extremes::{extreme, is_compound};
use percentile::Percentile;
use ranks::SignedRank;
use shift::Shift;
use sum::Sum;

/// DataFusion's `count`, `first_value` and `last_value` stay. So do its `min` and `max`, until
/// lowering finds a call that needs [`extreme`].
pub(crate) fn all() -> Vec<Arc<AggregateUDF>> {
    let own = |function: AggregateUDF| Arc::new(function);
    let functions = [
        (own(Sum::total().into()), Keeps::Retractable),
        (own(Sum::average().into()), Keeps::Retractable),
        (stock::bit_and_or_xor::bit_and_udaf(), Keeps::Summary),
        (stock::bit_and_or_xor::bit_or_udaf(), Keeps::Summary),
        (stock::bit_and_or_xor::bit_xor_udaf(), Keeps::Summary),
        (stock::bool_and_or::bool_and_udaf(), Keeps::Summary),
        (stock::bool_and_or::bool_or_udaf(), Keeps::Summary),
        (own(Percentile::median().into()), Keeps::Values),
        (own(Percentile::continuous().into()), Keeps::Values),
        (stock::approx_distinct::approx_distinct_udaf(), Keeps::Values),
        (stock::approx_median::approx_median_udaf(), Keeps::Values),
        (stock::approx_percentile_cont::approx_percentile_cont_udaf(), Keeps::Values),
        (stock::any_value::any_value_udaf(), Keeps::Sequence),
        (stock::array_agg::array_agg_udaf(), Keeps::Sequence),
        (stock::nth_value::nth_value_udaf(), Keeps::Sequence),
        (stock::string_agg::string_agg_udaf(), Keeps::Sequence),
    ];
    let statistics = statistics::all().map(|function| (own(function), Keeps::Summary));
    let functions = functions.into_iter().chain(statistics);
    let functions = functions.map(|(function, keeps)| WithClauses::of(function, keeps));
    functions.chain(["min", "max"].into_iter().filter_map(extreme)).collect()
}

pub(crate) fn windows() -> Vec<Arc<WindowUDF>> {
    let ranks = [
        row_number::row_number_udwf(),
        rank::rank_udwf(),
        rank::dense_rank_udwf(),
        ntile::ntile_udwf(),
    ];
    let ranks = ranks.map(|stock| WindowUDF::from(SignedRank(stock)));
    let shifts =
        [lead_lag::lag_udwf(), lead_lag::lead_udwf()].map(|stock| Shift::new(stock).into());
    ranks.into_iter().chain(shifts).map(Arc::new).collect()
}

fn is_number(argument: &DataType) -> bool {
    match argument {
        DataType::Dictionary(_, values) => is_number(values),
        other => other.is_numeric() || other.is_null(),
    }
}

/// A processor's own NaN may be negative, and would then sort first and not equal `'NaN'`.
fn plain_nan(number: f64) -> f64 {
    if number.is_nan() { f64::NAN } else { number }
}
