//! Sets a query's constant against a stored column, whose type may be another.

use std::collections::HashSet;

use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::expr::{Cast, TryCast};
use datafusion::logical_expr::{Expr, ExprSchemable};
use veilql_dialect::types::widens;
pub(crate) use veilql_enclave_ops::job::position;
use veilql_protocol::Id;

/// The expression without its aliases, and without the casts around it that lose nothing.
pub(crate) fn uncast<'a>(expression: &'a Expr, schema: &DFSchema) -> &'a Expr {
    match expression {
        Expr::Alias(alias) => uncast(&alias.expr, schema),
        Expr::Cast(Cast { expr, field }) | Expr::TryCast(TryCast { expr, field }) => {
            let can_give_null =
                matches!(expression, Expr::TryCast(_)) && field.data_type().is_temporal();
            let keeps_values =
                expr.get_type(schema).is_ok_and(|from| widens(&from, field.data_type()));
            if keeps_values && !can_give_null { uncast(expr, schema) } else { expression }
        }
        _ => expression,
    }
}

/// Each token made for a constant, with the key that it was made under. Short OPE tokens can be
/// the same under two keys.
pub(crate) type Constants = HashSet<(ScalarValue, Id)>;
