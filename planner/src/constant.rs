//! Sets a query's constant against a stored column, whose type may be another.

use std::collections::HashSet;

use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::expr::{Cast, TryCast};
use datafusion::logical_expr::{Expr, ExprSchemable};
use veilql_dialect::types::widens;
use veilql_protocol::Id;
use veilql_protocol::canonical::{Position, locate};
use veilql_protocol::manifest::Encoding;

/// `None` for NULL, and for the floats on which DataFusion's operators disagree.
pub(crate) fn position(constant: &ScalarValue, encoding: Encoding) -> Option<Position> {
    let usable = match *constant {
        ScalarValue::Float32(Some(float)) => float != 0.0 && !float.is_nan(),
        ScalarValue::Float64(Some(float)) => float.abs() >= f64::from(f32::MIN_POSITIVE),
        ScalarValue::Float16(_) => false,
        _ => !constant.is_null(),
    };
    locate(&constant.to_array().ok().filter(|_| usable)?, encoding)
}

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
