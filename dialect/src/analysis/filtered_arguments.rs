//! Keeps the rows that an aggregate's FILTER drops from an argument that can fail.
//!
//! DataFusion computes the arguments for every row first (apache/datafusion#24443).

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{Expr, LogicalPlan, when};

use crate::walk::{can_fail, rewrite_and_retype};

pub(super) fn guard(plan: LogicalPlan) -> Result<LogicalPlan> {
    rewrite_and_retype(plan, |call, _| expression(call), Ok)
}

fn expression(mut call: Expr) -> Result<Transformed<Expr>> {
    let (filter, arguments): (_, Vec<_>) = match &mut call {
        Expr::AggregateFunction(call) => {
            let keys = call.params.order_by.iter_mut().map(|key| &mut key.expr);
            (&call.params.filter, call.params.args.iter_mut().chain(keys).collect())
        }
        Expr::WindowFunction(call) => (&call.params.filter, call.params.args.iter_mut().collect()),
        _ => return Ok(Transformed::no(call)),
    };
    let mut changed = false;
    // A volatile filter would choose other rows the second time.
    if let Some(filter) = filter.as_deref().filter(|it| !it.is_volatile()) {
        for argument in arguments.into_iter().filter(|it| it.any_column_refs() && can_fail(it)) {
            *argument = when(filter.clone(), std::mem::take(argument)).end()?;
            changed = true;
        }
    }
    Ok(Transformed::new_transformed(call, changed))
}
