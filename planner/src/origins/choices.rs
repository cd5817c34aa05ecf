//! Finds the stored columns that decide which rows a query gives, or their order. If the rows are
//! stored with tokens, the host sees that choice.
//!
//! A column is left out where the host could make the same choice on its tokens, as in `id = 7` on a
//! DET column: that shows nothing new.

use std::cell::RefCell;

use datafusion::common::Result;
use datafusion::logical_expr::utils::grouping_set_to_exprlist;
use datafusion::logical_expr::{BinaryExpr, Distinct, Expr, JoinType, LogicalPlan, Operator};
use veilql_cryptoboxes::Reveals::{self, Equality, Everything, Nothing, Order};
use veilql_protocol::manifest::Protection;

use super::{Origin, Origins, Protections, Scopes, merged, trace, value};

#[derive(Default)]
pub(crate) struct Choices(RefCell<Protections>);

/// A test, and the origins of all that it compares.
type Pairing<'a> = (&'a Expr, Origins);

impl Choices {
    pub fn finish(self) -> Protections {
        self.0.into_inner()
    }

    /// Notes what the node's own expressions choose. An output that is tested against another column,
    /// as `code` in `dx = code`, then stands for that too, and gets its origins.
    pub fn note(&self, node: &LogicalPlan, scopes: Scopes, outputs: &mut [Origins]) -> Result<()> {
        let by = |key: &Expr, shown| operand(key, scopes).map(|it| self.choose(&it, shown, None));
        let mut pairings = Vec::new();
        match node {
            LogicalPlan::Filter(filter) => self.test(&filter.predicate, scopes, &mut pairings)?,
            LogicalPlan::Join(join) => {
                join.filter.iter().try_for_each(|test| self.test(test, scopes, &mut pairings))?;
                pairings.retain(|_| join.join_type != JoinType::LeftAnti);
            }
            LogicalPlan::Aggregate(aggregate) => {
                let keys = grouping_set_to_exprlist(&aggregate.group_expr)?;
                keys.into_iter().try_for_each(|key| by(key, Equality))?;
            }
            LogicalPlan::Distinct(Distinct::All(_)) => {
                outputs.iter().for_each(|output| self.choose(output, Equality, None));
            }
            LogicalPlan::Sort(sort) => sort.expr.iter().try_for_each(|key| by(&key.expr, Order))?,
            // Its rows come out sorted by its keys.
            LogicalPlan::Window(window) => {
                for call in &window.window_expr {
                    let Expr::WindowFunction(call) = call.clone().unalias_nested().data else {
                        by(call, Everything)?;
                        continue;
                    };
                    let order = call.params.order_by.iter().map(|key| &key.expr);
                    call.params
                        .partition_by
                        .iter()
                        .chain(order)
                        .try_for_each(|key| by(key, Order))?;
                }
            }
            LogicalPlan::TableScan(_)
            | LogicalPlan::Projection(_)
            | LogicalPlan::Union(_)
            | LogicalPlan::Values(_)
            | LogicalPlan::Subquery(_)
            | LogicalPlan::SubqueryAlias(_) => {}
            LogicalPlan::Limit(_) => {
                node.expressions().iter().try_for_each(|it| by(it, Everything))?
            }
            // Of any other node, assume that it chooses by all that it gives.
            _ => outputs.iter().for_each(|output| self.choose(output, Everything, None)),
        }
        for (test, origins) in pairings {
            let named = test.column_refs().into_iter();
            for position in named.filter_map(|column| node.schema().maybe_index_of_column(column)) {
                outputs[position] = merged([&outputs[position], &origins].into_iter());
            }
        }
        Ok(())
    }

    /// For the keys of a join.
    pub fn equate(&self, sides: &[Origins; 2]) {
        self.compare(sides, Equality);
    }

    fn test<'a>(
        &self,
        test: &'a Expr,
        scopes: Scopes,
        pairings: &mut Vec<Pairing<'a>>,
    ) -> Result<()> {
        use Operator::{And, Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq, Or};
        let all = |others: &[&Expr]| -> Result<Origins> {
            let each = others.iter().map(|other| operand(other, scopes));
            Ok(merged(each.collect::<Result<Vec<_>>>()?.iter()))
        };
        let (subject, others, shown): (&Expr, _, _) = match test {
            Expr::BinaryExpr(BinaryExpr { left, op: And | Or, right }) => {
                return [left, right]
                    .into_iter()
                    .try_for_each(|it| self.test(it, scopes, pairings));
            }
            Expr::Not(inner)
            | Expr::IsTrue(inner)
            | Expr::IsFalse(inner)
            | Expr::IsNotTrue(inner)
            | Expr::IsNotFalse(inner) => return self.test(inner, scopes, pairings),
            Expr::BinaryExpr(BinaryExpr {
                left,
                op: Eq | NotEq | IsDistinctFrom | IsNotDistinctFrom,
                right,
            }) => (left, all(&[right])?, Equality),
            Expr::BinaryExpr(BinaryExpr { left, op: Lt | LtEq | Gt | GtEq, right }) => {
                (left, all(&[right])?, Order)
            }
            Expr::Between(range) => (&range.expr, all(&[&range.low, &range.high])?, Order),
            Expr::InList(list) => (&list.expr, all(&Vec::from_iter(&list.list))?, Equality),
            Expr::InSubquery(test) => {
                (&test.expr, merged(trace(&test.subquery.subquery, scopes)?.iter()), Equality)
            }
            Expr::IsNull(inner) | Expr::IsNotNull(inner) => (inner, Origins::new(), Equality),
            // Unless it is a column by itself, its value counts as computed.
            other => (other, Origins::new(), Equality),
        };
        let sides = [operand(subject, scopes)?, others];
        self.compare(&sides, shown);
        pairings.push((test, merged(sides.iter())));
        Ok(())
    }

    fn compare(&self, [left, right]: &[Origins; 2], shown: Reveals) {
        self.choose(left, shown, Some(right));
        self.choose(right, shown, Some(left));
    }

    /// The choice shows this much of the columns, and all that the host sees of those that they are
    /// set `against`.
    fn choose(&self, origins: &Origins, shown: Reveals, against: Option<&Origins>) {
        let others = || against.into_iter().flatten().filter_map(|(_, it)| it.protection.as_ref());
        let is_with_constants = against.is_some() && others().next().is_none();
        let shown = others().map(reveals).fold(shown, Reveals::max);
        for ((label, _), Origin { protection, is_computed }) in origins {
            let Some(protection) = protection else { continue };
            let own = match protection {
                Protection::Ore(_) if is_with_constants => Order,
                other => reveals(other),
            };
            if own < if *is_computed { Everything } else { shown } {
                self.0.borrow_mut().insert(label.clone(), protection.clone());
            }
        }
    }
}

/// `lower(email)` is what tokens with LOWER are of.
fn operand(expression: &Expr, scopes: Scopes) -> Result<Origins> {
    if let Expr::ScalarFunction(call) = expression
        && let ("lower", [text @ Expr::Column(_)]) = (call.name(), &call.args[..])
    {
        let origins = value(text, scopes)?;
        let is_lowered = |it: &Origin| it.protection.as_ref()?.tokens().map(|tokens| tokens.lower);
        if origins.values().all(|origin| is_lowered(origin) == Some(true)) {
            return Ok(origins);
        }
    }
    value(expression, scopes)
}

fn reveals(protection: &Protection) -> Reveals {
    match protection {
        Protection::Sealed | Protection::Keywords(_) | Protection::Ore(_) => Nothing,
        Protection::Det(_) => Equality,
        Protection::Ope(_) => Order,
        Protection::Plain => Everything,
    }
}
