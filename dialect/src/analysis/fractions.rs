//! Keeps the fraction of `extract(month FROM day) / 3`.
//!
//! EXTRACT and a few other functions give integers here, as in DuckDB. But DuckDB's `/` never cuts,
//! and in PostgreSQL these results are not integers, so in neither is their quotient cut. They are
//! followed through the plan, and cast to decimals where they are divided.

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    BinaryExpr, Distinct, Expr, ExprSchemable, LogicalPlan, Operator, cast,
};

use crate::walk::node_has;

const SOURCES: [&str; 5] = ["date_part", "round", "trunc", "sign", "factorial"];

/// The functions whose result is of the same kind as one of their arguments.
const CARRIERS: [&str; 6] = ["abs", "coalesce", "greatest", "least", "nullif", "nvl"];
const PICKERS: [&str; 7] = ["min", "max", "first_value", "last_value", "nth_value", "lag", "lead"];

/// Must run before types are settled.
pub(super) fn keep(plan: LogicalPlan) -> Result<LogicalPlan> {
    let divides = |part: &Expr| matches!(part, Expr::BinaryExpr(it) if it.op == Operator::Divide);
    plan.transform_up_with_subqueries(|node| {
        if !node_has(&node, divides) {
            return Ok(Transformed::no(node));
        }
        let (inputs, names) = (Inputs::of(&node), NamePreserver::new(&node));
        let schema = merge_schema(&node.inputs());
        let is_integer = |it: &Expr| it.get_type(&schema).is_ok_and(|kind| kind.is_integer());
        node.map_expressions(|expression| {
            let name = names.save(&expression);
            let rewritten = expression.transform_up(|part| match part {
                Expr::BinaryExpr(BinaryExpr { left, op: Operator::Divide, right })
                    if (inputs.reach(&left) || inputs.reach(&right))
                        && is_integer(&left)
                        && is_integer(&right) =>
                {
                    Ok(Transformed::yes(cast(*left, DataType::Decimal128(20, 0)) / *right))
                }
                other => Ok(Transformed::no(other)),
            })?;
            Ok(rewritten.update_data(|it| name.restore(it)))
        })
    })
    .data()
}

/// The columns of a node's inputs that come from one of the sources.
struct Inputs(Vec<Expr>);

impl Inputs {
    fn of(node: &LogicalPlan) -> Self {
        let columns = node.inputs().into_iter().flat_map(|input| {
            let all = input.schema().columns().into_iter().zip(outputs(input));
            all.filter_map(|(column, is_reached)| is_reached.then_some(column.into()))
        });
        Self(columns.collect())
    }

    fn reach(&self, expression: &Expr) -> bool {
        let first = |arguments: &[Expr]| arguments.first().is_some_and(|it| self.reach(it));
        match expression {
            Expr::Column(_) => self.0.contains(expression),
            Expr::Alias(alias) => self.reach(&alias.expr),
            Expr::Negative(value) => self.reach(value),
            Expr::BinaryExpr(it) if it.op.is_numerical_operators() => {
                self.reach(&it.left) || self.reach(&it.right)
            }
            Expr::Case(case) => {
                let results = case.when_then_expr.iter().map(|(_, then)| then);
                results.chain(&case.else_expr).any(|it| self.reach(it))
            }
            Expr::ScalarFunction(call) if CARRIERS.contains(&call.name()) => {
                call.args.iter().any(|it| self.reach(it))
            }
            Expr::ScalarFunction(call) => SOURCES.contains(&call.name()),
            Expr::AggregateFunction(call) => {
                PICKERS.contains(&call.func.name()) && first(&call.params.args)
            }
            Expr::WindowFunction(call) => {
                PICKERS.contains(&call.fun.name()) && first(&call.params.args)
            }
            Expr::ScalarSubquery(it) => outputs(&it.subquery).contains(&true),
            _ => false,
        }
    }
}

/// For each of the node's columns, whether it comes from one of the sources.
fn outputs(node: &LogicalPlan) -> Vec<bool> {
    let computed: Vec<Expr> = match node {
        LogicalPlan::SubqueryAlias(alias) => return outputs(&alias.input),
        LogicalPlan::Union(union) => {
            let either = |a: Vec<_>, b: Vec<_>| a.iter().zip(b).map(|(a, b)| a | b).collect();
            return union.inputs.iter().map(|it| outputs(it)).reduce(either).unwrap_or_default();
        }
        LogicalPlan::Projection(projection) => projection.expr.clone(),
        LogicalPlan::Distinct(Distinct::On(distinct)) => distinct.select_expr.clone(),
        // The other nodes name an output after the expression or the column that gives it.
        _ => {
            let computes = matches!(node, LogicalPlan::Aggregate(_) | LogicalPlan::Window(_));
            let own = if computes { node.expressions() } else { Vec::new() };
            let own = own.iter().flat_map(|it| match it {
                Expr::GroupingSet(sets) => sets.distinct_expr(),
                other => vec![other],
            });
            let own: Vec<_> = own.map(|it| (it.qualified_name(), it)).collect();
            let source = |column: Column| {
                let is_it =
                    |(table, name): &(_, String)| *table == column.relation && *name == column.name;
                own.iter()
                    .find(|(name, _)| is_it(name))
                    .map_or_else(|| column.clone().into(), |(_, it)| Expr::clone(it))
            };
            node.schema().columns().into_iter().map(source).collect()
        }
    };
    let inputs = Inputs::of(node);
    computed.iter().map(|it| inputs.reach(it)).collect()
}
