//! Scalar functions, in place of DataFusion's of the same names. `define` says how one is written.

mod call;
mod case;
mod choices;
mod define;
mod formatting;
mod json;
mod kinds;
mod lists;
mod matching;
mod math;
mod number_pattern;
mod patterns;
mod rounding;
mod template;
mod text;
mod time;
mod whole_numbers;

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{Expr, ScalarUDF};

pub(crate) use time::table_functions;

static ALL: LazyLock<BTreeMap<String, Arc<ScalarUDF>>> = LazyLock::new(|| {
    let groups = [
        // First, so that the others take their place.
        define::Function::overloaded().collect(),
        case::all(),
        choices::all(),
        formatting::all(),
        json::all(),
        lists::all(),
        matching::all(),
        math::all(),
        patterns::all(),
        rounding::all(),
        text::all(),
        time::all(),
        whole_numbers::all(),
    ];
    let all = groups.into_iter().flatten().map(|it| Arc::new(it.into())).chain([time::now()]);
    all.map(|it| (it.name().to_owned(), it)).collect()
});

pub(crate) fn all() -> Vec<Arc<ScalarUDF>> {
    ALL.values().cloned().collect()
}

/// `None` where DataFusion's function is used.
pub(crate) fn named(name: &str) -> Option<Arc<ScalarUDF>> {
    ALL.get(name).cloned()
}

/// A call of one of the functions that are defined here.
pub(crate) fn call(name: &'static str, arguments: Vec<Expr>) -> Expr {
    let function = named(name).expect("the name is of one of our functions");
    Expr::ScalarFunction(ScalarFunction::new_udf(function, arguments))
}
