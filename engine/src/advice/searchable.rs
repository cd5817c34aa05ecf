//! KEYWORDS and ORE show only sizes at rest, and serve only tests against constants. They are
//! proposed wherever that costs the host none of its joins, groups and sorts.

use std::collections::BTreeSet;

use veilql_cryptoboxes::Ore;
use veilql_exec::MATCHES;
use veilql_planner::{Act, origins_of_calls};
use veilql_protocol::canonical::narrowest;

use super::{Adviser, Choices, Trial, label, scheme_for};
use crate::Result;
use crate::error::OrError;
use crate::sql::definition::Declared;
use crate::storage::policy::Scheme;

impl Adviser {
    /// `tokens` is the trial of `choices`. What is offered here and goes unused is to be taken away.
    pub(super) async fn prefer_searchable(
        &self,
        choices: &mut Choices,
        tokens: &Trial,
    ) -> Result<()> {
        let only = |scheme| Declared { scheme, ..Declared::default() };
        let mut columns = Vec::new();
        for (table, fields) in &self.tables {
            let encoded = |field| Some((label(table, field), narrowest(field.data_type())?));
            columns.extend(fields.iter().filter_map(encoded));
        }
        let all_indexed = columns.iter().map(|it| (it.0.clone(), only(Scheme::Keywords))).collect();
        let indexed = self.try_out(&all_indexed).await?;
        let mut matched = BTreeSet::new();
        for (plan, _) in tokens.plans.iter().flatten() {
            matched.extend(origins_of_calls(plan, MATCHES).or_error()?);
        }

        let is_filter = |act: &Act| matches!(act, Act::Matches(_) | Act::Bounds);
        let does_more = tokens.queries(|_, act| !is_filter(act));
        for (label, encoding) in columns {
            let searched = indexed.queries(|columns, _| columns.contains(&label));
            let used = tokens.queries(|columns, _| columns.contains(&label));
            let needs_tokens =
                tokens.queries(|columns, act| columns.contains(&label) && !is_filter(act));
            if !needs_tokens.is_empty() {
                continue;
            }
            // A scan that searches an index stays in the trusted stage, with all that is above it.
            let index_is_free = searched.is_disjoint(&does_more) || matched.contains(&label);
            let is_det = choices.get(&label).is_some_and(|choice| choice.scheme == Scheme::Det);
            if !searched.is_empty() && used.is_subset(&searched) && index_is_free {
                choices.insert(label, only(Scheme::Keywords));
            } else if !is_det && Ore::stored_length(encoding).is_some() {
                choices.insert(label, only(Scheme::Ore));
            }
        }
        Ok(())
    }
}

impl Trial {
    /// The positions of the queries that have such a use, among those that are worth a scheme.
    fn queries(&self, is_such: impl Fn(&[String], &Act) -> bool) -> BTreeSet<usize> {
        let has_one = |query: &usize| {
            let mut uses = self.plans[*query].iter().flat_map(|(_, uses)| uses);
            uses.any(|it| scheme_for(&it.act).is_some() && is_such(&it.columns, &it.act))
        };
        (0..self.plans.len()).filter(has_one).collect()
    }
}
