//! Makes one call of a long chain of arithmetic, such as a sum of 1,000 columns.
//!
//! A call inside a call takes stack to send and to run, and the enclave's cannot grow.

use arrow::array::AsArray;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue, plan_datafusion_err, plan_err};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, lit};

use crate::operation::{Nulls, Operand, Operation};
use crate::operators::arithmetic;
use crate::walk::{map_named, node_has};

const LONG: usize = 16;

/// Takes a value of the result's type, the operators with spaces between, and then the operands.
pub(crate) static CHAIN: Operation = Operation {
    name: "checked_chain",
    symbol: None,
    types: |operands| match operands {
        [result, _, _, ..] => Ok((operands.to_vec(), result.clone())),
        _ => plan_err!("checked_chain takes a type, operators and operands"),
    },
    nulls: Nulls::WithAnyOperand,
    run: |operands, _| {
        let symbols = operands[1].values.as_string_opt::<i32>().map_or("", |it| it.value(0));
        let step = |left: Operand, (symbol, right): (&str, &Operand)| {
            let found = arithmetic::ALL.iter().find(|(_, it)| it.symbol == Some(symbol));
            let (_, operation) =
                found.ok_or_else(|| plan_datafusion_err!("no operator {symbol}"))?;
            let types = [&left, right].map(|it| it.values.data_type().clone());
            let (wanted, result) = (operation.types)(&types)?;
            if wanted != types {
                return plan_err!("the operands of {symbol} do not have its types");
            }
            let is_constant = left.is_constant && right.is_constant;
            Ok(Operand { values: (operation.run)(&[left, right.clone()], &result)?, is_constant })
        };
        Ok(symbols.split(' ').zip(&operands[3..]).try_fold(operands[2].clone(), step)?.values)
    },
};

pub(super) fn rewrite(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewritten = plan.transform_up_with_subqueries(|node| match node_has(&node, is_long) {
        true => map_named(node, |whole, schema| whole.transform_down(|part| flatten(part, schema))),
        false => Ok(Transformed::no(node)),
    });
    rewritten.data()
}

/// The operator and the left operand, if it is arithmetic.
fn last_step(expression: &Expr) -> Option<(&'static str, &Expr)> {
    arithmetic::ALL.iter().find_map(|(_, it)| it.symbol.zip(it.operands(expression)?.first()))
}

fn is_long(expression: &Expr) -> bool {
    std::iter::successors(last_step(expression), |(_, left)| last_step(left)).nth(LONG).is_some()
}

fn flatten(mut chain: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    if !is_long(&chain) {
        return Ok(Transformed::no(chain));
    }
    let model = lit(ScalarValue::new_default(&chain.get_type(schema)?)?);
    let (mut symbols, mut operands) = (Vec::new(), Vec::new());
    while let Some((symbol, _)) = last_step(&chain)
        && let Expr::ScalarFunction(ScalarFunction { args, .. }) = &mut chain
    {
        symbols.push(symbol);
        operands.extend(args.pop());
        chain = args.pop().unwrap_or_default();
    }
    symbols.reverse();
    operands.extend([chain, lit(symbols.join(" ")), model]);
    operands.reverse();
    Ok(Transformed::yes(CHAIN.call(operands)))
}
