//! Runs the attacks on a write's DET and OPE columns before the host gets their tokens.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use veilql_protocol::manifest::{Column, Protection, Table};

use super::attacks::{Recovery, percent};
use super::tallies::Tallies;
use crate::options::Confirm;
use crate::storage::SplitReader;
use crate::storage::{Rows, SPLIT_ROWS};
use crate::{Error, ErrorKind, Result};

/// Any few values fall to the attacks, so with fewer rows than this nobody is asked.
const FEW_ROWS: u64 = 32;
/// About so many of a table's newest rows are attacked with the new ones.
const SAMPLE_ROWS: u64 = SPLIT_ROWS as u64;

/// For one write to one table. Its methods may block.
pub(crate) struct Watch {
    tallies: Tallies,
    /// Stored rows, which are read only if an attack is due.
    sample: Option<Rows>,
    /// The table's rows before the write, and those that it has added.
    stored: u64,
    added: u64,
    /// How many of all those are counted, or are in the sample.
    counted: u64,
    confirm: Option<Arc<Confirm>>,
    pub notices: Vec<String>,
}

impl Watch {
    pub fn new(
        table: &Table,
        reader: SplitReader,
        is_watched: impl Fn(&Column) -> bool,
        confirm: Option<Arc<Confirm>>,
    ) -> Result<Self> {
        let (mut counted, mut newest) = (0, Vec::new());
        for (position, split) in table.splits.iter().enumerate().rev() {
            if counted < SAMPLE_ROWS {
                counted += u64::from(split.rows);
                newest.push(position);
            }
        }
        Ok(Self {
            tallies: Tallies::new(&table.columns, is_watched)?,
            sample: Some(Box::new(newest.into_iter().flat_map(move |split| reader.rows(split)))),
            stored: table.rows(),
            added: 0,
            counted,
            confirm,
            notices: Vec::new(),
        })
    }

    /// For a split of new rows. An attack is due when the table's size passes a power of two, and when
    /// the split is a large part of what would be attacked.
    pub fn appending(&mut self, batches: &[RecordBatch]) -> Result<()> {
        batches.iter().try_for_each(|batch| self.tallies.add(|it| batch.columns().get(it)))?;
        let rows = batches.iter().map(|batch| batch.num_rows() as u64).sum::<u64>();
        let before = self.stored + self.added;
        (self.added, self.counted) = (self.added + rows, self.counted + rows);
        let after = before + rows;
        let has_grown = before.checked_ilog2() != after.checked_ilog2();
        let is_due = has_grown || 4 * rows >= after.min(SAMPLE_ROWS);
        if before == 0 || is_due && after >= FEW_ROWS { self.attack_table() } else { Ok(()) }
    }

    /// Attacks the table's rows so far.
    pub fn attack_table(&mut self) -> Result<()> {
        for columns in self.sample.take().filter(|_| !self.tallies.is_empty()).into_iter().flatten()
        {
            let columns = columns?;
            self.tallies.add(|position| columns.get(position))?;
        }
        self.attack(self.counted, self.counted == self.stored + self.added)
    }

    /// Attacks an UPDATE's new values alone, since the host sees which tokens change.
    /// Each batch of whole rows comes with the positions of the columns that were set.
    pub fn updating(
        &mut self,
        batches: impl Iterator<Item = Result<(Vec<usize>, Vec<ArrayRef>)>>,
    ) -> Result<()> {
        let (mut most, is_watching) = (0, !self.tallies.is_empty());
        for batch in batches.take_while(|_| is_watching) {
            let (assigned, columns) = batch?;
            self.tallies.add(|own| assigned.contains(&own).then(|| &columns[own]))?;
            most += columns[0].len() as u64;
        }
        if most >= FEW_ROWS { self.attack(most, most == self.stored) } else { Ok(()) }
    }

    /// A column is warned of once.
    fn attack(&mut self, rows: u64, is_whole: bool) -> Result<()> {
        let mut warnings = Vec::new();
        for (column, [as_ope, as_det]) in self.tallies.recoveries()? {
            let recovery =
                if matches!(column.protection, Protection::Ope(_)) { as_ope } else { as_det };
            if recovery.gives_away() {
                warnings.push(warning(&column, &recovery, is_whole));
            } else if recovery.is_partial && self.stored == 0 {
                let (name, rows) = (column.field.name(), recovery.rows);
                self.notices.push(format!(
                    "column {name} has too many values to count, so only its first {rows} were attacked"
                ));
            }
            if recovery.gives_away() || recovery.is_partial {
                self.tallies.remove(&column);
            }
        }
        match self.confirm.as_ref().filter(|_| rows >= FEW_ROWS && !warnings.is_empty()) {
            None => self.notices.append(&mut warnings),
            Some(confirm) if confirm(&warnings) => {}
            Some(_) => {
                let why =
                    "the write was declined: nothing is committed, and those tokens were not sent";
                return Err(Error::new(ErrorKind::Denied, why));
            }
        }
        Ok(())
    }
}

fn warning(column: &Column, recovery: &Recovery, is_whole: bool) -> String {
    let ((attack, share), rows) = (recovery.best(), recovery.rows);
    let values = match is_whole && !recovery.is_partial {
        true => format!("its {rows} values"),
        false => format!("the {rows} values that were tried"),
    };
    let domain = column.protection.tokens().and_then(|tokens| tokens.domain.as_ref());
    let domain = domain.map(|it| format!(", and so those values in all of the domain {it}"));
    format!(
        "warning: {} gives column {} away: {attack} recovers {} of {values}{}; `veilql advise` checks before a load",
        column.protection.scheme(),
        column.field.name(),
        percent(share),
        domain.unwrap_or_default()
    )
}
