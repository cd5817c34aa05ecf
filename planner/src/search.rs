//! Gives a scan the search of its KEYWORDS columns that the filter above it implies. The filter
//! stays, so a search may find too many rows, and never too few.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::utils::split_binary;
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator, TableScan, lit};
use veilql_enclave_ops::job::{Search, Sought};
use veilql_exec::MATCHES;
use veilql_protocol::manifest::{Encoding, Protection};

use crate::StoredTable;
use crate::constant::uncast;
use crate::scans::under_filter;

/// Of AND within OR. A job's encoding does not nest without end.
pub(crate) const MAX_DEPTH: usize = 16;
/// Each costs 2 KB of every split, so more would cost as much as a scan.
const MAX_KEYWORDS: usize = 1024;

pub(crate) fn use_indexes(plan: LogicalPlan) -> Result<LogicalPlan> {
    let narrow = |scan: &TableScan, stored: &StoredTable, predicate: &Expr| {
        let search = Finder { scan, stored }.search(predicate, 0)?;
        let keywords: usize = search.keywords().values().map(|it| it.len()).sum();
        let mut stored = stored.clone();
        stored.search = Some(Arc::new(search));
        (keywords <= MAX_KEYWORDS).then_some(stored)
    };
    plan.transform_up_with_subqueries(|node| {
        Ok(under_filter(&node, narrow).map_or(Transformed::no(node), Transformed::yes))
    })
    .data()
}

struct Finder<'a> {
    scan: &'a TableScan,
    stored: &'a StoredTable,
}

impl Finder<'_> {
    /// It finds every row for which `test` is true.
    fn search(&self, test: &Expr, depth: usize) -> Option<Search> {
        let parts = |operator| {
            let parts = split_binary(test, operator).into_iter();
            parts.map(|part| (depth < MAX_DEPTH).then(|| self.search(part, depth + 1)).flatten())
        };
        match test {
            Expr::Alias(alias) => self.search(&alias.expr, depth),
            Expr::IsTrue(test) => self.search(test, depth),
            Expr::BinaryExpr(BinaryExpr { op: Operator::And, .. }) => {
                let parts: Vec<_> = parts(Operator::And).flatten().collect();
                (!parts.is_empty()).then_some(Search::All(parts))
            }
            Expr::BinaryExpr(BinaryExpr { op: Operator::Or, .. }) => {
                parts(Operator::Or).collect::<Option<_>>().map(Search::Any)
            }
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => {
                self.equal(left, right).or_else(|| self.equal(right, left))
            }
            Expr::InList(InList { expr, list, negated: false }) => {
                let each = list.iter().map(|constant| self.equal(expr, constant));
                each.collect::<Option<_>>().map(Search::Any)
            }
            Expr::ScalarFunction(call) if call.name() == MATCHES => {
                let [text, query] = &call.args[..] else { return None };
                let (column, _) = self.indexed(text).filter(|it| it.1 == Encoding::Text)?;
                self.of(column, Sought::Words, query)
            }
            Expr::Column(_) => self.equal(test, &lit(true)),
            Expr::Not(value) => self.equal(value, &lit(false)),
            _ => None,
        }
    }

    fn equal(&self, value: &Expr, constant: &Expr) -> Option<Search> {
        let (column, encoding) = self.indexed(value)?;
        self.of(column, Sought::Equal(encoding), constant)
    }

    fn of(&self, column: u32, sought: Sought, constant: &Expr) -> Option<Search> {
        match uncast(constant, &self.scan.projected_schema) {
            Expr::Placeholder(parameter) => {
                let position =
                    parameter.id.strip_prefix('$')?.parse::<usize>().ok()?.checked_sub(1)?;
                Some(Search::Parameter { column, sought, position })
            }
            _ => Search::of(column, sought, constant.as_literal()?),
        }
    }

    fn indexed(&self, value: &Expr) -> Option<(u32, Encoding)> {
        let column = self.stored.column_of(self.scan, value)?;
        let Protection::Keywords(encoding) = column.protection else { return None };
        Some((column.id, encoding))
    }
}
