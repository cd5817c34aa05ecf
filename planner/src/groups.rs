//! Gives an agreement's query its least group size. It takes the plan as the SQL planner left it.
//!
//! The rows of a table with a subject column are *single* until an aggregate pools them. That aggregate
//! gets a filter, which drops a group unless each such scan gives it enough different subjects, or none.
//! A plan that would let single rows out is refused.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, JoinType, Result, plan_err};
use datafusion::logical_expr::utils::{conjunction, disjunction, split_conjunction};
use datafusion::logical_expr::{
    Aggregate, BinaryExpr, Distinct, Expr, LogicalPlan, LogicalPlanBuilder, Operator, col, lit,
};
use veilql_dialect::types::widens;
use veilql_exec::count_subjects;

use crate::StoredTable;
use crate::constant::uncast;

/// How the names of aggregates start. The first kind mixes a group's values, and the second picks one.
const POOLING: [&str; 11] = [
    "approx_distinct",
    "avg",
    "bool_",
    "corr",
    "count",
    "covar",
    "kurtosis",
    "regr_",
    "stddev",
    "sum",
    "var",
];
const PICKING: [&str; 7] =
    ["approx_median", "approx_percentile", "max", "median", "min", "percentile", "quantile"];

/// A plan whose small groups are dropped.
pub struct Guarded {
    pub plan: LogicalPlan,
    /// The aggregates in it that give one subject's own value.
    pub picking: BTreeSet<String>,
}

/// `subjects` are columns, as `table.column`.
pub fn drop_small_groups(plan: LogicalPlan, subjects: &[String], least: u32) -> Result<Guarded> {
    let mut guard = Guard { subjects, least, scans: Vec::new(), picking: BTreeSet::new() };
    let (plan, rows) = guard.plan(plan)?;
    match rows.single.first() {
        Some(&scan) => plan_err!(
            "rows of single subjects, by {}, would leave: pool them with an aggregate",
            guard.scans[scan]
        ),
        None => Ok(Guarded { plan, picking: guard.picking }),
    }
}

/// By their numbers.
type Scans = BTreeSet<usize>;

/// What a node's rows are made of.
#[derive(Clone, Default)]
struct Rows {
    /// The scans whose rows have not been pooled.
    single: Scans,
    /// For each column, those of them whose subject it is.
    columns: Vec<Scans>,
}

struct Guard<'a> {
    subjects: &'a [String],
    least: u32,
    /// Each scan's subject column.
    scans: Vec<String>,
    picking: BTreeSet<String>,
}

impl Guard<'_> {
    fn plan(&mut self, node: LogicalPlan) -> Result<(LogicalPlan, Rows)> {
        let (mut inputs, scans) = (Vec::new(), self.scans.len());
        let node = node.map_children(|input| {
            let (input, rows) = self.plan(input)?;
            inputs.push(rows);
            Ok(Transformed::yes(input))
        })?;
        if let LogicalPlan::Subquery(subquery) = &node.data
            && !subquery.outer_ref_columns.is_empty()
            && self.scans.len() > scans
        {
            return plan_err!("only WHERE can have a correlated subquery on subjects: use a join");
        }
        let mut single = Scans::from_iter(inputs.iter().flat_map(|it| it.single.clone()));
        // One in the WHERE of single rows only chooses among those, and they are counted.
        let is_choice = matches!(node.data, LogicalPlan::Filter(_)) && !single.is_empty();
        let mut apart = Scans::new();
        let node = node.data.map_subqueries(|subquery| {
            if is_choice {
                return Ok(Transformed::no(subquery));
            }
            let (subquery, rows) = self.plan(subquery)?;
            apart.extend(rows.single);
            Ok(Transformed::yes(subquery))
        })?;
        single.extend(apart);
        let (node, input) = (node.data, inputs.first().cloned().unwrap_or_default());

        let mut columns = match &node {
            LogicalPlan::TableScan(scan) => {
                let labels = StoredTable::of(scan).into_iter().flat_map(|stored| {
                    stored.scanned(scan).map(|column| stored.column_label(column.id))
                });
                let columns = Vec::from_iter(labels.map(|label| self.subject(label)));
                single.extend(columns.iter().flatten());
                columns
            }
            LogicalPlan::Projection(it) => input.of_each(&it.expr, it.input.schema()),
            LogicalPlan::Filter(it) => {
                equated(input.columns, equalities(&it.predicate), node.schema())
            }
            LogicalPlan::Join(join) => match join.join_type {
                JoinType::Inner | JoinType::Left | JoinType::Right | JoinType::Full => {
                    let on = join.on.iter().map(|(left, right)| (left, right));
                    let pairs = on.chain(join.filter.iter().flat_map(equalities));
                    let pairs = pairs.filter(|_| join.join_type == JoinType::Inner);
                    equated(
                        inputs.into_iter().flat_map(|it| it.columns).collect(),
                        pairs,
                        &join.schema,
                    )
                }
                JoinType::LeftSemi | JoinType::LeftAnti if !input.single.is_empty() => {
                    return Ok((node, input));
                }
                _ => Vec::new(),
            },
            LogicalPlan::Union(union) => {
                Vec::from_iter((0..union.schema.fields().len()).map(|at| {
                    let is_subject = inputs.iter().all(|it| !it.columns[at].is_empty());
                    inputs
                        .iter()
                        .filter(|_| is_subject)
                        .flat_map(|it| it.columns[at].clone())
                        .collect()
                }))
            }
            LogicalPlan::Window(window) => {
                for call in &window.window_expr {
                    let keys = match call.clone().unalias() {
                        Expr::WindowFunction(call) => call.params.partition_by,
                        _ => Vec::new(),
                    };
                    self.check_by_subject(
                        &single,
                        &input.of_each(&keys, window.input.schema()),
                        "PARTITION BY",
                    )?;
                }
                input.columns
            }
            LogicalPlan::Aggregate(it) if !single.is_empty() => {
                let keys = input.of_each(&it.group_expr, it.input.schema());
                if keys.iter().all(Scans::is_empty) {
                    let columns = vec![Scans::new(); it.schema.fields().len()];
                    let pooled = self.pool(it, &Rows { single, ..input })?;
                    return Ok((pooled, Rows { single: Scans::new(), columns }));
                }
                self.check_by_subject(&single, &keys, "GROUP BY").map(|()| keys)?
            }
            LogicalPlan::Distinct(Distinct::All(_))
            | LogicalPlan::Limit(_)
            | LogicalPlan::Sort(_)
            | LogicalPlan::SubqueryAlias(_) => input.columns,
            _ => Vec::new(),
        };
        columns.resize(node.schema().fields().len(), Scans::new());
        Ok((node, Rows { single, columns }))
    }

    fn subject(&mut self, column: String) -> Scans {
        if !self.subjects.contains(&column) {
            return Scans::new();
        }
        self.scans.push(column);
        [self.scans.len() - 1].into()
    }

    /// Work that keeps subjects apart must keep them all apart.
    fn check_by_subject(&self, single: &Scans, keys: &[Scans], clause: &str) -> Result<()> {
        match single.iter().find(|scan| !keys.iter().any(|key| key.contains(scan))) {
            Some(&scan) => plan_err!("that {clause} would mix subjects: add {}", self.scans[scan]),
            None => Ok(()),
        }
    }

    fn pool(&mut self, aggregate: &Aggregate, input: &Rows) -> Result<LogicalPlan> {
        if aggregate.group_expr.iter().any(|key| matches!(key, Expr::GroupingSet(_))) {
            return plan_err!(
                "the totals of ROLLUP, CUBE or GROUPING SETS would show the small groups"
            );
        }
        aggregate.aggr_expr.iter().try_for_each(|call| self.check_function(call))?;
        let mut counted = BTreeSet::new();
        for scan in &input.single {
            let Some(at) = input.columns.iter().position(|column| column.contains(scan)) else {
                return plan_err!(
                    "the aggregate cannot count its subjects: select {} up to it, unchanged",
                    self.scans[*scan]
                );
            };
            counted.insert(at);
        }
        let name = |at: &usize| format!("#subjects{at}");
        let counts = counted.iter().map(|at| {
            let subject = aggregate.input.schema().qualified_field(*at).into();
            count_subjects().call(vec![subject, lit(self.least)]).alias(name(at))
        });
        let calls = aggregate.aggr_expr.iter().cloned().chain(counts).collect();
        let counting =
            Aggregate::try_new(Arc::clone(&aggregate.input), aggregate.group_expr.clone(), calls)?;
        let has =
            |at: &usize, count: u32| col(format!("\"{}\"", name(at))).eq(lit(i64::from(count)));
        let each = counted.iter().map(|at| has(at, self.least).or(has(at, 0)));
        let any = disjunction(counted.iter().map(|at| has(at, self.least)));
        LogicalPlanBuilder::from(LogicalPlan::Aggregate(counting))
            .filter(conjunction(each.chain(any)).unwrap_or(lit(false)))?
            .project(aggregate.schema.iter().map(Expr::from))?
            .build()
    }

    fn check_function(&mut self, call: &Expr) -> Result<()> {
        let check = |part: &Expr| {
            let Expr::AggregateFunction(call) = part else {
                return Ok(TreeNodeRecursion::Continue);
            };
            let name = call.func.name();
            let is_among = |names: &[&str]| names.iter().any(|it| name.starts_with(it));
            if is_among(&PICKING) {
                self.picking.insert(name.to_owned());
            } else if !is_among(&POOLING) {
                return plan_err!("{name} would give single subjects' values out of a group");
            }
            Ok(TreeNodeRecursion::Continue)
        };
        call.apply(check).map(drop)
    }
}

impl Rows {
    /// For each value, the scans whose subject it is.
    fn of_each(&self, values: &[Expr], schema: &DFSchema) -> Vec<Scans> {
        let of = |value| Some(self.columns[position(value, schema)?].clone());
        values.iter().map(|value| of(value).unwrap_or_default()).collect()
    }
}

fn position(value: &Expr, schema: &DFSchema) -> Option<usize> {
    schema.maybe_index_of_column(uncast(value, schema).try_as_col()?)
}

fn equalities(test: &Expr) -> impl Iterator<Item = (&Expr, &Expr)> {
    split_conjunction(test).into_iter().filter_map(|part| match part {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => Some((&**left, &**right)),
        _ => None,
    })
}

/// Subjects that are equal stand for each other.
fn equated<'a>(
    mut columns: Vec<Scans>,
    pairs: impl Iterator<Item = (&'a Expr, &'a Expr)>,
    schema: &DFSchema,
) -> Vec<Scans> {
    for (left, right) in pairs.filter_map(|(a, b)| position(a, schema).zip(position(b, schema))) {
        let [a, b] = [left, right].map(|at| schema.field(at).data_type());
        let [left, right] = [left, right].map(|at| columns[at].clone());
        if (a == b || widens(a, b) || widens(b, a)) && !left.is_empty() && !right.is_empty() {
            let both = &left | &right;
            columns
                .iter_mut()
                .filter(|it| **it == left || **it == right)
                .for_each(|it| it.clone_from(&both));
        }
    }
    columns
}
