//! Gives each scan the conditions that the host can select its rows by, and the trusted stage can
//! check. Nothing is taken out of the plan, so a condition may pass too many rows, and never too few.
//!
//! The host sees which rows are selected. So a condition names no column that is SEALED, even in a
//! join's other table.

mod filter;

use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{JoinType, NullEquality, Result};
use datafusion::logical_expr::{Aggregate, Expr, Join, LogicalPlan, Sort};
use veilql_cryptoboxes::Keys;
use veilql_enclave_ops::job::{Condition, First, SemiJoin, Tested};
use veilql_protocol::manifest::{Column, Encoding, Protection};
use veilql_protocol::selection::HostOperator;

use crate::StoredTable;
use crate::lineage::Exposure;
use crate::scans::{Through, at_origin, under_filter, with_input};

/// A table is small up to so many rows, and one part in [`SMALL_SHARE`] of the other's.
const SMALL_TABLE_ROWS: u64 = 1 << 18;
const SMALL_SHARE: u64 = 16;
/// More would touch most pages, if they lay in one split.
const MOST_FIRST_ROWS: u32 = 1024;

pub(crate) struct Selector<'a> {
    pub keys: Keys<'a>,
    pub exposure: Exposure,
    /// Whatever the tables' sizes.
    pub always: bool,
}

impl Selector<'_> {
    pub fn rewrite(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        plan.transform_up_with_subqueries(|node| {
            let narrowed = match &node {
                LogicalPlan::Filter(_) => under_filter(&node, |scan, stored, predicate| {
                    stored.with_condition(filter::condition(self, scan, stored, predicate)?)
                }),
                LogicalPlan::Join(join) => self.join(&node, join),
                LogicalPlan::Sort(sort) => self.top_k(sort).and_then(|it| with_input(&node, 0, it)),
                LogicalPlan::Aggregate(aggregate) => {
                    self.extremes(aggregate).and_then(|it| with_input(&node, 0, it))
                }
                _ => None,
            };
            Ok(narrowed.map_or(Transformed::no(node), Transformed::yes))
        })
        .data()
    }

    /// Narrows each side whose rows are dropped if they have no partner.
    fn join(&self, node: &LogicalPlan, join: &Join) -> Option<LogicalPlan> {
        let sides: &[usize] = match join.join_type {
            _ if join.null_equality == NullEquality::NullEqualsNull => return None,
            JoinType::Inner | JoinType::LeftSemi | JoinType::RightSemi => &[0, 1],
            JoinType::Right => &[0],
            JoinType::Left => &[1],
            _ => return None,
        };
        let mut node = node.clone();
        for (left, right) in &join.on {
            for &side in sides {
                let (keys, inputs) = ([left, right], node.inputs());
                let mut small = None;
                at_origin(inputs[1 - side], keys[1 - side], Through::FiltersAndJoins, |it, key| {
                    small = Some((it.clone(), key.clone()));
                    None
                });
                let Some((small, key)) = small else { continue };
                let narrow = |stored: &StoredTable, column: &Column| {
                    stored.with_condition(self.semi_join((stored, column), (small, &key))?)
                };
                let input = at_origin(inputs[side], keys[side], Through::FiltersAndJoins, narrow);
                node = input.and_then(|input| with_input(&node, side, input)).unwrap_or(node);
            }
        }
        Some(node)
    }

    fn semi_join(
        &self,
        (stored, column): (&StoredTable, &Column),
        (mut small, key): (StoredTable, &Column),
    ) -> Option<Condition<StoredTable>> {
        let (tested, rows) = (self.exact(stored, column)?, small.table().rows());
        // Otherwise the host would learn of an equality that the schema does not declare.
        let share_tokens = match (&column.protection, &key.protection) {
            (Protection::Plain, Protection::Plain) => true,
            (one, other) => one.tokens().zip(other.tokens()).is_some_and(|(a, b)| a.key == b.key),
        };
        let is_small = rows <= SMALL_TABLE_ROWS && rows * SMALL_SHARE <= stored.table().rows();
        let is_usable = share_tokens
            && (is_small || self.always)
            && self.exact(&small, key)?.keying == tested.keying
            && small.table().splits.iter().all(|split| split.has_tokens_of(key));
        let mut tests = std::mem::take(&mut small.conditions);
        tests.retain(|it| it.leaves().iter().all(|(_, leaf)| matches!(leaf, Condition::In { .. })));
        (is_usable && !tests.is_empty()).then(|| {
            let filter = Condition::All(tests);
            Condition::Joins(Box::new(SemiJoin { tested, table: small, key: key.id, filter }))
        })
    }

    /// By the first key alone, with all the rows that tie on it.
    fn top_k(&self, sort: &Sort) -> Option<LogicalPlan> {
        let rows =
            u32::try_from(sort.fetch?).ok().filter(|it| (1..=MOST_FIRST_ROWS).contains(it))?;
        let (key, operator) = (sort.expr.first()?, HostOperator::TopK);
        at_origin(&sort.input, &key.expr, Through::Projections, |stored, column| {
            let (tested, greatest, nulls_first) =
                (self.ordered(stored, column)?, !key.asc, key.nulls_first);
            stored.with_condition(Condition::First(First {
                tested,
                rows: with_deleted(rows, stored)?,
                greatest,
                nulls_first,
                operator,
            }))
        })
    }

    /// Where every call is a MIN or a MAX of a whole column.
    fn extremes(&self, aggregate: &Aggregate) -> Option<LogicalPlan> {
        let (mut arms, mut narrowed) = (Vec::new(), None);
        for call in aggregate.aggr_expr.iter().filter(|_| aggregate.group_expr.is_empty()) {
            let Expr::AggregateFunction(call) = call.clone().unalias() else { return None };
            let greatest = match (call.func.name(), &call.params.args[..], &call.params.filter) {
                ("min", [_], None) => false,
                ("max", [_], None) => true,
                _ => return None,
            };
            let narrow = |stored: &StoredTable, column: &Column| {
                let (tested, operator) = (self.ordered(stored, column)?, HostOperator::MinMax);
                arms.push(Condition::First(First {
                    tested,
                    rows: with_deleted(1, stored)?,
                    greatest,
                    nulls_first: false,
                    operator,
                }));
                stored.with_condition(Condition::Any(arms.clone()))
            };
            narrowed = Some(at_origin(
                &aggregate.input,
                &call.params.args[0],
                Through::Projections,
                narrow,
            )?);
        }
        narrowed
    }

    fn tested(&self, stored: &StoredTable, column: &Column) -> Option<Tested> {
        let is_allowed = column.protection != Protection::Plain
            || self.exposure.allows_plain(stored.table().id, column.id);
        Some(Tested { column: column.id, keying: column.keying().filter(|_| is_allowed)? })
    }

    /// Its keys tell values apart just as SQL does. Those of floats do not, for zero and NaN.
    fn exact(&self, stored: &StoredTable, column: &Column) -> Option<Tested> {
        let is_exact =
            |it: &Tested| !it.keying.lower && !matches!(it.keying.encoding, Encoding::Float { .. });
        self.tested(stored, column).filter(is_exact)
    }

    fn ordered(&self, stored: &StoredTable, column: &Column) -> Option<Tested> {
        self.exact(stored, column).filter(|tested| tested.keying.ordered)
    }
}

/// The counts include deleted rows, any of which could be among the first.
fn with_deleted(rows: u32, stored: &StoredTable) -> Option<u32> {
    rows.checked_add(stored.table().deleted.len().try_into().ok()?)
}
