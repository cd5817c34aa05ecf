//! Reads a placed plan, and lists each use of a stored column that the host can observe.

use std::collections::{BTreeSet, HashMap};
use std::mem::discriminant;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator, SortExpr, TableScan};
use veilql_enclave_ops::job::{Condition, First, Tokens};
use veilql_exec::OreComparison;
use veilql_exec::plan::provider_of;
use veilql_protocol::manifest::{self, Protection};
use veilql_protocol::selection::HostOperator;

use crate::subtree::{HostInput, TokenTable};
use crate::{StoredTable, origins};

#[derive(Clone, Debug, PartialEq)]
pub struct Use {
    pub operator: &'static str,
    /// Each as `table.column`.
    pub columns: Vec<String>,
    pub act: Act,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Act {
    /// The host tests tokens for equality with those of so many constants.
    Matches(usize),
    /// It compares tokens with that of a bound.
    Bounds,
    /// It orders an ORE column's values against so many constants.
    Orders {
        constants: usize,
        is_range: bool,
    },
    /// It is given a test that is the same for all rows, for want of a token for the constant.
    TestsInVain,
    TestsNull,
    Compares {
        by_order: bool,
    },
    /// It evaluates this expression, which has only PLAIN columns, counts and constants.
    Evaluates(String),
    Groups,
    Counts {
        distinct: bool,
    },
    FindsExtreme,
    Sorts {
        fetch: Option<usize>,
        of_groups: bool,
    },
    /// The trusted stage opens these columns, in the rows that the host chose.
    Opens,
    /// The trusted stage reads the column's counts, to check what the host selects.
    ReadsCounts,
    /// The trusted stage looks so many keywords up in the column's index.
    Searches(usize),
    /// The trusted stage reads these columns by itself.
    Scans,
    /// These `CLUSTER BY` columns' statistics may decide which parts of a sealed scan are read, when
    /// set against constants, each other, or the values of these.
    Prunes {
        against: Vec<String>,
    },
}

impl Use {
    /// Whether it is the work of a host operator.
    pub fn is_hosted(&self) -> bool {
        !matches!(
            self.act,
            Act::Opens | Act::ReadsCounts | Act::Searches(_) | Act::Scans | Act::Prunes { .. }
        )
    }
}

pub(crate) fn uses(plan: &LogicalPlan) -> Result<Vec<Use>> {
    let mut finder = Finder::default();
    plan.apply_with_subqueries(|node| finder.trusted(node).map(|()| TreeNodeRecursion::Continue))?;
    let Finder { uses, clustered, .. } = &mut finder;
    uses.retain_mut(|Use { columns, act, .. }| {
        let prunes = matches!(act, Act::Prunes { .. });
        columns.retain(|column| !prunes || clustered.contains(column));
        !prunes || !columns.is_empty()
    });
    // After the host's, which come first in time.
    finder.uses.sort_by_key(|it| !it.is_hosted());
    Ok(finder.uses)
}

#[derive(Default)]
struct Finder {
    uses: Vec<Use>,
    /// The host's columns, references aside. Their names are unique in the query.
    columns: HashMap<Column, Held>,
    /// The columns of the `CLUSTER BY` clauses of the sealed scans' tables.
    clustered: BTreeSet<String>,
}

#[derive(Clone)]
struct Held {
    label: String,
    stored: BTreeSet<String>,
    is_token: bool,
}

impl Finder {
    fn trusted(&mut self, node: &LogicalPlan) -> Result<()> {
        let operator = match node {
            LogicalPlan::TableScan(scan) => return self.source(scan),
            LogicalPlan::Filter(_) => "filter",
            LogicalPlan::Join(_) => "join",
            LogicalPlan::Sort(sort) if sort.fetch.is_some() => "top-k",
            _ => return Ok(()),
        };
        let (scanned, against) = origins::of_expressions(node, &node.expressions())?;
        if !scanned.is_empty() {
            self.add(operator, scanned, Act::Prunes { against });
        }
        Ok(())
    }

    fn source(&mut self, scan: &TableScan) -> Result<()> {
        if let Some(stored) = StoredTable::of(scan) {
            self.clustered.extend(stored.table().clustered().map(|it| stored.column_label(it.id)));
            for (column, keywords) in stored.searched() {
                self.add("index search", vec![column], Act::Searches(keywords));
            }
            stored.conditions.iter().for_each(|condition| self.selection(stored, condition));
            let columns: Vec<_> =
                stored.scanned(scan).map(|it| stored.column_label(it.id)).collect();
            if !columns.is_empty() {
                self.add("sealed scan", columns, Act::Scans);
            }
        } else if let Some(input) = provider_of::<HostInput>(scan) {
            self.host(&input.plan)?;
            let stored = input.slots.iter().filter_map(|slot| slot.stored.as_ref());
            let opened: BTreeSet<_> = stored.map(|(table, id)| table.column_label(*id)).collect();
            if !opened.is_empty() {
                self.add("open rows", opened.into_iter().collect(), Act::Opens);
            }
        }
        Ok(())
    }

    fn selection(&mut self, stored: &StoredTable, condition: &Condition<StoredTable>) {
        for (id, leaf) in condition.leaves() {
            let mut columns = vec![stored.column_label(id)];
            let (operator, act) = match leaf {
                Condition::In { values, tokens, .. } => {
                    let (is_range, cuts) = (values.is_range(), values.cuts().len());
                    let constants = if is_range { cuts } else { cuts / 2 };
                    let is_plain =
                        |it: &manifest::Column| it.id == id && it.protection == Protection::Plain;
                    (
                        HostOperator::Filter,
                        match tokens {
                            _ if cuts == 0 && values.nulls == values.has_least => Act::TestsInVain,
                            _ if cuts == 0 => Act::TestsNull,
                            Tokens::BySplit(_) => Act::Orders { constants, is_range },
                            _ if stored.table().columns.iter().any(is_plain) => {
                                Act::Evaluates(format!("{} against its constants", columns[0]))
                            }
                            _ if is_range => Act::Bounds,
                            _ => Act::Matches(constants),
                        },
                    )
                }
                Condition::Joins(join) => {
                    columns.push(join.table.column_label(join.key));
                    (HostOperator::SemiJoin, Act::Compares { by_order: false })
                }
                Condition::First(First { operator: HostOperator::MinMax, .. }) => {
                    (HostOperator::MinMax, Act::FindsExtreme)
                }
                Condition::First(First { rows, operator, .. }) => {
                    (*operator, Act::Sorts { fetch: Some(*rows as usize), of_groups: false })
                }
                Condition::All(_) | Condition::Any(_) => continue,
            };
            self.add("counts", vec![columns[0].clone()], Act::ReadsCounts);
            columns.sort();
            self.add(operator.name(), columns, act);
        }
    }

    fn host(&mut self, plan: &LogicalPlan) -> Result<()> {
        plan.inputs().into_iter().try_for_each(|input| self.host(input))?;
        match plan {
            LogicalPlan::TableScan(scan) => self.scan(scan),
            LogicalPlan::Filter(filter) => self.test("filter", &filter.predicate)?,
            LogicalPlan::Join(join) => {
                let keys = join.on.iter().map(|(left, right)| left.clone().eq(right.clone()));
                keys.chain(join.filter.clone()).try_for_each(|test| self.test("join", &test))?;
            }
            LogicalPlan::Aggregate(aggregate) => {
                for key in &aggregate.group_expr {
                    self.of("aggregate", key, Act::Groups)?;
                    self.name(key, self.is_token(key))?;
                }
                aggregate.aggr_expr.iter().try_for_each(|call| self.call(call))?;
            }
            LogicalPlan::Sort(sort) => {
                let of_groups =
                    plan.exists(|node| Ok(matches!(node, LogicalPlan::Aggregate(_))))?;
                let operator = if sort.fetch.is_some() { "top-k" } else { "sort" };
                for SortExpr { expr, .. } in &sort.expr {
                    self.of(operator, expr, Act::Sorts { fetch: sort.fetch, of_groups })?;
                }
            }
            _ => plan.expressions().iter().try_for_each(|it| self.name(it, self.is_token(it)))?,
        }
        Ok(())
    }

    fn scan(&mut self, scan: &TableScan) {
        let Some(tokens) = provider_of::<TokenTable>(scan) else { return };
        for (name, column) in tokens.outputs(scan) {
            let Some(column) = column else { continue };
            let label = tokens.stored.column_label(column.id);
            let is_token = column.protection != Protection::Plain;
            self.columns.insert(name, Held { stored: [label.clone()].into(), label, is_token });
        }
    }

    fn test(&mut self, operator: &'static str, test: &Expr) -> Result<()> {
        use Operator::{And, Gt, GtEq, Lt, LtEq, Or};
        let act = match test {
            Expr::Literal(..) => return Ok(()),
            Expr::BinaryExpr(BinaryExpr { left, op: And | Or, right }) => {
                return [left, right].into_iter().try_for_each(|side| self.test(operator, side));
            }
            _ if !self.is_token(test) => Act::Evaluates(self.readable(test)?),
            Expr::Not(inner)
            | Expr::IsTrue(inner)
            | Expr::IsFalse(inner)
            | Expr::IsNotTrue(inner)
            | Expr::IsNotFalse(inner) => return self.test(operator, inner),
            Expr::InList(list) => Act::Matches(list.list.len()),
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
                match (right.as_literal(), matches!(op, Lt | LtEq | Gt | GtEq)) {
                    (Some(_), true) => Act::Bounds,
                    (Some(_), false) => Act::Matches(1),
                    (None, false) if left == right => Act::TestsInVain,
                    (None, by_order) => Act::Compares { by_order },
                }
            }
            _ => OreComparison::of(test).map_or(Act::TestsNull, |test| Act::Orders {
                constants: test.constants.len(),
                is_range: matches!(test.operator, Lt | LtEq | Gt | GtEq),
            }),
        };
        self.add(operator, self.stored(test), act);
        Ok(())
    }

    fn call(&mut self, named: &Expr) -> Result<()> {
        let Expr::AggregateFunction(call) = named.clone().unalias() else { return Ok(()) };
        // MIN and MAX of tokens find their row as the first in the tokens' order.
        let by_order = call.params.order_by.first().map(|key| &key.expr);
        let argument = by_order.unwrap_or(&call.params.args[0]);
        let (is_token, is_count) = (self.is_token(argument), call.func.name() == "count");
        // Any other call on references finds a row for a key.
        if argument.column_refs().iter().any(|column| !self.columns.contains_key(column)) {
            return Ok(());
        }
        let tests = call.params.filter.iter().flat_map(|filter| split_conjunction(filter));
        for test in tests.skip(usize::from(by_order.is_some())) {
            self.test("aggregate", test)?;
        }
        let act = match (is_count, is_token) {
            (true, _) => Act::Counts { distinct: call.params.distinct },
            (false, true) => Act::FindsExtreme,
            (false, false) => {
                Act::Evaluates(format!("{}({})", call.func.name(), self.readable(argument)?))
            }
        };
        if is_count && argument.any_column_refs() {
            self.of("aggregate", argument, act)?;
        } else {
            self.add("aggregate", self.stored(argument), act);
        }
        if by_order.is_none() {
            self.name(named, is_token && !is_count)?;
        }
        if let (Expr::Alias(alias), true) = (named, is_count) {
            let count =
                Held { label: "the count".into(), stored: BTreeSet::new(), is_token: false };
            self.columns.insert(Column::new_unqualified(&alias.name), count);
        }
        Ok(())
    }

    /// What is grouped, sorted or counted. One that is computed in the clear shows its constants too.
    fn of(&mut self, operator: &'static str, key: &Expr, act: Act) -> Result<()> {
        if key.clone().unalias().try_as_col().is_none() {
            self.add(operator, self.stored(key), Act::Evaluates(self.readable(key)?));
        }
        self.add(operator, self.stored(key), act);
        Ok(())
    }

    fn name(&mut self, expression: &Expr, is_token: bool) -> Result<()> {
        if let Expr::Alias(alias) = expression {
            let (label, stored) = (self.readable(expression)?, self.stored(expression));
            let held = Held { label, stored: stored.into_iter().collect(), is_token };
            self.columns.insert(Column::new_unqualified(&alias.name), held);
        }
        Ok(())
    }

    fn held<'a>(&'a self, expression: &'a Expr) -> impl Iterator<Item = &'a Held> {
        expression.column_refs().into_iter().filter_map(|column| self.columns.get(column))
    }

    fn is_token(&self, expression: &Expr) -> bool {
        self.held(expression).any(|held| held.is_token)
    }

    fn stored(&self, expression: &Expr) -> Vec<String> {
        let all: BTreeSet<_> = self.held(expression).flat_map(|held| &held.stored).collect();
        all.into_iter().cloned().collect()
    }

    fn readable(&self, expression: &Expr) -> Result<String> {
        let label = |part: Expr| {
            let held = part.try_as_col().and_then(|column| self.columns.get(column));
            let text = match &part {
                Expr::Literal(constant, _) => {
                    let text = constant.try_as_str().flatten().map(|it| format!("'{it}'"));
                    Some(text.unwrap_or_else(|| constant.to_string()))
                }
                _ => held.map(|held| held.label.clone()),
            };
            Ok(text.map_or(Transformed::no(part), |it| {
                Transformed::yes(Column::new_unqualified(it).into())
            }))
        };
        let written =
            expression.clone().unalias().transform_up(|it| Ok(veilql_dialect::as_syntax(it)))?;
        Ok(written.data.transform_up(label)?.data.to_string())
    }

    fn add(&mut self, operator: &'static str, columns: Vec<String>, act: Act) {
        // DataFusion writes a short IN list as several comparisons.
        let mut alike =
            self.uses.iter_mut().filter(|it| it.operator == operator && it.columns == columns);
        match (
            alike.find(|it| discriminant(&it.act) == discriminant(&act)).map(|it| &mut it.act),
            &act,
        ) {
            (Some(Act::Matches(all)), Act::Matches(more)) => *all += more,
            (
                Some(Act::Orders { constants, is_range }),
                Act::Orders { constants: more, is_range: also },
            ) => {
                (*constants, *is_range) = (*constants + more, *is_range || *also);
            }
            (Some(Act::ReadsCounts), _) => {}
            _ => self.uses.push(Use { operator, columns, act }),
        }
    }
}
