//! Gives DataFusion's SQL planner the right types as it goes. It settles some things for good by
//! them, such as the columns of a recursive query, before `analysis` could correct them.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr, TypePlanner};
use datafusion::logical_expr::{Expr, ExprSchemable, Operator};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, ExactNumberInfo, TimezoneInfo};

use crate::operators::arithmetic;
use crate::types::UTC;

/// SQL's names for types, where DataFusion reads them otherwise.
#[derive(Debug)]
pub struct TypeNames;

impl TypePlanner for TypeNames {
    fn plan_type_field(&self, name: &ast::DataType) -> Result<Option<FieldRef>> {
        let data_type = match name {
            ast::DataType::Timestamp(digits, zone) => {
                let unit = match digits {
                    Some(0) => TimeUnit::Second,
                    Some(3) => TimeUnit::Millisecond,
                    // Nanoseconds would end in the year 2262 (apache/datafusion#6653).
                    None | Some(6) => TimeUnit::Microsecond,
                    Some(9) => TimeUnit::Nanosecond,
                    Some(_) => return Ok(None),
                };
                let is_zoned = matches!(zone, TimezoneInfo::WithTimeZone | TimezoneInfo::Tz);
                DataType::Timestamp(unit, is_zoned.then(|| UTC.into()))
            }
            ast::DataType::Float(ExactNumberInfo::Precision(25..)) => DataType::Float64,
            _ => return Ok(None),
        };
        Ok(Some(Arc::new(Field::new("", data_type, true))))
    }
}

/// The arithmetic whose type is not the one that DataFusion would give it.
#[derive(Debug)]
pub(super) struct RetypedArithmetic;

impl ExprPlanner for RetypedArithmetic {
    fn plan_binary_op(
        &self,
        raw: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        let operator = match raw.op {
            BinaryOperator::Plus => Operator::Plus,
            BinaryOperator::Minus => Operator::Minus,
            BinaryOperator::Multiply => Operator::Multiply,
            BinaryOperator::Divide => Operator::Divide,
            BinaryOperator::Modulo => Operator::Modulo,
            _ => return Ok(PlannerResult::Original(raw)),
        };
        // DataFusion works out a parameter's type only beside its own operators. A name that is not
        // yet known may be an alias.
        let known = |operand: &Expr| match operand {
            Expr::Placeholder(parameter) if parameter.field.is_none() => None,
            _ => operand.get_type(schema).ok(),
        };
        Ok(match (arithmetic::of(operator), known(&raw.left), known(&raw.right)) {
            (Some(operation), Some(left), Some(right))
                if arithmetic::is_retyped(operator, &left, &right) =>
            {
                PlannerResult::Planned(operation.call(vec![raw.left, raw.right]))
            }
            _ => PlannerResult::Original(raw),
        })
    }
}
