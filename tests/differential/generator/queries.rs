//! Relational queries: joins, groups, windows, set operations, CTEs and limits, nested in each other.

use rand::prelude::*;

use super::grammar::expand;
use super::types::BIGINT;
use super::{Column, Generator};
use crate::differential::statement::{Kind, Statement, shrinkable, unmarked};
use crate::differential::value::Leeway;

/// SQL, and the columns that it gives.
pub(super) type Relation = (String, Vec<Column>);

const DIRECTIONS: [&str; 6] = ["", "", " DESC", " DESC", " NULLS FIRST", " DESC NULLS LAST"];
const LIMITS: [&str; 7] = [
    " LIMIT 3",
    " LIMIT 1",
    " LIMIT 5",
    " LIMIT 4 OFFSET 1",
    " LIMIT 2 OFFSET 3",
    " OFFSET 2",
    " OFFSET 1",
];

impl Generator {
    pub fn query(&mut self) -> Statement {
        (self.aliases, self.levels) = (0, self.pick(&[0, 0, 1, 2, 2]));
        let (tables, mut with) = (self.relations.len(), String::new());
        if self.chance(0.1) {
            let (query, columns) = self.subquery(0);
            with = shrinkable(&format!("WITH w AS ({query}) "), "");
            // Twice, so that it is likely to be read, and may be read twice.
            self.relations.extend([("w".to_owned(), columns.clone()), ("w".to_owned(), columns)]);
        }
        let depth = self.pick(&[1, 1, 1, 2]);
        let (mut query, columns) = self.set_operation(depth);
        self.relations.truncate(tables);
        let is_ordered = self.chance(0.45);
        if is_ordered {
            query += &format!(" ORDER BY {}", self.sort_keys(&columns));
            if self.chance(0.6) {
                query += &shrinkable(self.pick(&LIMITS), "");
            }
        }
        let marked = with + &query;
        Statement {
            setup: self.setup_of(&marked),
            marked,
            kind: Kind::Relational,
            leeway: Leeway { is_ordered, noise: 0.0 },
            ..Statement::default()
        }
    }

    /// A table or, above depth zero, maybe a subquery, with an alias.
    pub(super) fn relation(&mut self, depth: usize) -> Relation {
        let (source, columns) = if depth > 0 && self.chance(0.25) {
            let (query, columns) = self.subquery(depth - 1);
            (format!("({query})"), columns)
        } else {
            self.relations.choose(&mut self.random).unwrap().clone()
        };
        let alias = self.alias("t");
        let qualified = |it: Column| Column { name: format!("{alias}.{}", it.name), ..it };
        (format!("{source} {alias}"), columns.into_iter().map(qualified).collect())
    }

    pub(super) fn subquery(&mut self, depth: usize) -> Relation {
        let (query, columns) = self.set_operation(depth);
        (query + &self.maybe_limit(&columns), columns)
    }

    /// The order is by every column, so that rows that tie are the same.
    pub(super) fn maybe_limit(&mut self, columns: &[Column]) -> String {
        if self.chance(0.6) {
            return String::new();
        }
        let (keys, limit) = (self.sort_keys(columns), self.pick(&LIMITS));
        shrinkable(&format!(" ORDER BY {keys}{limit}"), "")
    }

    fn sort_keys(&mut self, columns: &[Column]) -> String {
        let mut keys: Vec<_> = columns.iter().map(|it| it.name.clone()).collect();
        keys.shuffle(&mut self.random);
        keys.iter_mut().for_each(|key| *key += &shrinkable(self.pick(&DIRECTIONS), ""));
        keys.join(", ")
    }

    fn set_operation(&mut self, depth: usize) -> Relation {
        let (mut query, columns) = self.select(depth);
        for _ in 0..self.pick(&[0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 2]) {
            let (from, available) = self.relation(0);
            let outputs: Vec<_> =
                columns.iter().map(|it| self.value_like(it, &available)).collect();
            let (list, named) = self.select_list(&outputs);
            let (filter, limit) = (self.filter(&available, 0), self.maybe_limit(&named));
            let operator = self.pick(&["UNION", "UNION", "INTERSECT", "EXCEPT"]);
            let all = self.pick(&["", " ALL"]);
            let arm = format!(" {operator}{all} (SELECT {list} FROM {from}{filter}{limit})");
            query += &shrinkable(&arm, "");
        }
        (query, columns)
    }

    fn select(&mut self, depth: usize) -> Relation {
        let (mut from, columns) = self.joins(depth);
        from += &self.filter(&columns, 2);
        let mut outputs: Vec<_> =
            (0..self.random.random_range(1..3)).map(|_| self.value(&columns)).collect();
        let mut distinct = String::new();
        match self.random.random_range(0..20) {
            0..2 => distinct = shrinkable("DISTINCT ", ""),
            2..9 => from += &self.grouping(&columns, &mut outputs),
            9..11 => from += &self.window(&columns, &mut outputs),
            11..14 if self.may_nest() => outputs.push(self.subquery_value(&columns)),
            14 if let Some(outer) = self.outer.last().cloned() => outputs.push(self.value(&outer)),
            _ => {}
        }
        let (list, named) = self.select_list(&outputs);
        (format!("SELECT {distinct}{list} FROM {from}"), named)
    }

    fn select_list(&mut self, outputs: &[Column]) -> Relation {
        let named: Vec<_> =
            outputs.iter().map(|it| Column { name: self.alias("v"), ..*it }).collect();
        let items =
            outputs.iter().zip(&named).map(|(it, named)| format!("{} AS {}", it.name, named.name));
        (items.collect::<Vec<_>>().join(", "), named)
    }

    fn joins(&mut self, depth: usize) -> Relation {
        let (mut from, mut columns) = self.relation(depth);
        for _ in 0..self.pick(&[0, 0, 0, 0, 1, 1, 1, 2]) {
            let is_lateral = self.may_nest() && self.chance(0.1);
            let (right, right_columns) = match is_lateral {
                true => {
                    let (query, outputs) = self.nested(&columns);
                    (format!("LATERAL ({query}) {}", self.alias("t")), outputs)
                }
                false => self.relation(depth.min(1)),
            };
            let (left_key, right_key) = self.comparable_pair(&columns, &right_columns);
            columns.extend(right_columns);
            let operator = self.pick(&["=", "=", "=", "=", "=", "IS NOT DISTINCT FROM", "<"]);
            let mut on = format!("{left_key} {operator} {right_key}");
            if self.chance(0.25) {
                let joiner = self.pick(&["AND", "AND", "AND", "OR"]);
                let test = match self.correlation(&columns) {
                    Some(test) => test,
                    None if self.may_nest() && self.chance(0.3) => self.subquery_test(&columns),
                    None => self.predicate(&columns, 0),
                };
                on += &shrinkable(&format!(" {joiner} {test}"), "");
            }
            let join = match self.chance(0.04) {
                true => format!(" CROSS JOIN {right}"),
                false => {
                    let side = ["", "", "", " LEFT", " LEFT", " RIGHT", " FULL"];
                    let side = self.pick(&side[..if is_lateral { 5 } else { 7 }]);
                    format!("{} JOIN {right} ON {on}", shrinkable(side, ""))
                }
            };
            from += &shrinkable(&join, "");
        }
        (from, columns)
    }

    pub(super) fn filter(&mut self, columns: &[Column], depth: usize) -> String {
        let mut tests: Vec<_> =
            (0..self.pick(&[0, 0, 1, 1, 1, 2])).map(|_| self.predicate(columns, depth)).collect();
        if self.chance(0.7) {
            tests.extend(self.correlation(columns));
        }
        if depth > 0 && self.may_nest() && self.chance(0.2) {
            tests.push(self.subquery_test(columns));
        }
        if tests.is_empty() {
            return String::new();
        }
        let tests: Vec<_> = tests.iter().map(|test| shrinkable(test, "true")).collect();
        shrinkable(&format!(" WHERE {}", tests.join(" AND ")), "")
    }

    /// Turns `outputs` into keys and aggregates, and returns the clauses that go with them.
    fn grouping(&mut self, columns: &[Column], outputs: &mut Vec<Column>) -> String {
        // A key must read the same in both places, so it is not shrunk.
        outputs.truncate(self.random.random_range(0..3));
        outputs.iter_mut().for_each(|key| key.name = unmarked(&key.name));
        let keys: Vec<_> = outputs.iter().map(|key| key.name.as_str()).collect();
        let all = keys.join(", ");
        let mut clauses = match (keys.first(), self.random.random_range(0..14)) {
            (None, _) => String::new(),
            (_, 0) => format!(" GROUP BY ROLLUP ({all})"),
            (_, 1) => format!(" GROUP BY CUBE ({all})"),
            (Some(first), 2) => format!(" GROUP BY GROUPING SETS (({all}), ({first}), ())"),
            _ => format!(" GROUP BY {all}"),
        };
        for _ in 0..self.random.random_range(1..3) {
            outputs.push(self.aggregate(columns, true));
        }
        if self.chance(0.25) {
            clauses += &shrinkable(&format!(" HAVING {}", self.predicate(outputs, 0)), "");
        }
        clauses
    }

    /// Adds a window function of `outputs` to them, and returns its WINDOW clause if it has one.
    /// Where the order of peers would matter, it sorts by all of `outputs`.
    fn window(&mut self, columns: &[Column], outputs: &mut Vec<Column>) -> String {
        outputs.push(self.value(columns));
        outputs.iter_mut().for_each(|it| it.name = unmarked(&it.name));
        let Column { name, kind } = outputs.choose(&mut self.random).unwrap().clone();
        let partition = match self.chance(0.6) {
            true => shrinkable(&format!("PARTITION BY {}", outputs[0].name), ""),
            false => String::new(),
        };
        let aggregate = self.aggregate(outputs, false);
        let (call, kind, is_total, frame) = match self.random.random_range(0..9) {
            0 => ("row_number()".to_owned(), BIGINT, true, ""),
            1 => (self.pick(&["rank()", "dense_rank()"]).to_owned(), BIGINT, false, ""),
            2 => (format!("{}({name})", self.pick(&["lag", "lead"])), kind, true, ""),
            3 => {
                let function = self.pick(&["first_value", "last_value"]);
                (format!("{function}({name})"), kind, true, "{| {rows frame}}")
            }
            4..7 => (aggregate.name, aggregate.kind, true, "{| {rows frame}| {rows frame}}"),
            _ => (aggregate.name, aggregate.kind, false, "{| {peer frame}}"),
        };
        let keys = self.sort_keys(&outputs[if is_total { 0 } else { outputs.len() - 1 }..]);
        let order = format!(" ORDER BY {keys}{}", expand(&mut self.random, frame));
        let window = self.alias("w");
        let (over, clause) = match self.random.random_range(0..5) {
            0 => (window.clone(), format!(" WINDOW {window} AS ({partition}{order})")),
            1 => (format!("({window}{order})"), format!(" WINDOW {window} AS ({partition})")),
            _ => (format!("({partition}{order})"), String::new()),
        };
        outputs.push(Column { name: format!("{call} OVER {over}"), kind });
        clause
    }

    pub(super) fn alias(&mut self, prefix: &str) -> String {
        self.aliases += 1;
        format!("{prefix}{}", self.aliases)
    }
}
