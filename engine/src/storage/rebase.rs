//! Carries a transaction's changes over to a manifest that other writers have added to.
//!
//! Commits are serialisable in their order: a transaction lands only if all that it read is as it
//! was. Appends read nothing, so they pass each other.

use std::collections::{BTreeMap, BTreeSet};

use veilql_protocol::Id;
use veilql_protocol::manifest::{Manifest, Table};

use crate::{Error, Result};

/// What a transaction's changes rest on.
#[derive(Default)]
pub(crate) struct Reads {
    /// The tables whose rows it read.
    pub tables: BTreeSet<Id>,
    /// Whether it looked at the definitions of all tables.
    pub definitions: bool,
}

/// Makes the changes from `base` to `ours` in `newest`. All three are under one master key.
pub(crate) fn rebase(
    base: &Manifest,
    ours: &Manifest,
    reads: &Reads,
    mut newest: Manifest,
) -> Result<Manifest> {
    check_reads(base, reads, &newest)?;
    newest.policy.clone_from(&ours.policy);
    if ours.views != base.views {
        newest.views.clone_from(&ours.views);
    }
    for old in &base.tables {
        let new = ours.tables.iter().find(|table| table.id == old.id);
        if new.is_some_and(|new| is_same(old, new)) {
            continue;
        }
        let position = newest.tables.iter().position(|it| same_definition(old, it));
        let position = position.ok_or_else(|| changed(&old.name))?;
        match new {
            Some(new) => newest.tables[position] = merged(old, new, &newest.tables[position])?,
            None => drop(newest.tables.remove(position)),
        }
    }
    let is_new = |table: &&Table| base.tables.iter().all(|old| old.id != table.id);
    newest.tables.extend(ours.tables.iter().filter(is_new).cloned());
    newest.keys.extend(ours.keys.clone());
    check_names_and_domains(&newest).map(|()| newest)
}

pub(crate) fn is_unchanged(base: &Manifest, ours: &Manifest) -> bool {
    (&base.views, &base.policy) == (&ours.views, &ours.policy)
        && pairwise(&base.tables, &ours.tables, is_same)
}

fn check_reads(base: &Manifest, reads: &Reads, newest: &Manifest) -> Result<()> {
    if base.policy != newest.policy {
        return Err(Error::conflict("the policy was changed meanwhile"));
    }
    for then in base.tables.iter().filter(|table| reads.tables.contains(&table.id)) {
        let same = |now: &Table| {
            (then.id, then.revision, then.schema()) == (now.id, now.revision, now.schema())
        };
        if !newest.table(&then.name).is_some_and(same) {
            return Err(changed(&then.name));
        }
    }
    let saw_views = reads.definitions || !reads.tables.is_empty();
    if saw_views && base.views != newest.views
        || reads.definitions && !pairwise(&base.tables, &newest.tables, same_definition)
    {
        return Err(Error::conflict("another writer changed the schema"));
    }
    Ok(())
}

/// `theirs`, with the changes from `old` to `new`.
fn merged(old: &Table, new: &Table, theirs: &Table) -> Result<Table> {
    let [in_old, in_new, in_theirs] =
        [old, new, theirs].map(|table| split_ids(table).collect::<BTreeSet<_>>());
    let both_removed = in_old.iter().any(|id| !in_new.contains(id) && !in_theirs.contains(id));
    let both_loaded = new.batches.difference(&old.batches).any(|it| theirs.batches.contains(it));
    if both_removed || both_loaded {
        return Err(changed(&old.name));
    }
    let mut table = new.clone();
    table.splits.retain(|split| in_theirs.contains(&split.id) || !in_old.contains(&split.id));
    table.splits.extend(theirs.splits.iter().filter(|it| !in_old.contains(&it.id)).cloned());
    table.deleted = merged_deletions(old, new, theirs, &table).ok_or_else(|| changed(&old.name))?;
    if new.spelling == old.spelling {
        table.spelling.clone_from(&theirs.spelling);
    }
    table.revision = theirs.revision + (new.revision - old.revision);
    table.batches.extend(theirs.batches.iter().cloned());
    table.batch_digests.extend(theirs.batch_digests.clone());
    Ok(table)
}

/// `None` if one side has listed a row as deleted, and the other has stored its split again.
fn merged_deletions(
    old: &Table,
    new: &Table,
    theirs: &Table,
    merged: &Table,
) -> Option<Vec<(Id, u32)>> {
    let (before, kept) =
        (BTreeSet::from_iter(&old.deleted), BTreeSet::from_iter(split_ids(merged)));
    let is_added = |row: &&(Id, u32)| !before.contains(row);
    let is_kept = |row: &&(Id, u32)| kept.contains(&row.0);
    let all_hold =
        new.deleted.iter().chain(&theirs.deleted).filter(is_added).all(|it| is_kept(&it));
    let all = theirs.deleted.iter().filter(is_kept).chain(new.deleted.iter().filter(is_added));
    all_hold.then(|| all.copied().collect())
}

/// Two writers may have taken one name, or given one domain two keys.
fn check_names_and_domains(manifest: &Manifest) -> Result<()> {
    let (mut names, mut domains) = (BTreeSet::new(), BTreeMap::new());
    names.extend(manifest.views.iter().map(|view| &view.name));
    for table in &manifest.tables {
        let tokens = table.columns.iter().filter_map(|column| column.protection.tokens());
        let mut keys = tokens.filter_map(|tokens| Some((tokens.domain.as_ref()?, tokens.key)));
        if !names.insert(&table.name)
            || keys.any(|(domain, key)| *domains.entry(domain).or_insert(key) != key)
        {
            return Err(changed(&table.name));
        }
    }
    Ok(())
}

pub(crate) fn is_same(a: &Table, b: &Table) -> bool {
    same_definition(a, b)
        && split_ids(a).eq(split_ids(b))
        && (&a.batches, &a.batch_digests) == (&b.batches, &b.batch_digests)
        && (&a.deleted, &a.spelling) == (&b.deleted, &b.spelling)
}

/// Keys included, so that no split under a rotated key can land.
fn same_definition(a: &Table, b: &Table) -> bool {
    (a.id, &a.name, &a.columns, &a.cluster_by) == (b.id, &b.name, &b.columns, &b.cluster_by)
        && (&a.constraints, a.last_dropped) == (&b.constraints, b.last_dropped)
}

fn pairwise(a: &[Table], b: &[Table], same: fn(&Table, &Table) -> bool) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(a, b))
}

fn split_ids(table: &Table) -> impl Iterator<Item = Id> {
    table.splits.iter().map(|split| split.id)
}

fn changed(table: &str) -> Error {
    Error::conflict(format!("another writer changed table {table} or its domains"))
}
