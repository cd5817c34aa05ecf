//! Plans a statement with the types of its parameters, `$1` and so on, and finds those from a plan.

use std::collections::HashSet;
use std::convert::Infallible;
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::expr::Placeholder;
use datafusion::logical_expr::planner::TypePlanner;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};
use datafusion::sql::parser::Statement as AnyStatement;
use datafusion::sql::sqlparser::ast::{self, CastKind, Ident, Statement, Value};

use super::early_types::TypeNames;
use super::walk::visit_expressions_mut;

/// The parameters' own types. Without them DataFusion would plan with the type of what stands
/// beside each, and be wrong about the types above.
#[derive(Clone, Debug, Default)]
pub struct ParameterTypes(pub Vec<DataType>);

impl ParameterTypes {
    /// The planner can be told a type only by a cast. So `$1` is cast to a type named `$1`, and the
    /// cast is then taken out, which leaves the value as bare as a constant would be.
    pub(super) async fn plan(
        self,
        state: &SessionState,
        mut statement: Box<Statement>,
    ) -> Result<LogicalPlan> {
        if self.0.is_empty() {
            return state.statement_to_plan(AnyStatement::Statement(statement)).await;
        }
        let ControlFlow::<Infallible>::Continue(()) =
            visit_expressions_mut(&mut statement, |expression| {
                add_cast(expression);
                ControlFlow::Continue(())
            });
        let types = Arc::new(self);
        let state = SessionStateBuilder::new_from_existing(state.clone());
        let state = state.with_type_planner(types.clone()).build();
        let plan = state.statement_to_plan(AnyStatement::Statement(statement)).await?;
        let uncast = |expression: Expr| expression.transform_down(|part| Ok(types.uncast(part)));
        plan.transform_up_with_subqueries(|node| node.map_expressions(uncast)).data()
    }

    fn of(&self, name: &str) -> Option<FieldRef> {
        Some(Arc::new(Field::new("", self.0.get(parameter_position(name)?)?.clone(), true)))
    }

    fn uncast(&self, expression: Expr) -> Transformed<Expr> {
        if let Expr::Cast(cast) = &expression
            && let Expr::Placeholder(Placeholder { id, .. }) = cast.expr.as_ref()
            && let Some(own) = self.of(id).filter(|own| own.data_type() == cast.field.data_type())
        {
            let typed = Expr::Placeholder(Placeholder::new_with_field(id.clone(), Some(own)));
            return Transformed::new(typed, true, TreeNodeRecursion::Jump);
        }
        Transformed::no(expression)
    }
}

impl TypePlanner for ParameterTypes {
    fn plan_type_field(&self, named: &ast::DataType) -> Result<Option<FieldRef>> {
        self.of(&named.to_string())
            .map_or_else(|| TypeNames.plan_type_field(named), |own| Ok(Some(own)))
    }
}

fn add_cast(expression: &mut ast::Expr) {
    if let ast::Expr::Value(value) = expression
        && let Value::Placeholder(name) = &value.value
    {
        *expression = ast::Expr::Cast {
            data_type: ast::DataType::Custom(Ident::new(name).into(), Vec::new()),
            expr: Box::new(expression.clone()),
            kind: CastKind::Cast,
            array: false,
            format: None,
        };
    }
}

/// Of a parameter such as `$1`, counted from zero.
pub fn parameter_position(name: &str) -> Option<usize> {
    usize::from(name.strip_prefix('$')?.parse::<u16>().ok()?).checked_sub(1)
}

/// The types that `plans` suggest for their parameters.
pub fn inferred_parameters(plans: &[LogicalPlan], count: usize) -> Schema {
    let types: Vec<_> = plans.iter().filter_map(|plan| plan.get_parameter_types().ok()).collect();
    let texts: HashSet<_> = plans.iter().flat_map(text_arguments).collect();
    let field = |name: String| {
        let otherwise = if texts.contains(&name) { DataType::Utf8 } else { DataType::Null };
        let data_type = types.iter().find_map(|it| it.get(&name)?.clone()).unwrap_or(otherwise);
        Field::new(name, data_type, true)
    };
    Schema::new((1..=count).map(|number| field(format!("${number}"))).collect::<Vec<_>>())
}

/// The parameters that are given to a function where it takes text, and no number.
fn text_arguments(plan: &LogicalPlan) -> Vec<String> {
    let mut found = Vec::new();
    let mut note = |part: &Expr, schema: &DFSchema| {
        let Expr::ScalarFunction(call) = part else { return };
        for (position, argument) in call.args.iter().enumerate() {
            let Expr::Placeholder(placeholder) = argument else { continue };
            let takes = |value: ScalarValue| {
                let mut call = call.clone();
                call.args[position] = Expr::Literal(value, None);
                Expr::ScalarFunction(call).get_type(schema).is_ok()
            };
            if takes("".into()) && !takes(0_i64.into()) {
                found.push(placeholder.id.clone());
            }
        }
    };
    let _ = plan.apply_with_subqueries(|node| {
        let schema = merge_schema(&node.inputs());
        node.apply_expressions(|expression| {
            expression.apply(|part| {
                note(part, &schema);
                Ok(TreeNodeRecursion::Continue)
            })
        })
    });
    found
}
