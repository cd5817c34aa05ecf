//! Folds constants, and brings conditions into the forms that later rules and scans look for.
//!
//! It stands in for DataFusion's simplifier, several of whose rewrites hold only where there is no
//! NULL (apache/datafusion#24246, #17681). Each of these holds for every value, and none rests on what
//! a schema says of NULLs.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Schema};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::expr::{InList, Like, ScalarFunction};
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    BinaryExpr, Case, Expr, ExprSchemable, LogicalPlan, Operator, binary_expr, lit,
};
use datafusion::optimizer::OptimizerConfig;
use datafusion::physical_expr::create_physical_expr;

use super::Rewritten;
use super::logic;
use crate::casts;
use crate::types::widens;
use crate::walk::map_named;

pub(super) fn simplify(plan: LogicalPlan, config: &dyn OptimizerConfig) -> Rewritten {
    let mut properties = ExecutionProps::new();
    properties.config_options = Some(config.options());
    map_named(plan, |expression, schema| {
        let context = SimplifyContext::builder()
            .with_schema(schema.clone())
            .with_config_options(config.options())
            .with_query_execution_start_time(config.query_execution_start_time());
        Simplifier { context: context.build(), properties: &properties }.all(expression)
    })
}

struct Simplifier<'a> {
    context: SimplifyContext,
    properties: &'a ExecutionProps,
}

impl Simplifier<'_> {
    fn all(&self, expression: Expr) -> Result<Transformed<Expr>> {
        expression.transform_up(|part| self.one(part))
    }

    /// For an expression whose operands are as simple as they get.
    fn one(&self, expression: Expr) -> Result<Transformed<Expr>> {
        let expression = match expression {
            // Some functions, such as `now` and `coalesce`, exist only to be rewritten.
            Expr::ScalarFunction(ScalarFunction { func, args }) => {
                match func.simplify(args, &self.context)? {
                    ExprSimplifyResult::Original(args) => {
                        Expr::ScalarFunction(ScalarFunction { func, args })
                    }
                    ExprSimplifyResult::Simplified(simpler) => {
                        return self.after_rewriting(simpler, func.name());
                    }
                }
            }
            other => other,
        };
        if let Some(constant) = self.folded(&expression) {
            return Ok(Transformed::yes(lit(constant)));
        }
        match expression {
            Expr::Not(operand) => Ok(logic::negated(*operand)),
            Expr::BinaryExpr(binary) if binary.op.is_logic_operator() => {
                Ok(logic::connected(binary))
            }
            Expr::BinaryExpr(binary) if is_comparison(binary.op) => Ok(self.comparison(binary)),
            Expr::InList(list) => Ok(self.membership(list)),
            Expr::Like(like) => Ok(pattern(like)),
            Expr::Case(case) => self.choice(case),
            other => Ok(Transformed::no(other)),
        }
    }

    /// A function may give back a call of itself, which must not be rewritten for ever.
    fn after_rewriting(&self, simpler: Expr, name: &str) -> Result<Transformed<Expr>> {
        let simplest = simpler.transform_up(|part| match &part {
            Expr::ScalarFunction(call) if call.name() == name => {
                Ok(self.folded(&part).map_or(Transformed::no(part), |it| Transformed::yes(lit(it))))
            }
            _ => self.one(part),
        })?;
        Ok(Transformed::yes(simplest.data))
    }

    /// An expression that fails is left as it is, since no row may reach it.
    fn folded(&self, expression: &Expr) -> Option<ScalarValue> {
        let mut operands = 0;
        let walk = expression.apply_children(|operand| {
            operands += 1;
            Ok(if operand.as_literal().is_some() {
                TreeNodeRecursion::Continue
            } else {
                TreeNodeRecursion::Stop
            })
        });
        let is_foldable = match expression {
            Expr::ScalarFunction(_) => !expression.is_volatile_node(),
            Expr::Alias(_)
            | Expr::AggregateFunction(_)
            | Expr::WindowFunction(_)
            | Expr::GroupingSet(_) => false,
            _ => operands > 0,
        };
        if !is_foldable || walk.ok()? == TreeNodeRecursion::Stop {
            return None;
        }
        let one_row = RecordBatchOptions::new().with_row_count(Some(1));
        let row =
            RecordBatch::try_new_with_options(Arc::new(Schema::empty()), Vec::new(), &one_row)
                .ok()?;
        let physical = create_physical_expr(
            expression,
            &DFSchema::empty(),
            self.properties,
            &Default::default(),
        );
        let value = physical.ok()?.evaluate(&row).ok()?.into_array(1).ok()?;
        // A constant is copied for each row, unseen by the limit on a function's results.
        let is_large = value.to_data().get_slice_memory_size().ok()? > 128 << 10;
        ScalarValue::try_from_array(&value, 0).ok().filter(|_| !is_large)
    }

    /// Puts the constant on the right, and in the type of the column.
    fn comparison(&self, BinaryExpr { left, op, right }: BinaryExpr) -> Transformed<Expr> {
        let (left, op, right, swapped) = match op.swap().filter(|_| left.as_literal().is_some()) {
            Some(swapped) if right.as_literal().is_none() => (*right, swapped, *left, true),
            _ => (*left, op, *right, false),
        };
        if op.returns_null_on_null() && right.as_literal().is_some_and(ScalarValue::is_null) {
            return Transformed::yes(lit(ScalarValue::Boolean(None)));
        }
        match self.uncast(&left, std::slice::from_ref(&right)) {
            Some((column, mut constant)) => {
                Transformed::yes(binary_expr(column, op, constant.remove(0)))
            }
            None => Transformed::new_transformed(binary_expr(left, op, right), swapped),
        }
    }

    /// Takes a widening cast off `value`, if the type under it holds each of the constants.
    fn uncast(&self, value: &Expr, constants: &[Expr]) -> Option<(Expr, Vec<Expr>)> {
        let Expr::Cast(cast) = value else { return None };
        let (narrow, wide) =
            (cast.expr.get_type(self.context.schema().as_ref()).ok()?, cast.field.data_type());
        if narrow == DataType::Null || !widens(&narrow, wide) {
            return None;
        }
        let narrowed = |constant: &Expr| {
            let constant = constant.as_literal()?;
            let narrowed = casts::constant(constant, &narrow).ok()?;
            (casts::constant(&narrowed, wide).ok()? == *constant).then(|| lit(narrowed))
        };
        Some((Expr::clone(&cast.expr), constants.iter().map(narrowed).collect::<Option<_>>()?))
    }

    /// Only constants stay in a list. DataFusion takes any item for one that it can evaluate on no
    /// rows, such as a CASE.
    fn membership(&self, InList { expr, list, negated }: InList) -> Transformed<Expr> {
        let (constants, others): (Vec<_>, Vec<_>) =
            list.into_iter().partition(|it| it.as_literal().is_some());
        if others.is_empty() && constants.len() > 1 {
            return match self.uncast(&expr, &constants) {
                Some((column, constants)) => Transformed::yes(column.in_list(constants, negated)),
                None => Transformed::no(expr.in_list(constants, negated)),
            };
        }
        let equals = |item: Expr| {
            self.comparison(BinaryExpr::new(expr.clone(), Operator::Eq, item.into())).data
        };
        let mut tests: Vec<_> = others.into_iter().map(equals).collect();
        match constants.len() {
            0 | 1 => tests.extend(constants.into_iter().map(equals)),
            _ => tests.insert(0, self.membership(InList::new(expr.clone(), constants, false)).data),
        }
        let found = logic::any(tests);
        Transformed::yes(if negated { logic::negated(found).data } else { found })
    }

    /// Drops the branches that a constant condition rules out.
    fn choice(&self, case: Case) -> Result<Transformed<Expr>> {
        if case.expr.is_some()
            || case.when_then_expr.iter().all(|(test, _)| test.as_literal().is_none())
        {
            return Ok(Transformed::no(Expr::Case(case)));
        }
        let null = ScalarValue::try_from(
            Expr::Case(case.clone()).get_type(self.context.schema().as_ref())?,
        )?;
        let (mut branches, mut otherwise) = (Vec::new(), case.else_expr);
        for (test, result) in case.when_then_expr {
            match test.as_literal() {
                Some(ScalarValue::Boolean(Some(true))) => {
                    otherwise = Some(result);
                    break;
                }
                Some(_) => {}
                None => branches.push((test, result)),
            }
        }
        Ok(Transformed::yes(match branches.is_empty() {
            true => otherwise.map_or(lit(null), |it| *it),
            false => Expr::Case(Case::new(None, branches, otherwise)),
        }))
    }
}

pub(super) fn is_comparison(operator: Operator) -> bool {
    use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
    matches!(operator, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom)
}

/// A pattern with no wildcard is a test of equality, which tokens and statistics can serve.
fn pattern(like: Like) -> Transformed<Expr> {
    let text = like.pattern.as_literal().and_then(|it| it.try_as_str()?);
    let is_plain = text.is_some_and(|it| !it.contains(['%', '_', '\\']));
    if !is_plain || like.case_insensitive || like.escape_char.is_some() {
        return Transformed::no(Expr::Like(like));
    }
    let operator = if like.negated { Operator::NotEq } else { Operator::Eq };
    Transformed::yes(binary_expr(*like.expr, operator, *like.pattern))
}
