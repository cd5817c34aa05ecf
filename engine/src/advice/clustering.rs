//! Suggests `CLUSTER BY` where the queries would then fetch far less. It shows the host more than
//! SEALED does, so it is only suggested, and never put in the schema.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use veilql_dialect::syntax::quoted;
use veilql_planner::Act;
use veilql_protocol::layout::BLOCK_ROWS;

use super::scratch::Scratch;
use super::{Adviser, Choices, label};
use crate::Result;
use crate::leakage::{CLUSTERING_SHOWS, percent};

/// A smaller table has too few blocks to skip.
const LEAST_ROWS: usize = 4 * BLOCK_ROWS;
/// The queries must fetch no more than this share of what they did.
const MOST_FETCHED: f64 = 0.7;

#[derive(Serialize)]
#[doc(hidden)]
pub struct Clustering {
    pub table: String,
    pub column: String,
    /// The numbers of the queries that can skip by it.
    pub used_in: BTreeSet<usize>,
    /// What they fetch, as a share of what they do without, with every column SEALED.
    pub fetched: f64,
}

impl Adviser {
    /// For each large table, it tries the column that most queries could skip by.
    pub(super) async fn clusterings(&mut self, sealed: &Scratch) -> Result<Vec<Clustering>> {
        let is_large = |name: &str| sealed.row_count(name) >= LEAST_ROWS as u64;
        let large = self.tables.iter().filter(|(name, _)| self.settings.pruning && is_large(name));
        let fields = large
            .flat_map(|(name, fields)| fields.iter().map(move |it| (name.clone(), it.clone())));
        let fields = Vec::from_iter(fields.filter(|(_, field)| !field.data_type().is_nested()));
        self.clustered = fields.iter().map(|(table, field)| label(table, field)).collect();
        let trial = self.try_out(&Choices::new()).await?;

        let mut best = BTreeMap::new();
        for (table, field) in fields {
            let label = label(&table, &field);
            let skips = |query: &usize| {
                let mut uses = trial.plans[query - 1].iter().flat_map(|(_, uses)| uses);
                uses.any(|it| matches!(it.act, Act::Prunes { .. }) && it.columns.contains(&label))
            };
            let used_in = BTreeSet::from_iter((1..=trial.plans.len()).filter(skips));
            if used_in.len()
                > best.get(&table).map_or(0, |(_, it): &(_, Clustering)| it.used_in.len())
            {
                let column = field.name().clone();
                best.insert(
                    table.clone(),
                    (label, Clustering { table, column, used_in, fetched: 1.0 }),
                );
            }
        }
        let (labels, mut candidates): (_, Vec<_>) = best.into_values().unzip();
        self.clustered = labels;
        if !candidates.is_empty() {
            let clustered = sealed.with(self, &Choices::new()).await?;
            for candidate in &mut candidates {
                let mut bytes = [0.0; 2];
                for &query in &candidate.used_in {
                    for (bytes, database) in bytes.iter_mut().zip([&clustered, sealed]) {
                        let output = database.session.sql(&self.queries[query - 1], None).await;
                        let output =
                            output.map_err(|error| error.within(format!("query {query}")))?;
                        *bytes += output.receipt.bytes_to_client as f64;
                    }
                }
                candidate.fetched = bytes[0] / bytes[1];
            }
        }
        self.clustered.clear();
        candidates.retain(|candidate| candidate.fetched <= MOST_FETCHED);
        Ok(candidates)
    }
}

impl Clustering {
    pub(super) fn comment(&self) -> String {
        let [table, column] = [&self.table, &self.column].map(|name| quoted(name));
        let queries = Vec::from_iter(self.used_in.iter().map(usize::to_string)).join(", ");
        let lines = format!(
            "With this, query {queries} would fetch {} of the bytes:\n  ALTER TABLE {table} CLUSTER BY ({column});\nThe host would learn {CLUSTERING_SHOWS}.",
            percent(self.fetched)
        );
        lines.split(['\n', '\r']).map(|line| format!("-- {line}\n")).collect()
    }
}
