//! The placed plan, for people. The host's operators are shown under the real names, which the
//! host itself is never given.

use std::collections::HashMap;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result, ScalarValue};
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan};
use veilql_dialect::as_syntax;
use veilql_enclave_ops::job::{Condition, First};
use veilql_exec::OreComparison;
use veilql_exec::plan::provider_of;

use crate::StoredTable;
use crate::subtree::{HostInput, TokenTable};

const HOST: &str = "host";
const CHECK: &str =
    "Check: as many rows as the sealed counts say, all different, each tested again";

pub(crate) fn explain(plan: &LogicalPlan, trusted: &str) -> Result<String> {
    let mut printer = Printer { trusted, lines: Vec::new(), labels: HashMap::new() };
    printer.trusted(plan, 0)?;
    Ok(printer.lines.join("\n"))
}

fn described(stored: &StoredTable, condition: &Condition<StoredTable>) -> String {
    let joined = |parts: &[_], word| match parts {
        [only] => described(stored, only),
        _ => {
            format!("({})", Vec::from_iter(parts.iter().map(|it| described(stored, it))).join(word))
        }
    };
    match condition {
        Condition::All(parts) => joined(parts, " AND "),
        Condition::Any(parts) => joined(parts, " OR "),
        Condition::In { tested, values, .. } => {
            let (label, cuts) = (stored.token_label(tested.column), values.cuts().len());
            let not = if values.has_least { "NOT " } else { "" };
            match (cuts, values.is_range(), values.nulls) {
                (0, _, true) if !values.has_least => format!("{label} IS NULL"),
                (0, _, false) if values.has_least => format!("{label} IS NOT NULL"),
                (_, true, _) => format!("{label} IN <range, bounds={cuts}>"),
                (_, false, _) => format!("{label} {not}IN <list, tokens={}>", cuts / 2),
            }
        }
        Condition::Joins(join) => format!(
            "{} IN ({} WHERE {})",
            stored.token_label(join.tested.column),
            join.table.token_label(join.key),
            described(&join.table, &join.filter)
        ),
        Condition::First(First { tested, rows, greatest, .. }) => {
            let end = if *greatest { "greatest" } else { "least" };
            format!("{} IN <{end} {rows}>", stored.token_label(tested.column))
        }
    }
}

struct Printer<'a> {
    trusted: &'a str,
    lines: Vec<String>,
    labels: HashMap<Column, String>,
}

impl Printer<'_> {
    fn trusted(&mut self, plan: &LogicalPlan, depth: usize) -> Result<()> {
        if let LogicalPlan::TableScan(scan) = plan {
            let columns = scan.projected_schema.fields().iter().map(|field| field.name().as_str());
            let columns = columns.collect::<Vec<_>>().join(", ");
            if let Some(input) = provider_of::<HostInput>(scan) {
                self.line(
                    self.trusted,
                    depth,
                    format!("OpenRows: {} [{columns}]", scan.table_name),
                );
                input.plan.apply(|node| {
                    if let LogicalPlan::TableScan(scan) = node {
                        self.learn_labels(scan);
                    }
                    Ok(TreeNodeRecursion::Continue)
                })?;
                return self.host(&input.plan, depth + 1);
            }
            if let Some(stored) = StoredTable::of(scan) {
                let mut text = format!("SealedScan: {} [{columns}]", stored.table().name);
                if stored.search.is_some() {
                    let indexes = stored.searched().map(|(label, _)| format!("KEYWORDS({label})"));
                    text += &format!(", search=[{}]", indexes.collect::<Vec<_>>().join(", "));
                }
                self.line(self.trusted, depth, text);
                if !stored.conditions.is_empty() {
                    self.line(self.trusted, depth + 1, CHECK.into());
                    let all = stored.conditions.iter().map(|it| described(stored, it));
                    let text =
                        format!("Select, where it pays: {}", Vec::from_iter(all).join(" AND "));
                    self.line(HOST, depth + 2, text);
                }
                return Ok(());
            }
        }
        let readable =
            plan.clone().map_expressions(|it| it.transform_up(|part| Ok(as_syntax(part))));
        self.line(self.trusted, depth, readable?.data.display().to_string());
        plan.apply_subqueries(|subquery| {
            self.trusted(subquery, depth + 1).map(|()| TreeNodeRecursion::Continue)
        })?;
        plan.inputs().into_iter().try_for_each(|input| self.trusted(input, depth + 1))
    }

    fn host(&mut self, plan: &LogicalPlan, depth: usize) -> Result<()> {
        let text = match plan {
            LogicalPlan::TableScan(scan) => {
                let columns = scan.projected_schema.columns();
                let labels: Vec<_> =
                    columns.iter().filter_map(|column| self.labels.get(column).cloned()).collect();
                format!("TokenScan: [{}]", labels.join(", "))
            }
            _ => {
                let readable = plan.clone().map_expressions(|expression| {
                    expression.transform_up(|part| Ok(self.readable(part)))
                });
                readable?.data.display().to_string()
            }
        };
        self.line(HOST, depth, text);
        plan.inputs().into_iter().try_for_each(|input| self.host(input, depth + 1))
    }

    fn readable(&self, part: Expr) -> Transformed<Expr> {
        let label = match &part {
            Expr::Column(column) => self.labels.get(column).cloned(),
            Expr::Literal(ScalarValue::BinaryView(Some(_)), _) => Some("<token>".into()),
            _ => OreComparison::of(&part).map(|test| match test.constants.len() {
                1 => format!("{} {} <token>", test.ciphertexts, test.operator),
                count => format!("{} IN (<{count} tokens>)", test.ciphertexts),
            }),
        };
        match label {
            Some(label) => Transformed::yes(Column::new_unqualified(label).into()),
            None => as_syntax(part),
        }
    }

    fn learn_labels(&mut self, scan: &TableScan) {
        let Some(tokens) = provider_of::<TokenTable>(scan) else { return };
        let table = tokens.stored.table();
        for (name, stored) in tokens.outputs(scan) {
            let label = match stored {
                Some(column) => tokens.stored.token_label(column.id),
                None => format!("ROW({})", table.name),
            };
            self.labels.insert(name, label);
        }
    }

    fn line(&mut self, side: &str, depth: usize, text: String) {
        let width = self.trusted.len().max(HOST.len());
        self.lines.push(format!("{side:width$} | {}{text}", "  ".repeat(depth)));
    }
}
