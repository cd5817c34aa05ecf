//! Guesses what share of a table's rows pass a filter on tokens, so that joins build on the right
//! side. DataFusion guesses from the bounds of values, which tokens do not have.
//!
//! The rules are System R's (Selinger et al., 1979).

use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use veilql_dialect::Plan;

const UNKNOWN_EQUALITY: f64 = 0.1;
const OPEN_RANGE: f64 = 1.0 / 3.0;
const ANY_OTHER: f64 = 0.5;

pub fn estimated_rows(plan: &Plan) -> Option<usize> {
    let statistics =
        StatisticsContext::new().compute(plan.as_ref(), &StatisticsArgs::new()).ok()?;
    statistics.num_rows.get_value().copied()
}

/// `distinct` gives the number of different tokens in a column.
pub(crate) fn selectivity(filter: &Expr, distinct: &impl Fn(&str) -> Option<usize>) -> f64 {
    use Operator::{And, Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq, Or};
    let of = |part: &Expr| selectivity(part, distinct);
    let one_value = |operand: &Expr| {
        let count = operand.try_as_col().and_then(|column| distinct(&column.name));
        count.map_or(UNKNOWN_EQUALITY, |count| 1.0 / count.max(1) as f64)
    };
    match filter {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
            And => of(left) * of(right),
            Or => 1.0 - (1.0 - of(left)) * (1.0 - of(right)),
            Eq | IsNotDistinctFrom => one_value(left),
            NotEq | IsDistinctFrom => (1.0 - one_value(left)).max(ANY_OTHER),
            Lt | LtEq | Gt | GtEq => OPEN_RANGE,
            _ => ANY_OTHER,
        },
        Expr::InList(list) => {
            let listed = (one_value(&list.expr) * list.list.len() as f64).min(1.0);
            if list.negated { (1.0 - listed).max(ANY_OTHER) } else { listed }
        }
        Expr::IsNull(_) => UNKNOWN_EQUALITY,
        Expr::IsNotNull(_) => 1.0 - UNKNOWN_EQUALITY,
        _ => ANY_OTHER,
    }
}

#[cfg(test)]
mod tests {
    use datafusion::logical_expr::{col, lit};

    use super::*;

    #[test]
    fn equalities_go_by_the_number_of_tokens() {
        let per_mille = |filter: Expr| {
            (selectivity(&filter, &|name| (name == "known").then_some(100)) * 1000.0).round()
        };
        let (known, other) = (|| col("known"), || col("other"));
        assert_eq!(per_mille(known().eq(lit(1))), 10.0);
        assert_eq!(per_mille(other().eq(lit(1))), 100.0);
        assert_eq!(per_mille(known().in_list(vec![lit(1), lit(2)], false)), 20.0);
        assert_eq!(per_mille(known().in_list(vec![lit(1), lit(2)], true)), 980.0);
        assert_eq!(per_mille(known().gt(lit(1)).and(known().lt(lit(2)))), 111.0);
        assert_eq!(per_mille(other().eq(lit(1)).or(other().is_null())), 190.0);
    }
}
