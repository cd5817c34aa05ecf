//! Aggregate and window functions, in place of DataFusion's of the same names.

mod arg_extremes;
mod clauses;
mod exclusion;
mod extremes;
mod frequencies;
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

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Float64Type};
use datafusion::common::{Result, plan_err};
use datafusion::functions_aggregate as stock;
use datafusion::functions_window::{lead_lag, ntile, rank, row_number};
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{AggregateUDF, Expr, SortExpr, WindowUDF};

use arg_extremes::ArgExtreme;
use clauses::{Keeps, WithClauses};
#[cfg(feature = "sql")]
pub(crate) use exclusion::EXCLUSIONS;
pub(crate) use exclusion::apply as apply_exclusions;
pub(crate) use extremes::{extreme, is_compound};
use frequencies::OfFrequencies;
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
        (own(ArgExtreme { is_max: false }.into()), Keeps::Sequence),
        (own(ArgExtreme { is_max: true }.into()), Keeps::Sequence),
        (stock::any_value::any_value_udaf(), Keeps::Sequence),
        (stock::array_agg::array_agg_udaf(), Keeps::Sequence),
        (stock::nth_value::nth_value_udaf(), Keeps::Sequence),
        (stock::string_agg::string_agg_udaf(), Keeps::Sequence),
    ];
    let statistics = statistics::all().map(|function| (own(function), Keeps::Summary));
    let frequencies = OfFrequencies::ALL.map(|function| (own(function.into()), Keeps::Values));
    let functions = functions.into_iter().chain(statistics).chain(frequencies);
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
    ranks.into_iter().chain(shifts).chain([exclusion::Excluding.into()]).map(Arc::new).collect()
}

/// A call of one of [`windows`] that has no frame.
pub(crate) fn window_call(
    name: &str,
    arguments: Vec<Expr>,
    partition: Vec<Expr>,
    order: Vec<SortExpr>,
) -> Expr {
    let function = windows().into_iter().find(|it| it.name() == name);
    let mut call = WindowFunction::new(function.expect("the name is of one of ours"), arguments);
    (call.params.partition_by, call.params.order_by) = (partition, order);
    call.into()
}

fn does_not_take<T>(function: &str, arguments: &[DataType]) -> Result<T> {
    let types = Vec::from_iter(arguments.iter().map(crate::types::name));
    plan_err!("{function} does not take ({})", types.join(", "))
}

/// Arrow orders and equates these as SQL does `values`.
fn sort_key(values: &ArrayRef) -> Result<ArrayRef> {
    Ok(match values.data_type() {
        DataType::Interval(_) => Arc::new(crate::casts::nanoseconds::of(values)?),
        float if float.is_floating() => {
            let wide = arrow::compute::cast(values, &DataType::Float64)?;
            Arc::new(
                wide.as_primitive::<Float64Type>()
                    .unary::<_, Float64Type>(|it| plain_nan(it + 0.0)),
            )
        }
        _ => values.clone(),
    })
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
