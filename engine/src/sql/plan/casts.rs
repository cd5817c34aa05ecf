//! Fits a query's outputs to the columns that they are for.

use arrow::datatypes::Field;
use datafusion::error::DataFusionError;
use datafusion::logical_expr::expr::Placeholder;
use datafusion::logical_expr::{
    Cast, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Projection,
};

use crate::Result;
use crate::error::OrError;

/// Gives the plan's last outputs the types of `fields`. The cast goes on the expression itself, so
/// that a constant or a parameter is read as one of that type.
pub(crate) fn cast_outputs(plan: LogicalPlan, fields: &[&Field]) -> Result<LogicalPlan> {
    let (outputs, input) = match plan {
        LogicalPlan::Projection(Projection { expr, input, .. }) => (expr, input),
        other => (other.schema().columns().into_iter().map(Expr::from).collect(), other.into()),
    };
    let first = outputs.len() - fields.len();
    let cast = |(position, output): (usize, Expr)| {
        let to = position.checked_sub(first).map(|field| fields[field].data_type());
        let output = match (output.unalias(), to) {
            (Expr::Placeholder(Placeholder { id, field: None }), Some(to)) => {
                let field = Field::new("", to.clone(), true);
                Expr::Placeholder(Placeholder::new_with_field(id, Some(field.into())))
            }
            (output, Some(to)) => match output.cast_to(to, input.schema())? {
                cast @ Expr::Cast(_) => cast,
                // Coercion is yet to come, and may change its type.
                uncast => Expr::Cast(Cast::new(uncast.into(), to.clone())),
            },
            (output, None) => output,
        };
        Ok(output.alias(format!("#{position}")))
    };
    let outputs =
        outputs.into_iter().enumerate().map(cast).collect::<Result<Vec<_>, DataFusionError>>();
    LogicalPlanBuilder::from(input)
        .project(outputs.or_error()?)
        .and_then(|it| it.build())
        .or_error()
}
