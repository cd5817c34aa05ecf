//! Views. Each is kept as its text, and planned afresh by the statement that uses it.

use std::sync::Arc;

use veilql_protocol::manifest::{Manifest, View};

use super::Context;
use crate::access::Role;
use crate::sql::definition::check_new_name;
use crate::sql::parse::{CreateView, OnExisting, check_limits, query_of};
use crate::sql::plan::{plan_view, result_schema};
use crate::storage::Note;
use crate::transaction::{Transaction, without_temporary};
use crate::{Error, ErrorKind, Result};

pub(super) async fn create(
    context: &Context<'_>,
    transaction: &mut Transaction,
    CreateView { view, on_existing }: CreateView,
) -> Result<Note> {
    let note = Note::new(format!("create view {}", view.name));
    transaction.reads.definitions = true;
    let manifest = transaction.manifest_mut();
    match on_existing {
        OnExisting::Keep if manifest.view(&view.name).is_some() => return Ok(note),
        OnExisting::Replace => manifest.views.retain(|old| old.name != view.name),
        _ => {}
    }
    check_new_name(&view.name, manifest)?;
    manifest.views.push(view.clone());
    // First as its maker sees the tables, so that an error tells them of no others.
    let stored = without_temporary(transaction.manifest());
    if let Err(error) = check(&view, &stored, context, context.role()).await {
        let needs_temporary =
            check(&view, transaction.manifest(), context, context.role()).await.is_ok();
        return Err(if needs_temporary {
            Error::invalid("a view cannot read a temporary table")
        } else {
            error
        });
    }
    // It will be planned as the owner sees them, and so could give others a column that its maker lacks.
    if context.relations(&stored).find(&view.name).await?.is_none() {
        return Err(Error::new(ErrorKind::Denied, "the view would read more than its maker may"));
    }
    check_all(context, transaction, false).await.map(|()| note)
}

/// Refuses a change after which a view could not be used, or with `cascade` drops that view.
pub(super) async fn check_all(
    context: &Context<'_>,
    transaction: &mut Transaction,
    cascade: bool,
) -> Result<()> {
    transaction.reads.definitions = true;
    let (manifest, owner) = (without_temporary(transaction.manifest()), Arc::new(Role::owner()));
    for view in &manifest.views {
        let Err(why) = check(view, &manifest, context, &owner).await else { continue };
        // An older release may have accepted what this one refuses. That is not the change's doing.
        let base = &transaction.base().manifest;
        if base.views.contains(view) && check(view, base, context, &owner).await.is_err() {
            continue;
        }
        if cascade && context.role().may_write(&view.name).is_ok() {
            transaction.manifest_mut().views.retain(|other| other.name != view.name);
        } else if context.role().sees_all() {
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
    context: &Context<'_>,
    role: &Arc<Role>,
) -> Result<()> {
    check_limits(&*query_of(&view.query)?, manifest, context.engine.limits)?;
    let state = context.planner.state(manifest, role)?;
    result_schema(&state, &plan_view(view, &state).await?).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Database, Options};

    #[tokio::test]
    async fn a_stored_view_that_is_now_refused_is_kept_and_blocks_nothing() -> Result<()> {
        let folder = tempfile::tempdir().map_err(Error::unexpected)?;
        let path = |name| folder.path().join(name);
        let options =
            Options::new().passphrase("correct horse").keyring(path("keys")).state(path("pins"));
        let database = Database::create(path("db"), &options).await?;
        let engine = database.engine();
        let mut transaction = Transaction::begin(engine, engine.catalog.snapshot().await?).await?;
        let (name, query) = ("old".to_owned(), "SELECT 1 < 2 < true AS it".to_owned());
        transaction.manifest_mut().views.push(View { name, columns: Vec::new(), query });
        transaction.finish(Ok(Note::new("create view old".to_owned()))).await?;

        for change in ["CREATE TABLE t (a INT)", "CREATE VIEW v AS FROM t", "DROP TABLE t CASCADE"]
        {
            database.sql(change).await?;
        }
        let views = &engine.catalog.snapshot().await?.manifest.views;
        assert_eq!(Vec::from_iter(views.iter().map(|view| &view.name)), ["old"]);
        assert_eq!(database.sql("SHOW TABLES").await?.batches[0].num_rows(), 1);
        assert!(database.sql("SELECT * FROM old").await.is_err());
        database.sql("CREATE OR REPLACE VIEW old AS SELECT 1 AS it").await.map(drop)
    }
}
