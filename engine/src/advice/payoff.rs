//! Measures what a schema costs and saves, and takes away each protection that does not pay.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use serde::Serialize;

use super::scratch::Scratch;
use super::{Adviser, Choices, Trial};
use crate::Result;

/// A query's time is the least of so many runs.
const RUNS: usize = 3;
/// A protection must save this share of its queries' time, and more than noise could.
const LEAST_SAVING: f64 = 0.2;
const NOISE_SECONDS: f64 = 0.002;

/// Of some queries together.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Work {
    pub seconds: f64,
    pub bytes_read: u64,
}

/// The queries that use a column, with its protection and with every column SEALED.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Payoff {
    pub protected: Work,
    pub sealed: Work,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct StoredBytes {
    pub proposed: u64,
    pub sealed: u64,
}

/// Each map is by `table.column`.
pub(super) struct Costs {
    pub stored: StoredBytes,
    /// Also of the protections that were tried and did not pay.
    pub added_bytes: BTreeMap<String, u64>,
    pub payoffs: BTreeMap<String, Payoff>,
    /// The scheme that did not pay.
    pub unpaid: BTreeMap<String, &'static str>,
}

impl Payoff {
    /// Tokens and indexes save time by sparing reads, so without that a saving is put down to chance.
    fn pays(self) -> bool {
        let Self { protected, sealed } = self;
        protected.bytes_read < sealed.bytes_read
            && protected.seconds + NOISE_SECONDS <= sealed.seconds * (1.0 - LEAST_SAVING)
    }

    fn and(self, other: Self) -> Self {
        let sum = |a: Work, b: Work| Work {
            seconds: a.seconds + b.seconds,
            bytes_read: a.bytes_read + b.bytes_read,
        };
        Self {
            protected: sum(self.protected, other.protected),
            sealed: sum(self.sealed, other.sealed),
        }
    }
}

impl Adviser {
    pub(super) async fn keep_what_pays(
        &self,
        choices: &mut Choices,
        sealed: &Scratch,
        is_timed: bool,
    ) -> Result<(Trial, Costs)> {
        let bytes = sealed.stored_bytes().await?;
        let (added_bytes, payoffs, unpaid) = Default::default();
        let stored = StoredBytes { proposed: bytes, sealed: bytes };
        let (mut costs, mut refused) =
            (Costs { stored, added_bytes, payoffs, unpaid }, BTreeSet::new());
        loop {
            let trial = self.reduce(choices).await?;
            if choices.is_empty() {
                return Ok((trial, costs));
            }
            let protected = sealed.with(self, choices).await?;
            costs.added_bytes.extend(protected.added_bytes());
            if is_timed {
                costs.payoffs.extend(self.payoffs(&trial, choices, [&protected, sealed]).await?);
            }
            let is_unpaid =
                |label: &String, _: &mut _| costs.payoffs.get(label).is_some_and(|it| !it.pays());
            let unpaid: Vec<_> = choices.extract_if(.., is_unpaid).collect();
            if unpaid.is_empty() {
                costs.unpaid.retain(|label, _| !choices.contains_key(label));
                costs.stored.proposed = protected.stored_bytes().await?;
                return Ok((trial, costs));
            }
            for (label, choice) in unpaid {
                costs.unpaid.insert(label.clone(), choice.scheme.name());
                refused.insert((label, choice.scheme));
            }
            // An index may pay where tokens for a join did not.
            let rest = self.reduce(choices).await?;
            self.prefer_searchable(choices, &rest).await?;
            choices.retain(|label, choice| !refused.contains(&(label.clone(), choice.scheme)));
        }
    }

    async fn payoffs(
        &self,
        trial: &Trial,
        choices: &Choices,
        databases: [&Scratch; 2],
    ) -> Result<BTreeMap<String, Payoff>> {
        let (mut of_queries, mut of_columns) = (BTreeMap::new(), BTreeMap::new());
        for label in choices.keys() {
            let (mut total, queries) =
                (Payoff::default(), BTreeSet::from_iter(trial.served(label).map(|it| it.1)));
            for query in queries {
                let payoff = match of_queries.get(&query) {
                    Some(known) => *known,
                    None => (timed(&self.queries[query], databases).await)
                        .map_err(|error| error.within(format!("query {}", query + 1)))?,
                };
                of_queries.insert(query, payoff);
                total = total.and(payoff);
            }
            of_columns.insert(label.clone(), total);
        }
        Ok(of_columns)
    }
}

/// The two databases take turns, so that both meet the same load on the machine.
async fn timed(query: &str, databases: [&Scratch; 2]) -> Result<Payoff> {
    let mut best = [Work { seconds: f64::INFINITY, bytes_read: 0 }; 2];
    for turn in 0..2 * RUNS {
        let (start, best) = (Instant::now(), &mut best[turn % 2]);
        best.bytes_read =
            databases[turn % 2].session.sql(query, None).await?.receipt.bytes_to_client;
        best.seconds = best.seconds.min(start.elapsed().as_secs_f64());
    }
    Ok(Payoff { protected: best[0], sealed: best[1] })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_protection_pays_only_by_a_clear_margin() {
        let pays = |seconds, bytes_read, unit: f64| {
            let protected = Work { seconds: seconds * unit, bytes_read };
            Payoff { protected, sealed: Work { seconds: unit, bytes_read: 100 } }.pays()
        };
        assert!(pays(0.7, 99, 1.0));
        assert!(!pays(0.9, 1, 1.0) && !pays(0.1, 100, 1.0) && !pays(0.1, 1, 0.002));
    }
}
