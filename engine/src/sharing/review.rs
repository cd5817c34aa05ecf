//! An owner's part: it checks an agreement against its own database, sees what that would give away,
//! and only then attests the enclave and signs.

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use arrow::datatypes::SchemaRef;
use veilql_cryptoboxes::joint::{Party, commitment};
use veilql_dialect::syntax::{quoted, sql_type};
use veilql_protocol::agreement::{self, EnclaveKind, Groups, Parameter, Source, SourceTable};
use veilql_protocol::manifest::Columns;
use zeroize::Zeroizing;

use super::planning::{Planned, data_type, plan_as_agreed, table_label};
use super::source::offered;
use super::{Agreement, Identity, columns};
use crate::backend::JointEnclave;
use crate::document::{Document, document};
use crate::engine::Engine;
use crate::error::OrError;
use crate::keyring::Pin;
use crate::runtime::{self, Pending};
use crate::storage::{Catalog, Snapshot};
use crate::upkeep::includes;
use crate::{Error, ErrorKind, Options, Result};

/// An owner's signature of an agreement, with its columns' keys sealed to one enclave.
#[derive(Clone, Debug)]
pub struct Approval(pub(super) agreement::Approval);

document!(Approval);

impl Document for agreement::Approval {
    const KIND: &str = "approval";
}

/// What an agreement asks of one owner. Print it for a person to read.
#[derive(Clone)]
#[non_exhaustive]
pub struct Review {
    /// The name of the owner's source.
    pub source: String,
    /// The owner's columns that the query reads, as `table.column`.
    pub columns_read: Vec<String>,
    /// The columns that leave the enclave.
    pub result: SchemaRef,
    /// What the owner might not expect.
    pub warnings: Vec<String>,
    party: Party,
    own: Source,
    input: Zeroizing<Vec<u8>>,
}

pub(crate) fn review(
    engine: Arc<Engine>,
    agreement: &Agreement,
    identity: &Identity,
) -> Pending<Review> {
    let party = Party { identity: identity.keys.clone(), agreement: Arc::new(agreement.0.clone()) };
    runtime::run(async move {
        let (catalog, agreement) = (&engine.catalog, &party.agreement);
        catalog.keyring()?;
        let planned = plan_as_agreed(agreement).await?;
        agreement.check_expiry(SystemTime::now()).or_error()?;
        let is_own = |source: &&Source| Pin::parse(&source.pin, catalog.database()).is_ok();
        let none = || Error::invalid("the agreement has no source in this database");
        let own = agreement.sources.iter().find(is_own).ok_or_else(none)?.clone();
        if own.owner != party.identity.public_key() {
            let why = format!("the agreement gives source {} another owner than you", own.name);
            return Err(Error::new(ErrorKind::Keys, why));
        }
        let newest = catalog.snapshot().await?;
        let (input, number) = input(catalog, &newest, &own).await?;
        let prefix = format!("{}.", own.name);
        let read = planned.columns_read.iter().filter_map(|column| column.strip_prefix(&prefix));
        Ok(Review {
            source: own.name.clone(),
            columns_read: read.map(str::to_owned).collect(),
            warnings: warnings(agreement, &own, &planned, newest.manifest.number() - number),
            result: planned.result,
            party,
            own,
            input,
        })
    })
}

/// Makes the source again from its snapshot. Also gives that snapshot's number.
async fn input(
    catalog: &Catalog,
    newest: &Snapshot,
    source: &Source,
) -> Result<(Zeroizing<Vec<u8>>, u64)> {
    includes(catalog, newest, &source.pin).await.map_err(|it| it.within("the source's pin"))?;
    let number = Pin::parse(&source.pin, catalog.database())?.number;
    if number < newest.manifest.retention.oldest {
        return Err(Error::invalid(format!(
            "a vacuum has removed the source's snapshot, {number}"
        ))
        .with_remedy("make the source again, for a new agreement"));
    }
    let then = catalog.earlier(newest, number, newest.parts.clone()).await?;
    let chosen = |SourceTable { name, columns }: &SourceTable| {
        let columns = columns.iter().map(|column| column.id).collect();
        Some(Columns { table: then.manifest.table(name)?.id, columns })
    };
    let chosen = Vec::from_iter(source.tables.iter().filter_map(chosen));
    let (tables, input) = offered(&then, &columns::tables(&chosen, &then.manifest))?;
    if (&tables, commitment(&input)) != (&source.tables, source.commitment) {
        return Err(Error::integrity(format!(
            "source {} is not what your database has at its pin",
            source.name
        )));
    }
    Ok((input, number))
}

fn warnings(
    agreement: &agreement::Agreement,
    own: &Source,
    planned: &Planned,
    later_commits: u64,
) -> Vec<String> {
    let mut warnings = Vec::new();
    match &agreement.groups {
        None => warnings.push("there is no least group size, so single rows can leave".to_owned()),
        Some(Groups { subjects, .. }) => {
            for table in &own.tables {
                let label = table_label(own, table);
                let is_counted = table
                    .columns
                    .iter()
                    .any(|it| subjects.contains(&format!("{label}.{}", it.name)));
                if planned.tables_read.contains(&label) && !is_counted {
                    warnings.push(format!(
                        "your table {} has no subject column, so its single rows can leave",
                        table.name
                    ));
                }
            }
        }
    }
    warnings
        .extend(planned.picking.iter().map(|it| format!("{it} can give one subject's own value")));
    if !agreement.parameters.is_empty() {
        warnings.push("a recipient can run it any number of times, with other values".to_owned());
    }
    if agreement.spills {
        warnings.push(
            "the query may spill, which shows the host how many rows it has in hand".to_owned(),
        );
    }
    if later_commits > 0 {
        warnings.push(format!(
            "your source is not the newest state, and has any rows that were deleted since; later commits: {later_commits}"
        ));
    }
    if agreement.enclave == EnclaveKind::Emulated {
        warnings.push(
            "the enclave is emulated: whoever gets your approval can read your columns".to_owned(),
        );
    }
    warnings
}

impl Review {
    /// Attests the enclave by `options`, seals the keys to it, and signs. For an emulated one, that takes
    /// [`Options::danger_trust_emulated`].
    pub async fn approve(&self, options: &Options) -> Result<Approval> {
        let (Self { party, own, input, .. }, options) = (self.clone(), options.clone());
        if party.agreement.enclave == EnclaveKind::Emulated && !options.danger_trust_emulated {
            return Err(Error::invalid(
                "the agreement's enclave is emulated, so your approval would show others your keys: that takes option `danger_trust_emulated`",
            ));
        }
        runtime::run(async move {
            let enclave = JointEnclave::of(&party.agreement, &options).await?;
            let recipient = enclave.invitation(party).await?.recipient;
            recipient.approve(&own, &input).map(Approval).or_error()
        })
        .await
    }
}

impl fmt::Display for Review {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let agreement = &self.party.agreement;
        let you = |key| if key == self.party.identity.public_key() { " (you)" } else { "" };
        let mut line = |label: &str, text: &str| {
            writeln!(f, "{label:13}{}", text.replace('\n', "\n             "))
        };
        line("Agreement", &hex::encode(agreement.lock().0))?;
        line("SQL", &agreement.sql)?;
        for Parameter { name, data_type: named, one_of } in &agreement.parameters {
            let named = data_type(named).map_or(named.clone(), |it| sql_type(&it));
            let allowed =
                one_of.as_ref().map_or("any value".to_owned(), |it| format!("one of {it:?}"));
            line("Parameter", &format!("${name} {named}, {allowed}"))?;
        }
        for Source { name, owner, pin, .. } in &agreement.sources {
            line("Source", &format!("{name}{}\nowner {owner}\npin {pin}", you(*owner)))?;
        }
        let named = self.own.tables.iter().flat_map(|table| {
            table.columns.iter().map(move |it| format!("{}.{}", table.name, it.name))
        });
        line("Your keys to", &Vec::from_iter(named).join(", "))?;
        line("It reads", &self.columns_read.join(", "))?;
        let result = self
            .result
            .fields()
            .iter()
            .map(|it| format!("{} {}", quoted(it.name()), sql_type(it.data_type())));
        line("What leaves", &Vec::from_iter(result).join(", "))?;
        if let Some(Groups { subjects, at_least }) = &agreement.groups {
            line(
                "",
                &format!("for groups of {at_least} or more subjects, by {}", subjects.join(", ")),
            )?;
        }
        agreement
            .max_rows
            .iter()
            .try_for_each(|most| line("", &format!("at most {most} rows in a run")))?;
        agreement
            .recipients
            .iter()
            .try_for_each(|key| line("To", &format!("{key}{}", you(*key))))?;
        line("Until", &agreement.expires)?;
        let kind = if agreement.enclave == EnclaveKind::Sgx { "SGX" } else { "emulated" };
        line(
            "Enclave",
            &format!("{kind}, on {}", agreement.host.as_deref().unwrap_or("this machine")),
        )?;
        self.warnings.iter().try_for_each(|warning| writeln!(f, "warning: {warning}"))
    }
}

impl fmt::Debug for Review {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Review({})", self.source)
    }
}
