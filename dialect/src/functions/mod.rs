//! Scalar functions, in place of DataFusion's of the same names. `define` says how one is written.

mod call;
mod case;
mod define;
mod kinds;
mod math;
mod number_pattern;
mod patterns;
mod rounding;
mod template;
mod time;

use std::sync::{Arc, LazyLock};

use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{Expr, ScalarUDF};

pub(crate) use time::table_functions;

static ALL: LazyLock<Vec<Arc<ScalarUDF>>> = LazyLock::new(|| {
    let groups = [case::all(), math::all(), patterns::all(), rounding::all(), time::all()];
    groups.into_iter().flatten().map(|it| Arc::new(it.into())).chain([time::now()]).collect()
});

pub(crate) fn all() -> Vec<Arc<ScalarUDF>> {
    ALL.clone()
}

/// `None` where DataFusion's function is used.
pub(crate) fn named(name: &str) -> Option<Arc<ScalarUDF>> {
    ALL.iter().find(|function| function.name() == name).cloned()
}

/// A call of one of the functions that are defined here.
pub(crate) fn call(name: &'static str, arguments: Vec<Expr>) -> Expr {
    let function = named(name).expect("the name is of one of our functions");
    Expr::ScalarFunction(ScalarFunction::new_udf(function, arguments))
}
