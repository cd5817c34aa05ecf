//! A session's temporary tables. Their splits are sealed like any others, and held by the client.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_bytes::ByteBuf;
use veilql_cryptoboxes::MasterKey;
use veilql_protocol::Id;
use veilql_protocol::manifest::{Manifest, Table};

use crate::Result;
use crate::error::OrError;
use crate::storage::{Snapshot, is_same};

#[derive(Clone, Default)]
pub(crate) struct Temporary(Option<Arc<Tables>>);

struct Tables {
    tables: Vec<Table>,
    keys: BTreeMap<Id, ByteBuf>,
    /// What those are wrapped by, which a rotation may since have replaced.
    master: Arc<MasterKey>,
}

/// Whether one is a clone of the other.
impl PartialEq for Temporary {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_ref().map(Arc::as_ptr) == other.0.as_ref().map(Arc::as_ptr)
    }
}

impl Temporary {
    pub(super) fn is_as_in(&self, manifest: &Manifest) -> bool {
        let mut now = manifest.tables.iter().filter(|table| table.is_temporary);
        let mut own = self.0.iter().flat_map(|own| &own.tables);
        own.all(|old| now.next().is_some_and(|new| is_same(old, new))) && now.next().is_none()
    }

    pub(super) fn of(manifest: &Manifest, master: Arc<MasterKey>) -> Self {
        let tables = Vec::from_iter(manifest.tables.iter().filter(|it| it.is_temporary).cloned());
        let wrapped = |id| Some((id, manifest.keys.get(&id)?.clone()));
        let keys = tables.iter().flat_map(Table::keys).filter_map(wrapped).collect();
        Self((!tables.is_empty()).then(|| Arc::new(Tables { tables, keys, master })))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// They come first, and so hide any table that another session gives the same name.
    pub fn over(&self, snapshot: &Snapshot) -> Result<Arc<Manifest>> {
        let Some(own) = &self.0 else { return Ok(snapshot.manifest.clone()) };
        let (mut manifest, mut keys) = (Manifest::clone(&snapshot.manifest), own.keys.clone());
        own.master.hand_over(&mut keys, &snapshot.master).or_error()?;
        manifest.keys.append(&mut keys);
        manifest.tables.splice(..0, own.tables.iter().cloned());
        Ok(Arc::new(manifest))
    }
}

pub(crate) fn without_temporary(manifest: &Arc<Manifest>) -> Arc<Manifest> {
    let mut manifest = manifest.clone();
    if manifest.tables.iter().any(|table| table.is_temporary) {
        Arc::make_mut(&mut manifest).tables.retain(|table| !table.is_temporary);
    }
    manifest
}
