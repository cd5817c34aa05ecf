//! Which physical expressions may be computed for rows that the statement would not have given them.

use std::sync::Arc;

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Schema};
use datafusion::common::ScalarValue;
use datafusion::physical_expr::expressions::Literal;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};

use crate::operators::arithmetic::{ADD, DIVIDE, MULTIPLY, SUBTRACT};
use crate::walk::never_fails;

/// Whether the expression may raise an error on some row of `schema`, or is volatile.
pub fn can_fail(expression: &Arc<dyn PhysicalExpr>, schema: &Schema) -> bool {
    let call = expression.downcast_ref::<ScalarFunctionExpr>();
    call.is_some_and(|call| !never_fails(call.name()) && !is_safe_arithmetic(call, schema))
        || expression.children().into_iter().any(|part| can_fail(part, schema))
}

/// A decimal result has room for any operands, unless its digits were cut to the most that there are.
fn is_safe_arithmetic(call: &ScalarFunctionExpr, schema: &Schema) -> bool {
    let [left, right] = call.args() else { return false };
    if !left.data_type(schema).is_ok_and(|it| matches!(it, DataType::Decimal128(..))) {
        return false;
    }
    if call.name() == DIVIDE.name {
        let divisor = right.downcast_ref::<Literal>().map(Literal::value);
        return matches!(divisor, Some(ScalarValue::Decimal128(Some(it), ..)) if *it != 0);
    }
    [&ADD, &SUBTRACT, &MULTIPLY].iter().any(|it| it.name == call.name())
        && matches!(*call.return_type(), DataType::Decimal128(digits, _) if digits < DECIMAL128_MAX_PRECISION)
}
