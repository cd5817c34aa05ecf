//! Statements that put one operator or function to the edges of its types.
//!
//! An engine has different code for constants, for columns and for stored columns, whose
//! comparisons may run on tokens. So each operand is one of the three.

use rand::prelude::*;

use super::Generator;
use super::grammar::{Expansion, constant, expand};
use super::table::{StoredColumn, Table};
use crate::differential::statement::{Kind, Statement};
use crate::differential::value::Leeway;

const ROWS: usize = 5;

/// What a rule's lines are.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Value,
    /// A boolean, which can also be a filter.
    Test,
    /// It takes in all the rows.
    Aggregate,
    Window,
}

/// Each rule, and how many statements a seed takes from it.
const RULES: [(&str, usize, Role); 7] = [
    ("operator", 9, Role::Value),
    ("cast", 5, Role::Value),
    ("function", 16, Role::Value),
    ("test", 7, Role::Test),
    ("unbracketed", 5, Role::Value),
    ("aggregate", 5, Role::Aggregate),
    ("window", 5, Role::Window),
];

impl Generator {
    /// Also adds table `e`, which has the stored operands of all these statements.
    pub(super) fn on_edges(&mut self) -> Vec<Statement> {
        let ids = (1..=ROWS).map(|id| id.to_string()).collect();
        let mut stored = vec![self.stored_column("id".to_owned(), "INT", ids)];
        let mut statements = Vec::new();
        for (rule, count, role) in RULES {
            for template in self.turn(rule, count) {
                statements.push(self.on_edge(template, role, &mut stored));
            }
        }
        self.tables.push(table(stored));
        statements
    }

    fn on_edge(
        &mut self,
        template: &'static str,
        role: Role,
        stored: &mut Vec<StoredColumn>,
    ) -> Statement {
        let is_scalar = matches!(role, Role::Value | Role::Test);
        let is_stored = self.chance(if role == Role::Test { 0.7 } else { 0.25 });
        let constants = if is_scalar { self.pick(&[0.0, 0.0, 0.4, 0.4, 1.0]) } else { 0.03 };
        let first = if is_stored { stored.len() } else { 1 };
        let mut operands = Vec::new();
        let mut operand = |random: &mut StdRng, kind: &'static str, rule| {
            if random.random_bool(constants) || (is_stored && kind == "INTERVAL") {
                return constant(random, kind, rule);
            }
            let name = format!("p{}", first + operands.len());
            let values: Vec<_> = (0..ROWS).map(|_| constant(random, kind, rule)).collect();
            operands.push((name.clone(), kind, values));
            name
        };
        let expression = Expansion::new(&mut self.random, &mut operand).of(template);
        let leeway = Leeway { is_ordered: false, noise: if is_scalar { 0.0 } else { 1e-12 } };
        let may_spare = [" AND ", " OR "].iter().any(|it| expression.contains(it));
        let kind = if may_spare { Kind::Partial } else { Kind::Total };
        let base = Statement { kind, template, leeway, ..Statement::default() };
        if is_scalar && operands.is_empty() {
            return Statement { marked: format!("SELECT {expression} AS v"), ..base };
        }

        let mut columns = vec![stored[0].clone()];
        for (name, kind, values) in operands {
            columns.push(self.stored_column(name, kind, values));
        }
        let own = table(columns);
        let (names, rows) = (own.columns.iter().map(|it| it.name.as_str()), own.rows());
        let names = names.collect::<Vec<_>>().join(", ");
        let values = |rows: &[String]| format!("(VALUES {}) e({names})", rows.join(", "));
        let (source, base) = if is_stored {
            stored.extend_from_slice(&own.columns[1..]);
            ("e".to_owned(), Statement { setup: own.setup(), ..base })
        } else {
            (values(&rows), base)
        };
        let select = |from: &str| format!("SELECT id, {expression} AS v FROM {from}");
        match role {
            Role::Test if self.chance(0.7) => {
                let not = self.pick(&["", "", "NOT "]);
                let marked = format!("SELECT id FROM {source} WHERE {not}({expression})");
                Statement { marked, kind: Kind::Partial, ..base }
            }
            Role::Value | Role::Test => {
                let part = |row: usize| match is_stored {
                    true => select(&format!("e WHERE id = {}", row + 1)),
                    false => select(&values(&rows[row..=row])),
                };
                let parts = (0..ROWS).map(|row| Statement { marked: part(row), ..base.clone() });
                Statement { marked: select(&source), parts: parts.collect(), ..base }
            }
            Role::Aggregate => {
                let [filter, rest] =
                    ["{aggregate filter}", "{grouping}"].map(|it| expand(&mut self.random, it));
                Statement {
                    marked: format!("SELECT {expression}{filter} AS v FROM {source}{rest}"),
                    ..base
                }
            }
            Role::Window => Statement { marked: select(&source), ..base },
        }
    }
}

fn table(columns: Vec<StoredColumn>) -> Table {
    Table { name: "e", columns, rows_per_insert: 3 }
}
