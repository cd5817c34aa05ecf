//! Subqueries in any clause, which may name the rows of any query around them.

use rand::prelude::*;

use super::queries::Relation;
use super::scalars::COMPARISONS;
use super::types::{BIGINT, BOOLEAN};
use super::{Column, Generator};
use crate::differential::statement::shrinkable;

impl Generator {
    pub(super) fn may_nest(&self) -> bool {
        self.outer.len() < self.levels
    }

    /// A condition that relates `columns` to those of a query around theirs.
    pub(super) fn correlation(&mut self, columns: &[Column]) -> Option<String> {
        let outer = self.outer.choose(&mut self.random)?.clone();
        let (inner, outer_key) = self.comparable_pair(columns, &outer);
        let operator = if self.chance(0.55) { "=" } else { self.pick(&COMPARISONS) };
        let test = format!("{inner} {operator} {outer_key}");
        Some(match self.chance(0.2) {
            true => {
                let both = [columns, &outer].concat();
                let joiner = self.pick(&["AND", "OR"]);
                shrinkable(&format!("({test} {joiner} {})", self.predicate(&both, 0)), &test)
            }
            false => test,
        })
    }

    /// Any query, inside one over `columns`.
    pub(super) fn nested(&mut self, columns: &[Column]) -> Relation {
        self.outer.push(columns.to_vec());
        let depth = usize::from(self.chance(0.3));
        let rows = self.subquery(depth);
        self.outer.pop();
        rows
    }

    /// What follows the select list of a subquery inside one over `columns`, and its columns.
    fn inner_rows(&mut self, columns: &[Column]) -> Relation {
        if self.chance(0.35) {
            let ((query, outputs), alias) = (self.nested(columns), self.alias("t"));
            return (format!("FROM ({query}) {alias}"), outputs);
        }
        self.outer.push(columns.to_vec());
        let (table, inner) = self.relation(0);
        let filter = self.filter(&inner, 1);
        self.outer.pop();
        (format!("FROM {table}{filter}"), inner)
    }

    pub(super) fn subquery_test(&mut self, columns: &[Column]) -> String {
        let (rest, inner) = self.inner_rows(columns);
        let (outer, key) = self.comparable_pair(columns, &inner);
        let (not, operator) = (self.pick(&["", "NOT "]), self.pick(&COMPARISONS[1..7]));
        let test = match self.random.random_range(0..8) {
            0 | 1 => {
                let limit = self.maybe_limit(&[Column { name: "1".to_owned(), kind: BIGINT }]);
                format!("{outer} {not}IN (SELECT {key} {rest}{limit})")
            }
            2..5 => format!("{not}EXISTS (SELECT 1 {rest})"),
            5 => format!("{outer} {operator} {} (SELECT {key} {rest})", self.pick(&["ANY", "ALL"])),
            6 => {
                let (second, second_key) = self.comparable_pair(columns, &inner);
                format!("({outer}, {second}) {not}IN (SELECT {key}, {second_key} {rest})")
            }
            _ => format!("{outer} {operator} (SELECT {key} {rest} ORDER BY 1 LIMIT 1)"),
        };
        match self.chance(0.15) {
            true => shrinkable(&format!("({test} OR {})", self.predicate(columns, 0)), &test),
            false => test,
        }
    }

    pub(super) fn subquery_value(&mut self, columns: &[Column]) -> Column {
        if self.chance(0.3) {
            return Column { name: format!("({})", self.subquery_test(columns)), kind: BOOLEAN };
        }
        let (rest, inner) = self.inner_rows(columns);
        let (Column { name, kind }, end) = match self.chance(0.6) {
            true => (self.aggregate(&inner, true), ""),
            false => {
                let ends = [" ORDER BY 1 LIMIT 1", " ORDER BY 1 DESC LIMIT 1 OFFSET 1", ""];
                (self.value(&inner), self.pick(&ends))
            }
        };
        Column { name: format!("(SELECT {name} {rest}{end})"), kind }
    }
}
