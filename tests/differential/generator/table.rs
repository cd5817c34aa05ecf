//! A generated table, and the protections that its columns may have.

use rand::prelude::*;

use crate::differential::spelling::PROTECTION;

#[derive(Clone)]
pub struct Table {
    pub name: &'static str,
    /// All of one length.
    pub columns: Vec<StoredColumn>,
    /// Each INSERT makes a split.
    pub rows_per_insert: usize,
}

#[derive(Clone)]
pub struct StoredColumn {
    pub name: String,
    pub kind: &'static str,
    pub protection: String,
    pub values: Vec<String>,
}

impl Table {
    pub fn setup(&self) -> Vec<String> {
        let [open, close] = PROTECTION;
        let column =
            |it: &StoredColumn| format!("{} {}{open} {}{close}", it.name, it.kind, it.protection);
        let columns: Vec<_> = self.columns.iter().map(column).collect();
        let rows = self.rows();
        let inserts = rows.chunks(self.rows_per_insert);
        let inserts =
            inserts.map(|it| format!("INSERT INTO {} VALUES {}", self.name, it.join(", ")));
        let mut create = format!("CREATE TABLE {} ({})", self.name, columns.join(", "));
        if rows.len().is_multiple_of(2) {
            let names = Vec::from_iter(self.columns.iter().map(|it| it.name.as_str()));
            create += &format!("{open} CLUSTER BY ({}){close}", names.join(", "));
        }
        [create].into_iter().chain(inserts).collect()
    }

    /// Each in brackets, as VALUES has them.
    pub fn rows(&self) -> Vec<String> {
        let row = |row: usize| {
            let values: Vec<_> = self.columns.iter().map(|it| it.values[row].as_str()).collect();
            format!("({})", values.join(", "))
        };
        (0..self.columns[0].values.len()).map(row).collect()
    }
}

/// One that a column of the type can have. `tokens` is the likeliest, if it is given.
pub fn protection(
    random: &mut StdRng,
    kind: &str,
    tokens: Option<&str>,
    is_searchable: bool,
) -> String {
    let scheme = match (random.random_range(0..if tokens.is_some() { 10 } else { 5 }), tokens) {
        (number, _) if kind == "TIME" => return ["SEALED", "PLAIN"][number % 2].to_owned(),
        _ if is_searchable => {
            let is_ore = !["TEXT", "BYTEA"].contains(&kind) && random.random_bool(0.5);
            return format!("ENCRYPTED WITH {}", if is_ore { "ORE" } else { "KEYWORDS" });
        }
        (0, _) => return "SEALED".to_owned(),
        (1 | 2, _) => return "PLAIN".to_owned(),
        (3, _) => "DET",
        (5.., Some(tokens)) => tokens,
        _ => "OPE",
    };
    let lower = if kind == "TEXT" && random.random_bool(0.25) { " LOWER" } else { "" };
    format!("ENCRYPTED WITH {scheme}{lower}")
}
