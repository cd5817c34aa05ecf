//! Makes a seed's tables and statements. Every statement has one right answer: there is a total
//! order under each LIMIT and ROWS frame, and no sum depends on the order of its terms.

mod edges;
pub mod grammar;
mod queries;
mod scalars;
mod subqueries;
mod table;
mod types;

use rand::prelude::*;

use super::spelling::{Engine, spell};
use super::statement::{Kind, Statement};
use super::value::Leeway;
use grammar::{constant, expand, lines};
use table::{StoredColumn, Table, protection};
use types::{INTEGERS, TYPES, Type};

/// Relational queries read `a`, `b` and `c`, expressions read `e`, and `statements.txt` the others.
pub const TABLES: [&str; 6] = ["a", "b", "c", "e", "t", "u"];

const RELATIONAL_PER_SEED: usize = 30;
const WRITES_PER_SEED: usize = 6;
/// The columns of `t` and `u`, and the rules for their values.
const FIXED_COLUMNS: [(&str, &str, &str); 4] = [
    ("k", "INT", "digit"),
    ("n", "BIGINT", "digit"),
    ("s", "TEXT", "label"),
    ("d", "DECIMAL(12,2)", "price"),
];

pub struct Script {
    pub setup: Vec<String>,
    pub queries: Vec<Statement>,
    pub writes: Vec<Statement>,
}

pub struct Generator {
    seed: u64,
    random: StdRng,
    is_searchable: bool,
    tables: Vec<Table>,
    /// The tables and CTEs that a relational query can name.
    relations: Vec<(String, Vec<Column>)>,
    /// The columns of each query around the one that is being written.
    outer: Vec<Vec<Column>>,
    /// How deep its subqueries may nest. Simple queries give more rows, and the host more work.
    levels: usize,
    aliases: usize,
}

/// A column or an expression of a relational query.
#[derive(Clone)]
struct Column {
    name: String,
    kind: &'static Type,
}

impl Generator {
    pub fn new(seed: u64) -> Self {
        Self {
            seed,
            random: StdRng::seed_from_u64(seed),
            is_searchable: false,
            tables: Vec::new(),
            relations: Vec::new(),
            outer: Vec::new(),
            levels: 0,
            aliases: 0,
        }
    }

    /// Most columns are KEYWORDS or ORE, and some predicates call `matches`.
    pub fn searchable(seed: u64) -> Self {
        Self { is_searchable: true, ..Self::new(seed) }
    }

    /// Makes the tables that [`Self::query`] reads, and returns their statements for VeilQL.
    pub fn setup(&mut self) -> Vec<String> {
        self.add_relational_tables();
        self.tables.iter().flat_map(Table::setup).map(|it| spell(&it, Engine::Ours)).collect()
    }

    pub(super) fn script(mut self) -> Script {
        self.add_relational_tables();
        let mut queries: Vec<_> = (0..RELATIONAL_PER_SEED).map(|_| self.query()).collect();
        self.add_fixed_tables();
        for (rule, count, is_ordered) in [("query", 11, false), ("ordered query", 3, true)] {
            for template in self.turn(rule, count) {
                let leeway = Leeway { is_ordered, noise: 0.0 };
                queries.push(Statement { leeway, ..self.of_template(template, Kind::Partial) });
            }
        }
        let writes = self.turn("write", WRITES_PER_SEED).into_iter();
        let mut writes: Vec<_> = writes.map(|it| self.of_template(it, Kind::Write)).collect();
        let key = expand(&mut self.random, "{upsert key}").split(',').map(str::to_owned).collect();
        writes.push(self.of_template("{upsert}", Kind::Upsert { key }));
        queries.extend(self.on_edges());
        Script { setup: self.tables.iter().flat_map(Table::setup).collect(), queries, writes }
    }

    /// This seed's lines of a rule. Seeds take them in turn, so that a short run misses none.
    fn turn(&self, rule: &str, count: usize) -> Vec<&'static str> {
        let lines = lines(rule);
        let start = usize::try_from(self.seed).unwrap() % lines.len() * count;
        (start..start + count).map(|index| lines[index % lines.len()]).collect()
    }

    fn of_template(&mut self, template: &'static str, kind: Kind) -> Statement {
        let marked = expand(&mut self.random, template);
        let setup = self.setup_of(if kind == Kind::Partial { &marked } else { "t u" });
        Statement { marked, kind, template, setup, ..Statement::default() }
    }

    /// The statements that make the tables that `text` names.
    fn setup_of(&self, text: &str) -> Vec<String> {
        let words: Vec<_> = text.split(|it: char| !it.is_alphanumeric()).collect();
        self.tables.iter().filter(|it| words.contains(&it.name)).flat_map(Table::setup).collect()
    }

    fn add_relational_tables(&mut self) {
        let shared = self.pick(&["DET", "OPE", "OPE"]);
        let kinds: Vec<_> = TYPES.choose_multiple(&mut self.random, 3).collect();
        for name in ["a", "b", "c"] {
            let (rows, nulls) = self.table_shape();
            let (mut stored, mut columns) = (Vec::new(), Vec::new());
            for number in 0..4 {
                let kind = match number {
                    0 => INTEGERS.choose(&mut self.random).unwrap(),
                    _ => self.pick(&kinds),
                };
                let tokens = format!("{shared}({}_domain)", kind.family);
                let is_searchable =
                    self.is_searchable && self.chance(if number == 0 { 0.3 } else { 0.9 });
                let protection =
                    protection(&mut self.random, kind.sql, Some(&tokens), is_searchable);
                let value = |_| if self.chance(nulls) { "NULL" } else { self.pick(kind.values) };
                let values = (0..rows).map(value).map(str::to_owned).collect();
                let name = format!("x{number}");
                columns.push(Column { name: name.clone(), kind });
                stored.push(StoredColumn { name, kind: kind.sql, protection, values });
            }
            self.add_table(name, stored);
            self.relations.push((name.to_owned(), columns));
        }
    }

    /// No two rows of `u` have the same `k`.
    fn add_fixed_tables(&mut self) {
        for table in ["t", "u"] {
            let (rows, nulls) = self.table_shape();
            let rows = if table == "u" { rows.min(6) } else { rows };
            let mut columns = Vec::new();
            for (name, kind, rule) in FIXED_COLUMNS {
                let value = |row: usize| match (table, name, self.chance(nulls)) {
                    ("u", "k", _) if row > 0 => (row * 2 - 1).to_string(),
                    ("u", "k", false) => "0".to_owned(),
                    (.., true) => "NULL".to_owned(),
                    _ => grammar::Expansion::new(&mut self.random, &mut constant).rule(rule),
                };
                let values = (0..rows).map(value).collect();
                columns.push(self.stored_column(name.to_owned(), kind, values));
            }
            self.add_table(table, columns);
        }
    }

    /// How many rows, and the chance of a NULL.
    fn table_shape(&mut self) -> (usize, f64) {
        (self.pick(&[0, 1, 4, 6, 8, 8, 10, 12, 12, 16]), self.pick(&[0.0, 0.15, 0.15, 0.15, 0.6]))
    }

    fn stored_column(
        &mut self,
        name: String,
        kind: &'static str,
        values: Vec<String>,
    ) -> StoredColumn {
        let is_searchable = self.is_searchable && self.chance(0.8);
        let protection = protection(&mut self.random, kind, None, is_searchable);
        StoredColumn { name, kind, protection, values }
    }

    fn add_table(&mut self, name: &'static str, columns: Vec<StoredColumn>) {
        let rows_per_insert = self.pick(&[5, 7, 16]);
        self.tables.push(Table { name, columns, rows_per_insert });
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.random).unwrap()
    }

    fn chance(&mut self, probability: f64) -> bool {
        self.random.random_bool(probability)
    }
}
