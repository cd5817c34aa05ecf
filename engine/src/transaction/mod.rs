//! One atomic change: made on a copy of a snapshot by one statement or several, and committed whole or
//! not at all.
//!
//! `writing` stores rows, `editing` changes them, and `merging` keeps small splits few. A session's
//! `temporary` tables are changed in the same way, and left out of the commit.

mod editing;
mod merging;
mod temporary;
mod writing;

use std::sync::Arc;
use std::time::SystemTime;

use chrono::{DateTime, Utc};
use veilql_cryptoboxes::MasterKey;
use veilql_protocol::layout::index;
use veilql_protocol::manifest::{Manifest, Table};

pub(crate) use temporary::{Temporary, without_temporary};
pub(crate) use writing::DryRun;

use crate::engine::Engine;
use crate::storage::{Claim, Draft, Note, Reads, Snapshot, SplitReader, is_unchanged, rebase};
use crate::{Answer, Error, Receipt, Result};

/// The history names so many of a transaction's different statements.
const NOTED_STATEMENTS: usize = 8;

pub(crate) struct Transaction {
    pub engine: Arc<Engine>,
    /// Whom the history names, if not the engine's own author.
    pub author: Option<String>,
    /// Whether `BEGIN` started it, so that later statements may rest on what any has read.
    pub is_explicit: bool,
    pub reads: Reads,
    /// What `now()` gives.
    pub started: DateTime<Utc>,

    // These are of the statement under way.
    /// Whether tokens that give a column away may be sent without asking.
    pub has_consent: bool,
    pub memory_bytes: usize,
    pub dry_run: Option<DryRun>,
    /// Of its jobs so far.
    pub receipt: Receipt,
    pub notices: Vec<String>,
    /// The ids of columns that are getting other tokens.
    pub reprotected: Vec<u32>,

    /// Of the statements that have ended.
    total: Receipt,
    notes: Vec<Note>,
    has_reprotected: bool,
    base: Snapshot,
    temporary: Temporary,
    manifest: Arc<Manifest>,
    /// Taken only to write, so that a reader needs no right to.
    claim: Option<Claim>,
}

/// What a commit gave.
pub(crate) struct Committed {
    /// With one receipt for all the statements.
    pub answer: Answer,
    pub temporary: Temporary,
}

impl Transaction {
    pub fn new(engine: &Arc<Engine>, base: Snapshot, temporary: &Temporary) -> Result<Self> {
        let receipt = engine.receipt(base.manifest.number());
        Ok(Self {
            engine: engine.clone(),
            author: None,
            is_explicit: false,
            reads: Reads::default(),
            started: SystemTime::now().into(),
            has_consent: false,
            memory_bytes: index(engine.memory_bytes),
            dry_run: None,
            receipt: receipt.clone(),
            notices: Vec::new(),
            reprotected: Vec::new(),
            total: receipt,
            notes: Vec::new(),
            has_reprotected: false,
            manifest: temporary.over(&base)?,
            temporary: temporary.clone(),
            base,
            claim: None,
        })
    }

    /// For a write that is no session's.
    pub async fn begin(engine: &Arc<Engine>, base: Snapshot) -> Result<Self> {
        let mut transaction = Self::new(engine, base, &Temporary::default())?;
        transaction.claim().await?;
        Ok(transaction)
    }

    /// Another that sees the same, to plan with.
    pub fn view(&self) -> Result<Self> {
        let mut view = Self::new(&self.engine, self.base.clone(), &Temporary::default())?;
        view.manifest = self.manifest.clone();
        Ok(view)
    }

    /// The temporary tables that it began with, if it has changed them.
    pub fn temporary_if_changed(&self) -> Option<Temporary> {
        (!self.temporary.is_as_in(&self.manifest)).then(|| self.temporary.clone())
    }

    /// From now on a vacuum keeps its snapshot, and what it stores.
    pub async fn claim(&mut self) -> Result<&mut Claim> {
        let claim = match self.claim.take() {
            Some(claim) => claim,
            None => Claim::take(&self.engine.catalog, &self.base).await?,
        };
        Ok(self.claim.insert(claim))
    }

    /// Without the changes, or any temporary table.
    pub fn base(&self) -> &Snapshot {
        &self.base
    }

    /// With the changes so far.
    pub fn manifest(&self) -> &Arc<Manifest> {
        &self.manifest
    }

    pub fn manifest_mut(&mut self) -> &mut Manifest {
        Arc::make_mut(&mut self.manifest)
    }

    pub fn master(&self) -> Arc<MasterKey> {
        self.base.master.clone()
    }

    pub fn table(&self, name: &str) -> Result<&Table> {
        self.manifest.table(name).ok_or_else(|| Error::no_table(name))
    }

    pub fn table_mut(&mut self, name: &str) -> Result<&mut Table> {
        self.manifest_mut().table_mut(name).ok_or_else(|| Error::no_table(name))
    }

    pub fn reader(&self, name: &str) -> Result<SplitReader> {
        let host = self.engine.catalog.host.clone();
        SplitReader::new(host, self.manifest.clone(), self.master(), name)
    }

    /// It then commits only if nobody has changed that table's rows.
    pub fn rest_on(&mut self, name: &str) {
        let tables = self.manifest.tables.iter().filter(|table| table.name == name);
        self.reads.tables.extend(tables.map(|table| table.id));
    }

    /// Adds in a query that was no part of a write.
    pub fn note_query(&mut self, receipt: &Receipt) {
        self.total = receipt.clone().after(&self.total);
    }

    /// What a statement that has made its changes is to say.
    pub async fn end_statement(&mut self, note: Note) -> Result<Answer> {
        self.merge_own_splits().await?;
        self.has_reprotected |= !std::mem::take(&mut self.reprotected).is_empty();
        let fresh = self.engine.receipt(self.base.manifest.number());
        let receipt = std::mem::replace(&mut self.receipt, fresh);
        self.note_query(&receipt);
        let (rows_written, notices) = (note.rows, std::mem::take(&mut self.notices));
        self.notes.push(note);
        Ok(Answer { rows_written, notices, ..Answer::empty(receipt) })
    }

    /// Undoes the statement under way, which began with `before`, and leaves the history no note of it.
    pub fn undo(&mut self, before: Arc<Manifest>) {
        (self.manifest, self.dry_run) = (before, None);
        self.notes.pop();
    }

    /// For work that is one statement: commits if that went well, and cleans up if not.
    pub async fn finish(mut self, work: Result<Note>) -> Result<Answer> {
        match work {
            Ok(note) => self.notes.push(note),
            Err(error) => return Err(self.abandon(error).await),
        }
        Ok(self.commit().await?.answer)
    }

    pub async fn roll_back(self) {
        if let Some(claim) = self.claim {
            claim.release().await;
        }
    }

    /// Rolls back after `error`, and returns what is to be said of that.
    pub async fn abandon(self, error: Error) -> Error {
        let (engine, number) = (self.engine.clone(), self.base.manifest.number());
        self.roll_back().await;
        engine.catalog.unless_vacuumed(error, number).await
    }

    /// It stores a manifest only if something has changed.
    pub async fn commit(mut self) -> Result<Committed> {
        let temporary = Temporary::of(&self.manifest, self.master());
        self.manifest = without_temporary(&self.manifest);
        let (plain, note) = (self.manifest.clone(), self.note());
        let mut answer = Answer { rows_written: note.rows, ..Answer::empty(self.total.clone()) };
        if is_unchanged(&self.base.manifest, &plain) {
            self.roll_back().await;
            return Ok(Committed { answer, temporary });
        }
        if let Err(error) = self.merge_small_splits().await {
            return Err(self.abandon(error).await);
        }
        let Self { engine, reads, has_reprotected, base, manifest: merged, claim, .. } = self;
        let change = |newest: &mut Draft| {
            if newest.master.commitment() != base.master.commitment() {
                return Err(Error::conflict("the master key was rotated meanwhile"));
            }
            // Another writer may have merged the same splits, which is no reason to fail.
            let on = |ours| rebase(&base.manifest, ours, &reads, newest.manifest.clone());
            newest.manifest = on(&merged).or_else(|_| on(&plain))?;
            Ok(())
        };
        let claim = match claim {
            Some(claim) => claim,
            None => Claim::take(&engine.catalog, &base).await?,
        };
        let pin = claim.commit(&engine.catalog, &note, change).await?.pin();
        answer.receipt.snapshot = pin.number;
        // A new machine that was shown an earlier state would write under the earlier rules.
        if (plain.policy != base.manifest.policy || has_reprotected)
            && let Err(error) = engine.catalog.keyring()?.raise_floor(pin)
        {
            answer
                .notices
                .push(format!("warning: {error}; `veilql keys refresh` raises its floor"));
        }
        Ok(Committed { answer, temporary })
    }

    fn note(&self) -> Note {
        let mut actions = Vec::new();
        for Note { action, .. } in &self.notes {
            if !actions.contains(&action.as_str()) && actions.len() <= NOTED_STATEMENTS {
                actions.push(action.as_str());
            }
        }
        actions.get_mut(NOTED_STATEMENTS).into_iter().for_each(|last| *last = "and more");
        let rows = self.notes.iter().filter_map(|note| note.rows).reduce(|sum, rows| sum + rows);
        Note { author: self.author.clone(), action: actions.join("; "), rows }
    }
}
