//! Scalar functions, in place of DataFusion's of the same names.

use std::sync::Arc;

use datafusion::logical_expr::ScalarUDF;

pub(crate) fn all() -> Vec<Arc<ScalarUDF>> {
    Vec::new()
}
