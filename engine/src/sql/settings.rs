//! A session's settings: what `SET` takes, and what the database's policy makes of them.

use std::time::Duration;

use datafusion::sql::sqlparser::ast::Set;
use humantime::{format_duration, parse_duration};
use veilql_planner::HostShare;
use veilql_protocol::manifest::Rule;

use crate::access::Role;
use crate::backend::Shuffle;
use crate::engine::Engine;
use crate::options::{ENCLAVE_MEMORY_BYTES, StatementLimits};
use crate::storage::policy::{self, Policy};
use crate::{Error, Placement, Result};

const LEAST_MEMORY_BYTES: u64 = 1 << 20;
const USUAL_SHUFFLE_GROUPS: u64 = 1 << 16;

/// What `SET` can change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SessionSettings {
    integrity: Trust,
    host_filters: HostFilters,
    pub pruning: bool,
    pub cache: bool,
    pub allow_weakening: bool,
    private_shuffle: bool,
    shuffle_groups: u64,
    pub memory_bytes: u64,
    pub timeout: Option<Duration>,
}

/// What is left to the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Trust {
    Nothing,
    Checked,
    Unchecked,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum HostFilters {
    Never,
    WhereTheyPay,
    Always,
}

const INTEGRITY: [(&str, Trust); 3] =
    [("strict", Trust::Nothing), ("default", Trust::Checked), ("trust-host", Trust::Unchecked)];
const HOST_FILTERS: [(&str, HostFilters); 3] = [
    ("false", HostFilters::Never),
    ("true", HostFilters::WhereTheyPay),
    ("always", HostFilters::Always),
];

fn word_for<T: PartialEq>(words: [(&str, T); 3], choice: T) -> String {
    words.into_iter().filter(|it| it.1 == choice).map(|it| it.0).collect()
}

fn choice_of<T>(words: [(&str, T); 3], word: &str) -> Option<T> {
    words.into_iter().find(|it| it.0 == word).map(|it| it.1)
}

impl SessionSettings {
    /// The defaults.
    pub fn within(limits: Option<StatementLimits>, memory_bytes: u64) -> Self {
        Self {
            integrity: Trust::Checked,
            host_filters: HostFilters::WhereTheyPay,
            pruning: true,
            cache: true,
            allow_weakening: false,
            private_shuffle: true,
            shuffle_groups: USUAL_SHUFFLE_GROUPS,
            memory_bytes,
            timeout: limits.and_then(|limits| limits.timeout),
        }
    }

    /// As they are in force.
    pub fn under(mut self, policy: &Policy) -> Self {
        if policy.contains(&Rule::AlwaysStrict) {
            self.integrity = Trust::Nothing;
        }
        if policy.contains(&Rule::NoHostFilters) {
            self.host_filters = HostFilters::Never;
        }
        self.pruning &= !policy.contains(&Rule::NoPruning);
        self
    }

    pub fn trusting_host(self, trusts: bool) -> Self {
        Self { integrity: if trusts { Trust::Unchecked } else { self.integrity }, ..self }
    }

    /// With nothing left to the host unchecked.
    pub fn verified(self) -> Self {
        Self { integrity: self.integrity.min(Trust::Checked), ..self }
    }

    pub fn listed(&self) -> [[String; 2]; 9] {
        [
            ("integrity", word_for(INTEGRITY, self.integrity)),
            ("host_filters", word_for(HOST_FILTERS, self.host_filters)),
            ("pruning", self.pruning.to_string()),
            ("cache", self.cache.to_string()),
            ("allow_weakening", self.allow_weakening.to_string()),
            ("memory_limit", format!("{}M", self.memory_bytes >> 20)),
            ("shuffle", if self.private_shuffle { "private" } else { "ordinary" }.to_owned()),
            ("shuffle_groups", self.shuffle_groups.to_string()),
            ("statement_timeout", format_duration(self.timeout.unwrap_or_default()).to_string()),
        ]
        .map(|(name, value)| [format!("veilql.{name}"), value])
    }

    pub fn shuffle(&self) -> Shuffle {
        match self.private_shuffle {
            true => Shuffle::Private { groups: self.shuffle_groups },
            false => Shuffle::Ordinary,
        }
    }

    pub fn host_share(&self) -> HostShare {
        match (self.integrity, self.host_filters) {
            (Trust::Nothing, _) | (Trust::Checked, HostFilters::Never) => HostShare::Nothing,
            (Trust::Checked, filters) => {
                HostShare::Checked { always: filters == HostFilters::Always }
            }
            (Trust::Unchecked, filters) => {
                HostShare::Trusted { filters: filters != HostFilters::Never }
            }
        }
    }

    pub fn apply(
        &mut self,
        set: &Set,
        engine: &Engine,
        role: &Role,
        policy: &Policy,
    ) -> Result<()> {
        let unknown = || {
            Error::invalid(
                "the settings are veilql.integrity, veilql.host_filters, veilql.pruning, veilql.cache, veilql.allow_weakening, veilql.memory_limit, veilql.shuffle, veilql.shuffle_groups and veilql.statement_timeout",
            )
        };
        let Set::SingleAssignment { scope: None, hivevar: false, variable, values } = set else {
            return Err(unknown());
        };
        let name = variable.to_string().to_lowercase();
        let value = values
            .iter()
            .map(ToString::to_string)
            .collect::<Vec<_>>()
            .join(",")
            .trim_matches('\'')
            .to_lowercase();
        let expected = |choices| Error::invalid(format!("{name} takes {choices}"));

        let flag = || value.parse().map_err(|_| expected("true or false"));
        let against = match (name.as_str(), value.as_str()) {
            ("veilql.integrity", "default" | "trust-host") => Some(Rule::AlwaysStrict),
            ("veilql.host_filters", "true" | "always") => Some(Rule::NoHostFilters),
            ("veilql.pruning", "true") => Some(Rule::NoPruning),
            _ => None,
        };
        if let Some(rule) = against.filter(|rule| policy.contains(rule)) {
            return Err(policy::refusal(rule, "that setting"));
        }
        match (name.as_str(), value.as_str()) {
            ("veilql.integrity", word) => {
                let choice = choice_of(INTEGRITY, word);
                self.integrity =
                    choice.ok_or_else(|| expected("'strict', 'default' or 'trust-host'"))?;
            }
            ("veilql.shuffle", "private" | "ordinary") => self.private_shuffle = value == "private",
            ("veilql.shuffle", _) => return Err(expected("'private' or 'ordinary'")),
            ("veilql.shuffle_groups", value) => {
                let groups = value.parse().ok().filter(|&groups| groups > 0);
                self.shuffle_groups = groups.ok_or_else(|| expected("a whole number above 0"))?;
            }
            ("veilql.statement_timeout", value) => {
                let time = parse_duration(value)
                    .map_err(|_| expected("a time such as '30s' or '5min', or 0 for none"))?;
                let most = engine.limits.and_then(|limits| limits.timeout);
                if let Some(most) = most.filter(|most| time.is_zero() || time > *most) {
                    return Err(expected(&format!(
                        "at most {} on this gateway",
                        format_duration(most)
                    )));
                }
                self.timeout = Some(time).filter(|it| !it.is_zero());
            }
            ("veilql.host_filters", word) => {
                let choice = choice_of(HOST_FILTERS, word);
                self.host_filters = choice.ok_or_else(|| expected("true or false, or 'always'"))?;
            }
            ("veilql.pruning", _) => self.pruning = flag()?,
            ("veilql.cache", _) => self.cache = flag()?,
            ("veilql.allow_weakening", "true") => {
                self.allow_weakening = role.may_protect().map(|()| true)?;
            }
            ("veilql.allow_weakening", _) => self.allow_weakening = flag()?,
            ("veilql.memory_limit", value) => {
                let bytes = size(value).filter(|&bytes| bytes >= LEAST_MEMORY_BYTES);
                let bytes = bytes.ok_or_else(|| expected("a size such as '512M' or '2G'"))?;
                if bytes > most_memory(engine.limits) {
                    let mib = most_memory(engine.limits) >> 20;
                    return Err(expected(&format!("at most {mib}M on this gateway")));
                }
                if engine.placement != Placement::Client && bytes > ENCLAVE_MEMORY_BYTES {
                    return Err(expected(&format!(
                        "at most {}G in an enclave",
                        ENCLAVE_MEMORY_BYTES >> 30
                    )));
                }
                self.memory_bytes = bytes;
            }
            _ => return Err(unknown()),
        }
        Ok(())
    }
}

fn most_memory(limits: Option<StatementLimits>) -> u64 {
    limits.map_or(u64::MAX, |limits| limits.memory_bytes as u64)
}

fn size(text: &str) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
    let shift = match unit.trim() {
        "m" | "mb" | "mib" => 20,
        "g" | "gb" | "gib" => 30,
        _ => return None,
    };
    number.parse::<u64>().ok()?.checked_mul(1 << shift)
}
