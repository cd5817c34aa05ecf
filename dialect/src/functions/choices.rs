//! Functions whose result is one of their arguments. These definitions give the SQL planner a type.
//! `analysis::typing` then casts the arguments, or says why it cannot, and replaces the call.
//!
//! DataFusion's `nvl` would make text of two dates, and floats of two decimals.

use arrow::datatypes::DataType;
use datafusion::logical_expr::binary::comparison_coercion;

use super::define::Function;
use crate::types::{at_most_38_digits, common};

pub(super) fn all() -> Vec<Function> {
    let any = |given: &DataType| Some(given.clone());
    // The results begin at argument `first`.
    let choice = |name, first: usize| {
        Function::named(name).gives_by(move |call| {
            let both = |one: DataType, other: DataType| {
                common(&one, &other).or_else(|| comparison_coercion(&one, &other)).unwrap_or(one)
            };
            let types = call.arg_fields[first..].iter().map(|it| it.data_type().clone());
            Ok(at_most_38_digits(types.fold(DataType::Null, both)))
        })
    };
    vec![
        choice("coalesce", 0).takes_many(&[any]),
        choice("nvl", 0).takes(&[any, any]),
        choice("nvl2", 1).takes(&[any, any, any]),
    ]
}
