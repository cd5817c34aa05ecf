//! Views. Each is kept as its text, and planned afresh by the statement that uses it.

use std::sync::Arc;

use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::Statement;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{IsOptional, Parser};
use veilql_protocol::manifest::{Manifest, View};

use super::declaration::{OnExisting, identifier, table_name};
use super::parameters::Types;
use super::statement::{parse_query, parser};
use super::{limits, result_schema, script};
use crate::catalog::Note;
use crate::database::Engine;
use crate::definition::check_new_name;
use crate::error::OrError;
use crate::service::Role;
use crate::write::Transaction;
use crate::{Error, Result};

pub(super) struct CreateView {
    pub view: View,
    on_existing: OnExisting,
}

impl CreateView {
    /// Parses what follows `CREATE VIEW` in `text`.
    pub fn parse(parser: &mut Parser, replace: bool, text: &str) -> Result<Self> {
        let on_existing = OnExisting::parse(parser, replace)?;
        let name = table_name(&parser.parse_object_name(false).or_error()?)?;
        let columns = parser.parse_parenthesized_column_list(IsOptional::Optional, false);
        let columns = columns.or_error()?.into_iter().map(identifier).collect();
        parser.expect_keyword_is(Keyword::AS).or_error()?;
        let start = parser.peek_token_ref().span.start;
        parse_query(parser)?;
        let query = script::statement_at(text, start).to_owned();
        Ok(Self { view: View { name, columns, query }, on_existing })
    }
}

pub(super) async fn create(
    transaction: &mut Transaction<'_>,
    CreateView { view, on_existing }: CreateView,
) -> Result<Note> {
    let note = Note::new(format!("create view {}", view.name));
    let (engine, role) = (&transaction.session.engine, &transaction.session.role);
    let manifest = transaction.manifest_mut();
    match on_existing {
        OnExisting::Keep if manifest.view(&view.name).is_some() => return Ok(note),
        OnExisting::Replace => manifest.views.retain(|old| old.name != view.name),
        _ => {}
    }
    check_new_name(&view.name, manifest)?;
    manifest.views.push(view.clone());
    // First as its maker sees the tables, so that an error tells them of no others.
    check(&view, transaction.manifest(), engine, role).await?;
    check_all(transaction, false).await.map(|()| note)
}

/// Refuses a change after which a view could not be used, or with `cascade` drops that view.
pub(super) async fn check_all(transaction: &mut Transaction<'_>, cascade: bool) -> Result<()> {
    transaction.reads.definitions = true;
    let (session, manifest) = (transaction.session, transaction.manifest().clone());
    let owner = Arc::new(Role::owner());
    for view in &manifest.views {
        let Err(why) = check(view, &manifest, &session.engine, &owner).await else { continue };
        // An older release may have accepted what this one refuses. That is not the change's doing.
        let base = transaction.base();
        if base.views.contains(view) && check(view, base, &session.engine, &owner).await.is_err() {
            continue;
        }
        if cascade && session.role.may_write(&view.name).is_ok() {
            transaction.manifest_mut().views.retain(|other| other.name != view.name);
        } else if session.role.sees_all() {
            let remedy = "drop or replace it first";
            return Err(why.within(format!("view {} would stop working, so {remedy}", view.name)));
        } else {
            return Err(Error::invalid("a view would stop working"));
        }
    }
    Ok(())
}

async fn check(
    view: &View,
    manifest: &Arc<Manifest>,
    engine: &Engine,
    role: &Arc<Role>,
) -> Result<()> {
    limits::check(&*parse(view)?, manifest, engine.limits)?;
    let state = engine.planner.state(manifest, role)?;
    result_schema(&state, &plan(view, &state).await?).map(drop)
}

pub(super) fn parse(view: &View) -> Result<Box<Statement>> {
    parse_query(&mut parser(&view.query)?.0)
}

pub(super) async fn plan(view: &View, state: &SessionState) -> Result<LogicalPlan> {
    let mut plan = super::plan(state, parse(view)?, Types::default()).await;
    // It would count from the start of the view's text.
    plan.as_mut().err().into_iter().for_each(|error| error.place = None);
    let plan = plan?;
    let outputs = plan.schema().columns();
    if view.columns.len() > outputs.len() {
        return Err(Error::invalid("the view names more columns than its query has"));
    }
    let named = outputs.into_iter().enumerate().map(|(position, output)| {
        let name = view.columns.get(position).unwrap_or(&output.name).clone();
        Expr::from(output).alias(name)
    });
    LogicalPlanBuilder::from(plan).project(named).and_then(|it| it.build()).or_error()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Database, Options};

    #[tokio::test]
    async fn a_stored_view_that_is_now_refused_is_kept_and_blocks_nothing() -> Result<()> {
        let folder = tempfile::tempdir().map_err(Error::internal)?;
        let path = |name| folder.path().join(name);
        let options =
            Options::new().passphrase("correct horse").keyring(path("keys")).state(path("pins"));
        let database = Database::create(path("db"), &options).await?;
        let session = &database.session;
        let mut transaction =
            Transaction::begin(session, session.engine.catalog.snapshot().await?).await?;
        let (name, query) = ("old".to_owned(), "SELECT 1 < 2 < true AS it".to_owned());
        transaction.manifest_mut().views.push(View { name, columns: Vec::new(), query });
        transaction.finish(Ok(Note::new("create view old".to_owned()))).await?;

        for change in ["CREATE TABLE t (a INT)", "CREATE VIEW v AS FROM t", "DROP TABLE t CASCADE"]
        {
            database.sql(change).await?;
        }
        let views = &session.engine.catalog.snapshot().await?.manifest.views;
        assert_eq!(Vec::from_iter(views.iter().map(|view| &view.name)), ["old"]);
        assert_eq!(database.sql("SHOW TABLES").await?.batches[0].num_rows(), 1);
        assert!(database.sql("SELECT * FROM old").await.is_err());
        database.sql("CREATE OR REPLACE VIEW old AS SELECT 1 AS it").await.map(drop)
    }
}
