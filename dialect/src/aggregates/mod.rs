//! Aggregate and window functions, in place of DataFusion's of the same names.

mod float_extreme;

use std::sync::Arc;

use datafusion::logical_expr::{AggregateUDF, WindowUDF};

pub(crate) use float_extreme::float_extreme;

pub(crate) fn all() -> Vec<Arc<AggregateUDF>> {
    ["min", "max"].into_iter().filter_map(float_extreme).collect()
}

pub(crate) fn windows() -> Vec<Arc<WindowUDF>> {
    Vec::new()
}
