//! SHOW and DESCRIBE. The client answers them from the manifest, as far as the role sees it.

use veilql_dialect::syntax::quoted;
use veilql_protocol::manifest::{Protection, Table};

use crate::sql::create_table;
use crate::sql::execute::{Context, Query};
use crate::sql::parse::Show;
use crate::storage::policy::RULES;
use crate::transaction::Transaction;
use crate::{Answer, Error, Result};

const TABLES: [&str; 4] = ["table_name", "table_type", "rows", "protections"];
const COLUMNS: [&str; 4] = ["column_name", "data_type", "is_nullable", "protection"];
const DEFINITION: [&str; 1] = ["definition"];
const POLICY: [&str; 2] = ["rule", "meaning"];
const SETTINGS: [&str; 2] = ["name", "value"];

impl Show {
    pub(super) fn columns(&self) -> &'static [&'static str] {
        match self {
            Self::Tables => &TABLES,
            Self::Columns(_) => &COLUMNS,
            Self::Definition(_) => &DEFINITION,
            Self::Policy => &POLICY,
            Self::Settings(_) => &SETTINGS,
        }
    }

    pub(super) async fn run(
        &self,
        context: &Context<'_>,
        transaction: &mut Transaction,
    ) -> Result<Answer> {
        let query = &Query::on(context, transaction)?;
        transaction.reads.definitions |= !matches!(self, Self::Settings(_));
        if let Self::Tables = self {
            // It counts their rows.
            transaction.reads.tables.extend(query.manifest.tables.iter().map(|table| table.id));
        }
        match self {
            Self::Tables => tables(query).await,
            Self::Columns(name) => columns(query, name).await,
            Self::Definition(name) => {
                query.text(DEFINITION, [[definition(query, name)?]].into_iter(), query.receipt())
            }
            Self::Policy => {
                let rules = RULES.iter().filter(|it| query.manifest.policy.contains(&it.0));
                query.text(POLICY, rules.map(|(_, name, meaning)| [name, meaning]), query.receipt())
            }
            Self::Settings(start) => {
                let mut listed = Vec::from(query.settings.listed());
                listed.retain(|[name, _]| name.starts_with(start));
                if listed.is_empty() {
                    return Err(Error::invalid(format!(
                        "{start} is no setting: see SHOW SETTINGS"
                    )));
                }
                query.text(SETTINGS, listed.into_iter(), query.receipt())
            }
        }
    }
}

/// With only the columns that the role sees.
fn visible_table(query: &Query, name: &str) -> Option<Table> {
    let table = query.manifest.table(name)?;
    let positions = query.context.role().columns_of(table)?;
    let columns = positions.into_iter().map(|position| table.columns[position].clone()).collect();
    let mut visible = Table { columns, ..table.clone() };
    visible.constraints.retain(|it| query.context.role().sees_constraint(table, it));
    Some(visible)
}

fn unknown(query: &Query, name: &str) -> Error {
    let visible = query.context.relations(&query.manifest);
    Error::no_table(name).suggesting(name, visible.certain_names().iter().map(String::as_str))
}

async fn tables(query: &Query<'_>) -> Result<Answer> {
    let visible = query.context.relations(&query.manifest);
    let (mut names, mut rows) = (visible.names(), Vec::new());
    names.sort();
    for name in names {
        if let Some(table) = visible_table(query, &name) {
            let kind = if table.is_temporary { "temporary" } else { "table" };
            rows.push([name, kind.to_owned(), table.rows().to_string(), protections(&table)]);
        } else if query.context.role().sees_all()
            || matches!(visible.schema(&name).await, Ok(Some(_)))
        {
            rows.push([name, "view".to_owned(), String::new(), String::new()]);
        }
    }
    query.text(TABLES, rows.into_iter(), query.receipt())
}

fn protections(table: &Table) -> String {
    let shown = table.columns.iter().filter(|column| column.protection != Protection::Sealed);
    let mut parts: Vec<_> =
        shown.map(|it| format!("{} {}", it.field.name(), it.protection)).collect();
    let sealed = table.columns.len() - parts.len();
    parts.extend((sealed > 0).then(|| format!("{sealed} SEALED")));
    parts.join(", ")
}

/// A view's columns are stored nowhere, and have no protection.
async fn columns(query: &Query<'_>, name: &str) -> Result<Answer> {
    let visible = query.context.relations(&query.manifest);
    let schema = visible.schema(name).await?.ok_or_else(|| unknown(query, name))?;
    let table = query.manifest.table(name);
    let rows = schema.fields().iter().map(|field| {
        let column = table.and_then(|table| Some(&table.columns[table.position(field.name())?]));
        [
            field.name().clone(),
            field.data_type().to_string(),
            if field.is_nullable() { "YES" } else { "NO" }.to_owned(),
            column.map(|column| column.protection.to_string()).unwrap_or_default(),
        ]
    });
    query.text(COLUMNS, rows, query.receipt())
}

/// A view's text may name what the role does not see.
fn definition(query: &Query, name: &str) -> Result<String> {
    if let Some(table) = visible_table(query, name) {
        return Ok(create_table(&table, |_| Vec::new()));
    }
    let view = query.manifest.view(name).filter(|_| query.context.role().sees_all());
    let view = view.ok_or_else(|| unknown(query, name))?;
    let columns = view.columns.iter().map(|column| quoted(column)).collect::<Vec<_>>().join(", ");
    let columns = if columns.is_empty() { columns } else { format!(" ({columns})") };
    // Its last line may be a comment.
    let end =
        if view.query.lines().last().is_some_and(|line| line.contains("--")) { "\n;" } else { ";" };
    Ok(format!("CREATE VIEW {}{columns} AS {}{end}", quoted(name), view.query))
}
