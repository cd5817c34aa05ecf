//! Finds the subplans that a query has several times, as when it names a CTE twice.
//!
//! Only those that end in an aggregate are taken. They read all their input in any case, and leave few
//! rows to hold. A plain scan or join is better read again, under the filters of each reader.

use std::collections::HashMap;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{JoinType, Result};
use datafusion::logical_expr::LogicalPlan;
use veilql_dialect::walk::is_volatile;

use crate::{StoredTable, inline};

/// The plan, with a scan of source `n` for each copy of subplan `n`. Each comes after those it reads.
pub(crate) fn take_out(plan: LogicalPlan) -> Result<(LogicalPlan, Vec<LogicalPlan>)> {
    let mut finder = Finder::default();
    plan.apply_with_subqueries(|node| {
        let is_repeat = finder.copies(node).is_some_and(|copies| {
            copies.count += 1;
            copies.count > 1
        });
        // What is inside a second copy will not be computed.
        Ok(if is_repeat { TreeNodeRecursion::Jump } else { TreeNodeRecursion::Continue })
    })?;
    if finder.copies.values().flatten().all(|copies| copies.count < 2) {
        return Ok((plan, Vec::new()));
    }
    Ok((finder.replace(plan).data()?, finder.shared))
}

#[derive(Default)]
struct Finder {
    copies: HashMap<LogicalPlan, Vec<Copies>>,
    shared: Vec<LogicalPlan>,
}

struct Copies {
    /// Plans compare their tables only by name.
    tables: Vec<StoredTable>,
    count: usize,
    number: Option<usize>,
}

impl Finder {
    /// `None` if the node cannot be shared.
    fn copies(&mut self, node: &LogicalPlan) -> Option<&mut Copies> {
        let tables = is_aggregated(node).then(|| stored_tables(node))??;
        let alike = self.copies.entry(node.clone()).or_default();
        let position = alike.iter().position(|it| it.tables == tables).unwrap_or_else(|| {
            alike.push(Copies { tables, count: 0, number: None });
            alike.len() - 1
        });
        alike.get_mut(position)
    }

    fn replace(&mut self, node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
        let Some(known) = self.copies(&node).filter(|it| it.count > 1).map(|it| it.number) else {
            return self.replace_below(node);
        };
        let number = match known {
            Some(number) => number,
            None => {
                let body = self.replace_below(node.clone()).data()?;
                self.shared.push(body);
                self.shared.len() - 1
            }
        };
        self.copies(&node).into_iter().for_each(|it| it.number = Some(number));
        inline::stand_in(&node, number).map(Transformed::yes)
    }

    fn replace_below(&mut self, node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
        let node = node.map_subqueries(|subquery| self.replace(subquery))?;
        node.transform_data(|node| node.map_children(|input| self.replace(input)))
    }
}

fn is_aggregated(node: &LogicalPlan) -> bool {
    match node {
        LogicalPlan::Aggregate(_) => true,
        LogicalPlan::Filter(_)
        | LogicalPlan::Projection(_)
        | LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Window(_) => is_aggregated(node.inputs()[0]),
        LogicalPlan::Join(join) => {
            matches!(join.join_type, JoinType::LeftSemi | JoinType::LeftAnti)
                && is_aggregated(&join.left)
        }
        _ => false,
    }
}

/// Each that it scans. `None` if it reads anything else, or may give other rows each time.
fn stored_tables(plan: &LogicalPlan) -> Option<Vec<StoredTable>> {
    let mut tables = Vec::new();
    let walk = plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node {
            tables.push(StoredTable::of(scan).cloned());
        }
        Ok(TreeNodeRecursion::Continue)
    });
    walk.ok().filter(|_| !is_volatile(plan)).and_then(|_| tables.into_iter().collect())
}
