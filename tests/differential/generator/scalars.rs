//! The values, aggregates and predicates of relational queries.

use rand::prelude::*;

use super::types::BIGINT;
use super::{Column, Generator};
use crate::differential::statement::{shrinkable, unmarked};

pub(super) const COMPARISONS: [&str; 9] =
    ["=", "=", "<>", "<", "<=", ">", ">=", "IS DISTINCT FROM", "IS NOT DISTINCT FROM"];

impl Generator {
    pub(super) fn value(&mut self, columns: &[Column]) -> Column {
        let Column { name, kind } = columns.choose(&mut self.random).unwrap().clone();
        let other = self.pick(kind.values);
        let value = match (self.random.random_range(0..20), kind.family) {
            (0..4, "text") => format!("lower({name})"),
            (0 | 1, "integer") => format!("({name} % 2::WHOLE)"),
            (2, "integer") => format!("({name} // 2::WHOLE)"),
            (0, "money" | "float") => format!("(-{name})"),
            (4, _) => format!("coalesce({name}, {other})"),
            (5, _) => format!("nullif({name}, {other})"),
            (6, _) => {
                let test = self.predicate(columns, 0);
                format!("CASE WHEN {test} THEN {other} ELSE {name} END")
            }
            _ => name.clone(),
        };
        Column { name: shrinkable(&value, &name), kind }
    }

    /// A value of the family of `model`.
    pub(super) fn value_like(&mut self, model: &Column, columns: &[Column]) -> Column {
        let alike = columns.iter().filter(|it| it.kind.family == model.kind.family);
        match alike.choose(&mut self.random) {
            Some(column) => self.value(std::slice::from_ref(column)),
            None => Column { name: self.pick(model.kind.values).to_owned(), ..*model },
        }
    }

    pub(super) fn aggregate(&mut self, columns: &[Column], may_be_distinct: bool) -> Column {
        let Column { name, kind } = self.value(columns);
        let distinct = if may_be_distinct && self.chance(0.3) { "DISTINCT " } else { "" };
        let argument = shrinkable(distinct, "") + &name;
        let (mut call, kind) = match (self.random.random_range(0..8), kind.family) {
            (0 | 1, _) => (format!("count({argument})"), BIGINT),
            (2 | 3, "integer" | "money" | "float") => (format!("sum({argument})"), kind),
            (2, "text") if may_be_distinct => {
                let name = unmarked(&name);
                (format!("string_agg({distinct}{name}, ' ' ORDER BY {name})"), kind)
            }
            (4, "truth") => (format!("bool_and({name})"), kind),
            (5, "truth") => (format!("bool_or({name})"), kind),
            (4, _) => (format!("min({name})"), kind),
            (5, _) => (format!("max({name})"), kind),
            _ => ("count(*)".to_owned(), BIGINT),
        };
        if self.chance(0.15) {
            call += &shrinkable(&format!(" FILTER (WHERE {})", self.predicate(columns, 0)), "");
        }
        Column { name: call, kind }
    }

    pub(super) fn predicate(&mut self, columns: &[Column], depth: usize) -> String {
        let column = self.value(columns);
        let (name, not) = (&column.name, self.pick(&["", "", "NOT "]));
        if self.is_searchable && column.kind.family == "text" && self.chance(0.4) {
            let words = self.pick(&["'a'", "'AB'", "'one a'", "'long ab'", "' '", "NULL"]);
            return format!("({not}matches({name}, {words}))");
        }
        let operator = self.pick(&COMPARISONS);
        match self.random.random_range(0..if depth == 0 { 9 } else { 13 }) {
            0 => format!("({name} IS {not}NULL)"),
            1 => {
                let (low, high) = (self.constant(&column), self.constant(&column));
                format!("({name} {not}BETWEEN {low} AND {high})")
            }
            2 | 3 => self.list_test(&column),
            4 => {
                let (left, right) = self.comparable_pair(columns, columns);
                format!("({left} {operator} {right})")
            }
            5 => format!("({} {operator} {name})", self.constant(&column)),
            6..9 => format!("({name} {operator} {})", self.constant(&column)),
            9 => {
                let test = self.predicate(columns, depth - 1);
                let truth = self.pick(&["TRUE", "FALSE", "UNKNOWN"]);
                shrinkable(&format!("({test} IS {not}{truth})"), &test)
            }
            number => {
                // Optimisers merge tests of one column.
                let same = [column.clone()];
                let columns = if number == 10 { &same } else { columns };
                let [left, right] = [(); 2].map(|()| self.predicate(columns, depth - 1));
                let joiner = self.pick(&["OR", "OR", "AND"]);
                let right = shrinkable(&format!(" {joiner} {right}"), "");
                format!("({not}({left}{right}))")
            }
        }
    }

    fn list_test(&mut self, column: &Column) -> String {
        let mut list = self.constant(column).to_owned();
        for _ in 0..self.random.random_range(0..5) {
            list += &shrinkable(&format!(", {}", self.constant(column)), "");
        }
        format!("({} {}IN ({list}))", column.name, self.pick(&["", "", "NOT "]))
    }

    /// A column of each side, of one family; or two constants, if there is no such pair.
    pub(super) fn comparable_pair(
        &mut self,
        left: &[Column],
        right: &[Column],
    ) -> (String, String) {
        let pairs = left.iter().flat_map(|a| right.iter().map(move |b| (a, b)));
        let pair = pairs.filter(|(a, b)| a.kind.family == b.kind.family).choose(&mut self.random);
        pair.map_or(("1".into(), "1".into()), |(a, b)| (a.name.clone(), b.name.clone()))
    }

    fn constant(&mut self, column: &Column) -> &'static str {
        match self.random.random_range(0..40) {
            0 | 1 => "NULL",
            2..10 => self.pick(column.kind.strays),
            _ => self.pick(column.kind.values),
        }
    }
}
