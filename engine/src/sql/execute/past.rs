//! Time travel: the tables of an earlier snapshot, under today's roles and protections.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Field, Fields, Int64Type, TimeUnit, TimestampMillisecondType};
use datafusion::catalog::TableProvider;
use serde_bytes::ByteBuf;
use veilql_protocol::Id;
use veilql_protocol::manifest::{Manifest, Protection};

use super::parameters::Values;
use super::{Context, Query};
use crate::error::OrError;
use crate::sql::parse::PastTable;
use crate::sql::plan::RowType;
use crate::storage::Snapshot;
use crate::transaction::Transaction;
use crate::{Error, Result};

/// The earlier snapshots that a statement reads.
#[derive(Default)]
pub(crate) struct Past {
    pub manifests: BTreeMap<u64, Arc<Manifest>>,
    /// Theirs, under the present master key.
    pub keys: BTreeMap<Id, ByteBuf>,
}

impl Context<'_> {
    /// Without `values`, as when a statement is only described, a parameter stands for the present.
    pub(super) async fn past_table(
        &mut self,
        transaction: &Transaction,
        table: PastTable,
        values: Option<&Values>,
    ) -> Result<Arc<dyn TableProvider>> {
        let newest = transaction.base();
        let number = match (self.version(transaction, &table, values).await, values) {
            (Err(_), None) => newest.manifest.number(),
            (number, _) => number.map_err(|error| error.within("AT"))?,
        };
        if !self.past.manifests.contains_key(&number) {
            let manifest = self.open(newest, number).await?;
            self.past.manifests.insert(number, manifest.into());
        }
        let found = self.relations(&self.past.manifests[&number]).find(&table.name).await?;
        found.ok_or_else(|| {
            Error::invalid(format!("there is no table {} at snapshot {number}", table.name))
        })
    }

    async fn version(
        &self,
        transaction: &Transaction,
        table: &PastTable,
        values: Option<&Values>,
    ) -> Result<u64> {
        let (query, newest) = (Query::on(self, transaction)?, &transaction.base().manifest);
        let time = DataType::Timestamp(TimeUnit::Millisecond, Some("+00:00".into()));
        let field = Field::new("", if table.is_by_time { time } else { DataType::Int64 }, true);
        let row = RowType { state: &query.state, name: "at", fields: &Fields::empty() };
        let plan =
            row.plan(&table.when, &[&field], values.map(Values::types).unwrap_or_default()).await?;
        let plan = values.map_or(Ok(plan.clone()), |values| values.bind_only(plan))?;
        let value = row.compile(plan)?.evaluate(&[], 1)?.column(0).clone();
        if value.is_null(0) {
            return Err(Error::invalid("it takes a snapshot's number or a time, and not NULL"));
        }
        let (oldest, last) = (newest.retention.oldest, newest.number());
        let number = if table.is_by_time {
            let time = value.as_primitive::<TimestampMillisecondType>().value(0);
            let kept = self.engine.catalog.history.since(&newest.history, oldest).await?.commits;
            kept.iter().rfind(|(_, commit)| commit.unix_millis <= time).map(|(number, _)| *number)
        } else {
            value.as_primitive::<Int64Type>().value(0).try_into().ok()
        };
        number.filter(|number| (oldest..=last).contains(number)).ok_or_else(|| {
            let gone = if oldest > 0 { ", since a vacuum has removed those before" } else { "" };
            Error::invalid(format!(
                "there is no such snapshot: they run from {oldest} to {last}{gone}"
            ))
            .with_remedy("`veilql history` lists their times")
        })
    }

    async fn open(&mut self, newest: &Snapshot, number: u64) -> Result<Manifest> {
        let catalog = &self.engine.catalog;
        let then = match catalog.earlier(newest, number, newest.parts.clone()).await {
            Ok(then) => then,
            Err(error) => return Err(catalog.unless_vacuumed(error, number).await),
        };
        let mut manifest = Manifest::clone(&then.manifest);
        then.master.hand_over(&mut manifest.keys, &newest.master).or_error()?;
        self.past.keys.append(&mut manifest.keys);

        // A role goes by names, which may then have stood for something else.
        let is_restricted = !self.role().sees_all();
        manifest.views.retain(|_| !is_restricted);
        manifest.tables.retain_mut(|table| {
            let now = newest.manifest.table(&table.name).filter(|now| now.id == table.id);
            let is_there = |id, name: &String| {
                now.is_some_and(|now| {
                    now.columns.iter().any(|it| (it.id, it.field.name()) == (id, name))
                })
            };
            table
                .columns
                .retain(|column| !is_restricted || is_there(column.id, column.field.name()));
            // What the host was once allowed to see, it may no longer be.
            for column in &mut table.columns {
                let mut present = now.iter().flat_map(|now| &now.columns);
                if !present.any(|it| (it.id, &it.protection) == (column.id, &column.protection)) {
                    column.protection = Protection::Sealed;
                }
            }
            table
                .cluster_by
                .retain(|column| now.is_some_and(|now| now.cluster_by.contains(column)));
            !table.columns.is_empty()
        });
        Ok(manifest)
    }
}
