//! The last pass. It changes nothing, and shares no reasoning with placement: it works out from the
//! manifest what each column of a host subtree holds, and rejects whatever would show more.

use std::collections::HashMap;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DataFusionError, Result};
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator, TableScan};
use veilql_exec::plan::provider_of;
use veilql_exec::{OreComparison, raise};
use veilql_protocol::manifest::Protection;
use veilql_protocol::{Fault, Id};

use crate::constant::Constants;
use crate::lineage::Exposure;
use crate::subtree::{HostInput, TokenTable};
use crate::table::projection;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Holds {
    Tokens(Id),
    /// An ORE column, or the left ciphertexts of a constant for it.
    Ore(Id),
    /// The outcome of comparing tokens.
    Truth,
    Clear,
    Constant,
    Null,
    /// A row reference, or a count that may not be compared: it can only be passed on.
    Opaque,
}

pub(crate) fn check(plan: &LogicalPlan, exposure: &Exposure, constants: &Constants) -> Result<()> {
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node
            && let Some(input) = provider_of::<HostInput>(scan)
        {
            Checker { exposure, constants, columns: HashMap::new() }.plan(&input.plan)?;
        }
        Ok(TreeNodeRecursion::Continue)
    })
    .map(drop)
}

struct Checker<'a> {
    exposure: &'a Exposure,
    constants: &'a Constants,
    /// Names are unique within a subtree.
    columns: HashMap<Column, Holds>,
}

impl Checker<'_> {
    fn plan(&mut self, plan: &LogicalPlan) -> Result<()> {
        plan.inputs().into_iter().try_for_each(|input| self.plan(input))?;
        for (qualifier, field) in plan.schema().iter() {
            if !is_opaque(field.name())
                || qualifier.is_some_and(|qualifier| !is_opaque(&qualifier.to_string()))
            {
                return Err(leak("a name"));
            }
        }
        match plan {
            LogicalPlan::TableScan(scan) => self.scan(scan),
            LogicalPlan::Join(join) => {
                let keys = join.on.iter().map(|(left, right)| left.clone().eq(right.clone()));
                keys.chain(join.filter.clone())
                    .try_for_each(|condition| self.expression(&condition).map(drop))
            }
            LogicalPlan::Projection(_)
            | LogicalPlan::Filter(_)
            | LogicalPlan::Aggregate(_)
            | LogicalPlan::Sort(_)
            | LogicalPlan::EmptyRelation(_) => {
                plan.expressions().iter().try_for_each(|expression| {
                    match self.expression(expression)? {
                        Holds::Constant => Err(leak("a constant")),
                        _ => Ok(()),
                    }
                })
            }
            _ => Err(leak("an operator that is not on the allow-list")),
        }
    }

    fn scan(&mut self, scan: &TableScan) -> Result<()> {
        let tokens = provider_of::<TokenTable>(scan).filter(|_| scan.filters.is_empty());
        let tokens = tokens.ok_or_else(|| leak("a scan of something other than tokens"))?;
        let table = tokens.stored.table();
        for (index, name) in projection(scan).into_iter().zip(scan.projected_schema.columns()) {
            let column =
                table.columns.iter().find(|column| Some(column.id) == tokens.columns[index]);
            let holds = match column.map(|column| (column, &column.protection)) {
                None => Holds::Opaque,
                Some((_, Protection::Det(tokens) | Protection::Ope(tokens))) => {
                    Holds::Tokens(tokens.key)
                }
                Some((column, Protection::Ore(_))) => Holds::Ore(column.key),
                Some((column, Protection::Plain))
                    if self.exposure.allows_plain(table.id, column.id) =>
                {
                    Holds::Clear
                }
                Some(_) => return Err(leak("a column that it may not compute on")),
            };
            self.columns.insert(name, holds);
        }
        Ok(())
    }

    fn expression(&mut self, expression: &Expr) -> Result<Holds> {
        use Holds::{Clear, Constant, Null, Opaque, Ore, Tokens, Truth};
        let mut operands = Vec::new();
        expression.apply_children(|operand| {
            operands.push(match (operand.as_literal(), operands.first()) {
                (Some(token), Some(&holds @ (Tokens(key) | Ore(key))))
                    if self.constants.contains(&(token.clone(), key)) =>
                {
                    holds
                }
                _ => self.expression(operand)?,
            });
            Ok(TreeNodeRecursion::Continue)
        })?;
        let all = |allowed: &[Holds]| operands.iter().all(|operand| allowed.contains(operand));

        Ok(match (expression, operands.first().copied()) {
            (Expr::Column(column), _) => {
                *self.columns.get(column).ok_or_else(|| leak("an unknown column"))?
            }
            (Expr::Literal(constant, _), _) if constant.is_null() => Null,
            (Expr::Literal(..), _) => Constant,
            (Expr::Alias(alias), Some(holds)) if is_opaque(&alias.name) => {
                self.columns.insert(Column::new_unqualified(&alias.name), holds);
                holds
            }
            (Expr::AggregateFunction(call), Some(holds)) => match (call.func.name(), holds) {
                ("count", _) => {
                    if self.exposure.allows_counts() {
                        Clear
                    } else {
                        Opaque
                    }
                }
                ("min" | "max" | "first_value", Tokens(_) | Opaque) | (_, Clear) => holds,
                _ => return Err(leak("an aggregate that tokens cannot serve")),
            },
            (
                Expr::Alias(_)
                | Expr::ScalarSubquery(_)
                | Expr::InSubquery(_)
                | Expr::Exists(_)
                | Expr::SetComparison(_),
                _,
            ) => {
                return Err(leak("a name or a subquery"));
            }
            (Expr::BinaryExpr(BinaryExpr { op, .. }), Some(tokens @ Tokens(_)))
                if is_comparison(*op) && all(&[tokens]) =>
            {
                Truth
            }
            (Expr::InList(_) | Expr::IsNull(_) | Expr::IsNotNull(_), Some(tokens @ Tokens(_)))
                if all(&[tokens, Null]) =>
            {
                Truth
            }
            (_, Some(ore @ Ore(_)))
                if OreComparison::of(expression).is_some()
                    && operands[1] == Opaque
                    && operands[3..].iter().all(|constant| *constant == ore) =>
            {
                Truth
            }
            _ if all(&[Constant, Null]) => Constant,
            _ if all(&[Clear, Constant, Null]) => Clear,
            _ if is_connective(expression) && all(&[Truth, Clear, Null]) => Truth,
            _ => return Err(leak("tokens beside a value in the clear, or under another key")),
        })
    }
}

fn is_comparison(operator: Operator) -> bool {
    use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
    matches!(operator, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom)
}

fn is_connective(expression: &Expr) -> bool {
    matches!(
        expression,
        Expr::BinaryExpr(BinaryExpr { op: Operator::And | Operator::Or, .. })
            | Expr::Not(_)
            | Expr::IsTrue(_)
            | Expr::IsFalse(_)
            | Expr::IsNotTrue(_)
            | Expr::IsNotFalse(_)
    )
}

fn is_opaque(name: &str) -> bool {
    name.split('_').all(|part| {
        let numbered =
            part.strip_prefix(['c', 's', 'v']).is_some_and(|number| number.parse::<u64>().is_ok());
        numbered || part == veilql_protocol::host::REFERENCE_COLUMN
    })
}

fn leak(what: &str) -> DataFusionError {
    raise(Fault::internal(format!(
        "the query was stopped, because its plan would show the host {what}"
    )))
}

#[cfg(test)]
mod tests {
    use datafusion::common::ScalarValue;
    use datafusion::functions_aggregate::expr_fn::sum;
    use datafusion::prelude::{col, lit, upper};

    use super::*;

    #[test]
    fn expressions_that_would_leak_are_rejected() {
        let (key, other_key) = (Id([1; 16]), Id([2; 16]));
        let token = ScalarValue::BinaryView(Some(vec![7; 16]));
        let constants = Constants::from([(token.clone(), key)]);
        let columns = [
            ("c1", Holds::Tokens(key)),
            ("c2", Holds::Tokens(other_key)),
            ("c3", Holds::Clear),
            ("c4", Holds::Ore(key)),
            ("row", Holds::Opaque),
        ];
        let columns = columns.map(|(name, holds)| (Column::new_unqualified(name), holds)).into();
        let mut checker =
            Checker { exposure: &Exposure::default(), constants: &constants, columns };
        let matched = col("c1").eq(lit(token.clone()));

        assert!(checker.expression(&matched.clone().or(upper(col("c3")).eq(lit("A")))).is_ok());
        let ordered = |column, constant| {
            let (ciphertexts, references) = (&col(column), &col("row"));
            OreComparison {
                ciphertexts,
                references,
                operator: Operator::Lt,
                constants: &[constant],
            }
            .call()
            .unwrap()
        };
        assert!(checker.expression(&ordered("c4", lit(token.clone()))).is_ok());
        for leaking in [
            ordered("c4", lit("secret")),
            ordered("c3", lit(token.clone())),
            col("c4").lt(lit(token.clone())),
            col("c1").eq(lit("secret")),
            lit("secret").eq(col("c1")),
            col("c1").in_list(vec![lit(token.clone()), lit("secret")], false),
            col("c2").eq(lit(token)),
            col("c1").eq(col("c3")),
            upper(col("c1")),
            sum(col("c1")),
            matched.eq(lit(true)),
            col("row").eq(lit(5)),
            col("c3").alias("salary"),
            col("salary"),
        ] {
            let error = checker.expression(&leaking).unwrap_err();
            assert!(error.to_string().contains("would show the host"), "{leaking}");
        }
    }
}
