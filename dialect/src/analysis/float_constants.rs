//! Reads a decimal constant as a float where it meets one.
//!
//! Constants such as `0.1` are exact decimals. Comparing one with a float, DataFusion would cast
//! the *float* to a decimal, which fails on NaN and on large values and rounds small ones to zero.

use arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, lit};
use datafusion::optimizer::AnalyzerRule;

use crate::walk::rewrite_expressions;

/// Must run before DataFusion's type coercion.
#[derive(Debug)]
pub struct FloatConstants;

impl AnalyzerRule for FloatConstants {
    fn name(&self) -> &str {
        "float_constants"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        rewrite_expressions(plan, |part| as_float(part).is_some(), rewrite)
    }
}

fn rewrite(expression: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let is_float =
        |operand: &Expr| operand.get_type(schema).as_ref().is_ok_and(DataType::is_floating);
    let convert = |operand: Expr| {
        Ok(as_float(&operand)
            .map_or(Transformed::no(operand), |float| Transformed::yes(lit(float))))
    };
    let meets_float = match &expression {
        // Arrow's own cast is not correctly rounded.
        Expr::Cast(cast) => cast.field.data_type().is_floating(),
        Expr::BinaryExpr(_)
        | Expr::Between(_)
        | Expr::InList(_)
        | Expr::Case(_)
        | Expr::ScalarFunction(_) => {
            let stop_at_float = |operand: &Expr| {
                Ok(if is_float(operand) {
                    TreeNodeRecursion::Stop
                } else {
                    TreeNodeRecursion::Continue
                })
            };
            expression.apply_children(stop_at_float)? == TreeNodeRecursion::Stop
        }
        _ => false,
    };
    if meets_float { expression.map_children(convert) } else { Ok(Transformed::no(expression)) }
}

fn as_float(expression: &Expr) -> Option<f64> {
    match expression {
        Expr::Negative(inner) => as_float(inner).map(|float| -float),
        Expr::Literal(constant, _) if constant.data_type().is_decimal() => {
            arrow::util::display::array_value_to_string(&constant.to_array().ok()?, 0)
                .ok()?
                .parse()
                .ok()
        }
        _ => None,
    }
}
