//! Parameters, written `?` or `$1`. Each value becomes a constant of the plan, and never text.

use std::collections::HashSet;
use std::convert::Infallible;
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::expr::Placeholder;
use datafusion::logical_expr::planner::TypePlanner;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};
use datafusion::sql::parser::Statement as AnyStatement;
use datafusion::sql::sqlparser::ast::{self, CastKind, Ident, Statement, Value};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use veilql_dialect::syntax::TypeNames;

use crate::error::OrError;
use crate::{Error, Result};

pub(crate) const MIXED_PARAMETERS: &str =
    "write all the parameters as ?, or all as $1, $2 and so on";

/// Turns each `?` into `$n`, and returns how many parameters there are.
pub(super) fn number(tokens: &mut [TokenWithSpan]) -> Result<usize> {
    let (mut anonymous, mut highest) = (0, 0);
    for token in tokens {
        match &mut token.token {
            Token::Placeholder(name) if name == "?" => {
                anonymous += 1;
                *name = format!("${anonymous}");
            }
            Token::Placeholder(name) => {
                let unusable =
                    || Error::invalid(format!("write a parameter as ? or $1, not {name}"));
                highest = highest.max(position(name).ok_or_else(unusable)? + 1);
            }
            _ => {}
        }
    }
    if anonymous > 0 && highest > 0 {
        return Err(Error::invalid(MIXED_PARAMETERS));
    }
    Ok(anonymous.max(highest))
}

/// The types that `plans` suggest for their parameters.
pub(super) fn inferred(plans: &[LogicalPlan], count: usize) -> Schema {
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

/// Sets of values, one to a row. A statement with no parameters has one, which is empty.
pub(super) struct Values(Option<RecordBatch>);

impl Values {
    pub fn new(given: Option<RecordBatch>, count: usize) -> Result<Self> {
        match given.as_ref().map_or(0, RecordBatch::num_columns) {
            given if given != count => Err(Error::invalid(format!(
                "the statement's parameters number {count}, and the values given for them {given}"
            ))),
            _ => Ok(Self(given.filter(|_| count > 0))),
        }
    }

    pub fn rows(&self) -> usize {
        self.0.as_ref().map_or(1, RecordBatch::num_rows)
    }

    pub fn types(&self) -> Types {
        let columns = self.0.iter().flat_map(RecordBatch::columns);
        Types(columns.map(|column| column.data_type().clone()).collect())
    }

    pub fn bind_only(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        match self.rows() {
            1 => self.bind(plan, 0),
            _ => Err(Error::invalid("a query takes one value for each of its parameters")),
        }
    }

    pub fn bind(&self, plan: LogicalPlan, row: usize) -> Result<LogicalPlan> {
        let Some(values) = &self.0 else { return Ok(plan) };
        let values = values.columns().iter().map(|column| ScalarValue::try_from_array(column, row));
        plan.with_param_values(values.collect::<Result<Vec<_>, _>>().or_error()?).or_error()
    }
}

/// The parameters' own types. Without them DataFusion would plan with the type of what stands
/// beside each, and be wrong about the types above.
#[derive(Clone, Debug, Default)]
pub(super) struct Types(pub Vec<DataType>);

impl Types {
    /// The planner can be told a type only by a cast. So `$1` is cast to a type named `$1`, and the
    /// cast is then taken out, which leaves the value as bare as a constant would be.
    pub async fn plan(
        self,
        state: &SessionState,
        mut statement: Box<Statement>,
    ) -> datafusion::common::Result<LogicalPlan> {
        if self.0.is_empty() {
            return state.statement_to_plan(AnyStatement::Statement(statement)).await;
        }
        let ControlFlow::<Infallible>::Continue(()) =
            ast::visit_expressions_mut(&mut statement, |expression| {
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
        Some(Arc::new(Field::new("", self.0.get(position(name)?)?.clone(), true)))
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

impl TypePlanner for Types {
    fn plan_type_field(
        &self,
        named: &ast::DataType,
    ) -> datafusion::common::Result<Option<FieldRef>> {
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

fn position(name: &str) -> Option<usize> {
    usize::from(name.strip_prefix('$')?.parse::<u16>().ok()?).checked_sub(1)
}
