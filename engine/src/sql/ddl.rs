//! Writes definitions back as SQL.

use veilql_dialect::syntax::{quoted, sql_type};
use veilql_protocol::manifest::{Column, Constraint, ConstraintKind, Protection, Table};

/// `comment` gives the lines to put above a column.
pub(crate) fn create_table(table: &Table, comment: impl Fn(&Column) -> Vec<String>) -> String {
    let line = |column: &Column| {
        let comment: String = comment(column).iter().map(|line| format!("  -- {line}\n")).collect();
        let data_type = match column.max_characters {
            Some(limit) => format!("VARCHAR({limit})"),
            None => sql_type(column.data_type()),
        };
        let required = if column.field.is_nullable() { "" } else { " NOT NULL" };
        let (name, protection) = (quoted(column.field.name()), declared(&column.protection));
        let default =
            column.default.as_ref().map(|it| format!(" DEFAULT {it}")).unwrap_or_default();
        format!("{comment}  {name} {data_type}{default}{required} {protection}")
    };
    let constraint = |Constraint { name, columns, kind }: &Constraint| {
        let columns = Vec::from_iter(table.names(columns).iter().map(|it| quoted(it))).join(", ");
        let (clause, inside) = match kind {
            ConstraintKind::PrimaryKey => ("PRIMARY KEY", &columns),
            ConstraintKind::Unique => ("UNIQUE", &columns),
            ConstraintKind::Check(condition) => ("CHECK", condition),
        };
        format!("  CONSTRAINT {} {clause} ({inside})", quoted(name))
    };
    let lines = table.columns.iter().map(line).chain(table.constraints.iter().map(constraint));
    let (columns, kind) =
        (Vec::from_iter(lines).join(",\n"), if table.is_temporary { "TEMP " } else { "" });
    let options = if table.compressed { "" } else { " WITH (compression = false)" };
    let keys: Vec<_> = table.clustered().map(|column| quoted(column.field.name())).collect();
    let cluster_by =
        if keys.is_empty() { String::new() } else { format!(" CLUSTER BY ({})", keys.join(", ")) };
    format!("CREATE {kind}TABLE {} (\n{columns}\n){cluster_by}{options};", quoted(&table.name))
}

fn declared(protection: &Protection) -> String {
    let tokens = match protection {
        Protection::Sealed | Protection::Plain => return protection.to_string(),
        Protection::Keywords(_) | Protection::Ore(_) => {
            return format!("ENCRYPTED WITH {protection}");
        }
        Protection::Det(tokens) | Protection::Ope(tokens) => tokens,
    };
    let domain = tokens.domain.as_ref().map(|it| format!("({})", quoted(it))).unwrap_or_default();
    let lower = if tokens.lower { " LOWER" } else { "" };
    format!("ENCRYPTED WITH {}{domain}{lower}", protection.scheme())
}
