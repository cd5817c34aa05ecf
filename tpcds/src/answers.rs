//! Decides whether an answer is right.
//!
//! SQL leaves open the order of rows that tie under ORDER BY, and which of them a LIMIT keeps. So an
//! answer that differs from the baseline's is checked against all that the query allows.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};
use datafusion::functions_window::expr_fn::rank;
use datafusion::logical_expr::{
    Expr, ExprFunctionExt, FetchType, LogicalPlan, LogicalPlanBuilder, SkipType, col, lit,
};

use crate::baseline::Baseline;

const RANK: &str = "rank under order by";
/// Sums of floats depend on the order of their terms.
const TOLERANCE: f64 = 1e-9;

type Row = Vec<ScalarValue>;

pub(crate) struct Oracle<'a> {
    baseline: &'a Baseline,
    query: &'a str,
    expected: Vec<Row>,
    /// Every row that may appear, by rank. Fetched when it is first needed.
    allowed: Option<Vec<(ScalarValue, Row)>>,
}

impl<'a> Oracle<'a> {
    pub fn new(baseline: &'a Baseline, query: &'a str, expected: &[RecordBatch]) -> Result<Self> {
        Ok(Self { baseline, query, expected: rows(expected)?, allowed: None })
    }

    pub fn rows(&self) -> usize {
        self.expected.len()
    }

    /// What is wrong with `answer`, if anything.
    pub async fn fault(&mut self, answer: &[RecordBatch]) -> crate::Result<Option<String>> {
        self.compare(rows(answer)?, same).await
    }

    /// The same for another engine's answer, whose types may differ.
    pub async fn fault_in_values(
        &mut self,
        answer: &[RecordBatch],
    ) -> crate::Result<Option<String>> {
        self.compare(rows(answer)?, same_values).await
    }

    async fn compare(
        &mut self,
        answer: Vec<Row>,
        same: fn(&Row, &Row) -> bool,
    ) -> crate::Result<Option<String>> {
        if answer.len() != self.expected.len() {
            return Ok(Some(format!(
                "{} rows, where {} are right",
                answer.len(),
                self.expected.len()
            )));
        }
        if answer.iter().zip(&self.expected).all(|(ours, theirs)| same(ours, theirs)) {
            return Ok(None);
        }
        let allowed = match &mut self.allowed {
            Some(allowed) => allowed,
            unfetched => {
                let rows = rows(&self.baseline.rewritten(self.query, ranked).await?)?;
                unfetched.insert(
                    rows.into_iter().filter_map(|mut row| Some((row.pop()?, row))).collect(),
                )
            }
        };
        let mut unused: Vec<_> = allowed.iter().collect();
        for (place, row) in answer.iter().enumerate() {
            let rank = allowed.get(place).map(|(rank, _)| rank);
            let mut tied = unused.iter().take_while(|(other, _)| Some(other) == rank);
            match tied.position(|(_, other)| same(row, other)) {
                Some(found) => _ = unused.remove(found),
                None => {
                    return Ok(Some(format!(
                        "row {} is {row:?}, where the baseline has {:?}",
                        place + 1,
                        self.expected[place]
                    )));
                }
            }
        }
        Ok(None)
    }
}

/// The plan with its rows' ranks as a last column, in that order, and with ties at its limit kept.
fn ranked(plan: LogicalPlan) -> Result<LogicalPlan> {
    with_rank(plan)?.sort([col(RANK).sort(true, false)])?.build()
}

fn with_rank(plan: LogicalPlan) -> Result<LogicalPlanBuilder> {
    let columns = plan.schema().columns().into_iter().map(Expr::from).collect::<Vec<_>>();
    let and = |mut values: Vec<Expr>, rank: Expr| {
        values.push(rank);
        values
    };
    match plan {
        LogicalPlan::Limit(limit)
            if let (SkipType::Literal(0), FetchType::Literal(Some(rows))) =
                (limit.get_skip_type()?, limit.get_fetch_type()?) =>
        {
            with_rank(Arc::unwrap_or_clone(limit.input))?.filter(col(RANK).lt_eq(lit(rows as u64)))
        }
        // This drops the columns that only ORDER BY names.
        LogicalPlan::Projection(projection)
            if matches!(*projection.input, LogicalPlan::Sort(_)) =>
        {
            with_rank(Arc::unwrap_or_clone(projection.input))?
                .project(and(projection.expr, col(RANK)))
        }
        LogicalPlan::Sort(sort) => {
            let rank = rank().order_by(sort.expr).build()?.alias(RANK);
            LogicalPlanBuilder::from(sort.input).window([rank])
        }
        unordered => {
            LogicalPlanBuilder::from(unordered).project(and(columns, lit(1_u64).alias(RANK)))
        }
    }
}

fn rows(batches: &[RecordBatch]) -> Result<Vec<Row>> {
    let row = |batch: &RecordBatch, row| {
        batch.columns().iter().map(|column| ScalarValue::try_from_array(column, row)).collect()
    };
    batches
        .iter()
        .flat_map(|batch| (0..batch.num_rows()).map(move |index| row(batch, index)))
        .collect()
}

fn same(ours: &Row, theirs: &Row) -> bool {
    ours.len() == theirs.len()
        && ours.iter().zip(theirs).all(|pair| match pair {
            (ScalarValue::Float64(Some(a)), ScalarValue::Float64(Some(b))) if b.is_finite() => {
                (a - b).abs() <= TOLERANCE * b.abs()
            }
            (a, b) => a == b,
        })
}

/// Numbers of two types are compared as floats, so that no cast can cut a difference off.
fn same_values(ours: &Row, theirs: &Row) -> bool {
    let in_one_type = |(a, b): (&ScalarValue, &ScalarValue)| {
        let common = match b.data_type() {
            other if other != a.data_type() && other.is_numeric() => DataType::Float64,
            other => other,
        };
        a.cast_to(&common).ok().zip(b.cast_to(&common).ok())
    };
    let rows: Option<(Row, Row)> = ours.iter().zip(theirs).map(in_one_type).collect();
    ours.len() == theirs.len() && rows.is_some_and(|(ours, theirs)| same(&ours, &theirs))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn ties_may_fall_either_way_and_nothing_else_may_differ() {
        let baseline = Baseline::new();
        let query = "SELECT v FROM (VALUES (1, 'a'), (2, 'b'), (2, 'c'), (2, 'd'), (3, 'e')) t(k, v) ORDER BY k LIMIT 3";
        let expected = baseline.sql(query).await.unwrap();
        let mut oracle = Oracle::new(&baseline, query, &expected).unwrap();
        for (answer, right) in [
            ("abc", true),
            ("adb", true),
            ("bac", false),
            ("abb", false),
            ("abe", false),
            ("ab", false),
            ("abcd", false),
        ] {
            let values: Vec<_> = answer.chars().map(|value| format!("('{value}')")).collect();
            let rows = baseline.sql(&format!("VALUES {}", values.join(", "))).await.unwrap();
            assert_eq!(oracle.fault(&rows).await.unwrap().is_none(), right, "{answer}");
        }
    }

    #[test]
    fn only_floats_have_a_tolerance() {
        assert!(same(&vec![(0.1 + 0.2).into()], &vec![0.3.into()]));
        assert!(!same(&vec![0.300_001.into()], &vec![0.3.into()]));
        assert!(!same(&vec![1e300.into()], &vec![f64::INFINITY.into()]));
        assert!(!same(&vec![1_i64.into()], &vec![1_i32.into()]));
        assert!(same_values(&vec![1_i64.into()], &vec![1_i32.into()]));
        assert!(!same_values(&vec![1.5.into()], &vec![1_i32.into()]));
    }
}
