//! What the owner has ruled out for every client of a database. It is in the sealed manifest, so the
//! host cannot lift it.

use std::collections::BTreeSet;

use veilql_protocol::manifest::{Manifest, Protection, Rule};

use crate::{Error, ErrorKind, Result};

pub(crate) type Policy = BTreeSet<Rule>;

/// In the order of what their stored bytes show.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Scheme {
    #[default]
    Sealed,
    Keywords,
    Ore,
    Det,
    Ope,
    Plain,
}

impl Scheme {
    pub fn of(protection: &Protection) -> Self {
        match protection {
            Protection::Sealed => Self::Sealed,
            Protection::Keywords(_) => Self::Keywords,
            Protection::Ore(_) => Self::Ore,
            Protection::Det(_) => Self::Det,
            Protection::Ope(_) => Self::Ope,
            Protection::Plain => Self::Plain,
        }
    }

    pub fn name(self) -> &'static str {
        ["SEALED", "KEYWORDS", "ORE", "DET", "OPE", "PLAIN"][self as usize]
    }
}

/// Each with its name and its meaning.
pub(crate) const RULES: [(Rule, &str, &str); 6] = [
    (Rule::NoDet, "no DET", "no column is DET or OPE"),
    (Rule::NoOpe, "no OPE", "no column is OPE"),
    (Rule::NoPlain, "no PLAIN", "no column is PLAIN"),
    (Rule::AlwaysStrict, "always strict", "nothing runs on the host"),
    (Rule::NoHostFilters, "no host filters", "the host is given no predicate"),
    (Rule::NoPruning, "no pruning", "no split or page is skipped by its statistics or an index"),
];

/// Names of rules, separated by commas, or `none`.
pub(crate) fn parse(text: &str) -> Result<Policy> {
    if text.trim().eq_ignore_ascii_case("none") {
        return Ok(Policy::new());
    }
    let rule = |written: &str| {
        let written = written.split_whitespace().collect::<Vec<_>>().join(" ");
        let found = RULES.iter().find(|(_, name, _)| name.eq_ignore_ascii_case(&written));
        found.map(|found| found.0).ok_or_else(|| {
            let names = RULES.map(|(_, name, _)| name).join(", ");
            Error::invalid(format!("{written:?} is not a rule: give none, or some of {names}"))
        })
    };
    text.split(',').map(rule).collect()
}

pub(crate) fn name(rule: Rule) -> &'static str {
    RULES.iter().find(|known| known.0 == rule).map_or("", |known| known.1)
}

pub(crate) fn refusal(rule: Rule, what: &str) -> Error {
    Error::new(
        ErrorKind::Denied,
        format!("the database's policy, {:?}, forbids {what}", name(rule)),
    )
}

pub(crate) fn rule_against(scheme: Scheme, policy: &Policy) -> Option<Rule> {
    let rules: &[Rule] = match scheme {
        Scheme::Sealed | Scheme::Keywords | Scheme::Ore => &[],
        Scheme::Det => &[Rule::NoDet],
        Scheme::Ope => &[Rule::NoOpe, Rule::NoDet],
        Scheme::Plain => &[Rule::NoPlain],
    };
    rules.iter().copied().find(|rule| policy.contains(rule))
}

/// Refuses a manifest that breaks its own policy.
pub(crate) fn check(manifest: &Manifest) -> Result<()> {
    for table in &manifest.tables {
        for column in &table.columns {
            let scheme = Scheme::of(&column.protection);
            if let Some(rule) = rule_against(scheme, &manifest.policy) {
                let (table, name) = (&table.name, column.field.name());
                return Err(Error::invalid(format!(
                    "{table}.{name} is {}, which {:?} forbids: first ALTER TABLE {table} ALTER COLUMN {name} SET SEALED",
                    column.protection,
                    self::name(rule)
                )));
            }
        }
    }
    Ok(())
}
