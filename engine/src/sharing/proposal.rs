//! Writes an agreement. That takes no keys: anyone may propose, and only the owners can approve.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use veilql_dialect::syntax::parse_name;
use veilql_protocol::Digest;
use veilql_protocol::agreement::{self, EnclaveKind, Groups, Parameter, time_text};

use super::planning::{MOST_THREADS, column_labels, plan};
use super::{PublicKey, Source};
use crate::document::{Document, document};
use crate::options::ENCLAVE_MEMORY_MIB;
use crate::sql::{number_parameters, type_named};
use crate::{Error, Options, Placement, Result, runtime};

const USUAL_LIFE: Duration = Duration::from_secs(30 * 24 * 3600);
/// A time past the year 9999 cannot be written.
const LONGEST_LIFE: Duration = Duration::from_secs(1000 * 365 * 24 * 3600);

/// The terms of one statement over the tables of one or more owners. Its file is for people to read.
#[derive(Clone, Debug)]
pub struct Agreement(pub(crate) agreement::Agreement);

document!(Agreement);

impl Document for agreement::Agreement {
    const KIND: &str = "agreement";
}

impl Agreement {
    /// Its hash, in hexadecimal. Any change to its terms gives another.
    pub fn id(&self) -> String {
        hex::encode(self.0.lock().0)
    }

    /// Those whose owners must approve.
    pub fn sources(&self) -> Vec<Source> {
        self.0.sources.iter().cloned().map(Source).collect()
    }
}

/// An [`Agreement`] in the making.
#[derive(Clone, Debug, Default)]
pub struct Proposal {
    sql: String,
    sources: Vec<Source>,
    recipients: Vec<PublicKey>,
    min_group: Option<u32>,
    subjects: Vec<String>,
    types: BTreeMap<String, String>,
    allowed: BTreeMap<String, Vec<String>>,
    max_rows: Option<u64>,
    expires: Option<SystemTime>,
    placement: Option<Placement>,
    host: Option<String>,
    threads: Option<u32>,
    memory_mib: Option<u32>,
    spills: bool,
}

impl Proposal {
    /// `sql` is one query. It names a table as `source.table`, or by itself if only one source has it.
    pub fn new(sql: &str) -> Self {
        let lines = sql.replace("\r\n", "\n");
        Self { sql: lines.trim().to_owned(), ..Self::default() }
    }

    /// Adds what one owner offers.
    pub fn source(mut self, source: Source) -> Self {
        self.sources.push(source);
        self
    }

    /// Adds a party who may run it, and gets the result.
    pub fn recipient(mut self, key: PublicKey) -> Self {
        self.recipients.push(key);
        self
    }

    /// Drops each group with fewer different [subjects](Self::subject). With 1, single rows may leave.
    /// It must be given, unless the agreement has one source and parameters.
    pub fn min_group(mut self, subjects: u32) -> Self {
        self.min_group = Some(subjects);
        self
    }

    /// Adds a column that says whom a row is about: `member` for that of every table, or
    /// `visits.member` or `north.visits.member`.
    pub fn subject(mut self, column: &str) -> Self {
        self.subjects.push(Vec::from_iter(column.trim().split('.').map(parse_name)).join("."));
        self
    }

    /// Gives `$name` a type as SQL writes it, such as `DATE`. By default a parameter is text.
    pub fn parameter(mut self, name: &str, sql_type: impl Into<String>) -> Self {
        self.types.insert(name.trim_start_matches('$').to_owned(), sql_type.into());
        self
    }

    /// Adds a value that `$name` may have. By default it may have any.
    pub fn allow(mut self, name: &str, value: impl Into<String>) -> Self {
        self.allowed.entry(name.trim_start_matches('$').to_owned()).or_default().push(value.into());
        self
    }

    /// A run with more rows gives none.
    pub fn max_rows(mut self, rows: u64) -> Self {
        self.max_rows = Some(rows);
        self
    }

    /// By default, in 30 days.
    pub fn expires(mut self, time: SystemTime) -> Self {
        self.expires = Some(time);
        self
    }

    /// [`Placement::Sgx`], the default, or [`Placement::Emulated`], which **protects nothing**.
    pub fn placement(mut self, placement: Placement) -> Self {
        self.placement = Some(placement);
        self
    }

    /// The `veilql host` with the enclave. By default it is the first source's that has one, or else each
    /// party starts the enclave on its own machine, which must then be one and the same.
    pub fn host(mut self, address: impl Into<String>) -> Self {
        self.host = Some(address.into());
        self
    }

    /// How many parts the query is divided into. By default, one for each of this machine's cores.
    pub fn threads(mut self, threads: u32) -> Self {
        self.threads = Some(threads);
        self
    }

    /// What the query may use. By default, 2,048.
    pub fn memory_mib(mut self, memory: u32) -> Self {
        self.memory_mib = Some(memory);
        self
    }

    /// Lets a query that outgrows its memory set rows aside with the host, sealed. Their size then shows.
    pub fn allow_spills(mut self) -> Self {
        self.spills = true;
        self
    }

    /// Plans the SQL, and writes the terms.
    pub async fn agreement(&self) -> Result<Agreement> {
        let proposal = self.clone();
        runtime::run(async move {
            let mut agreement = proposal.terms().await?;
            agreement.groups = proposal.groups(&agreement)?;
            agreement.plan = Digest::of(&plan(&agreement).await?.bytes).0;
            Ok(Agreement(agreement))
        })
        .await
    }

    async fn terms(&self) -> Result<agreement::Agreement> {
        let now = SystemTime::now();
        let expires = self.expires.unwrap_or(now + USUAL_LIFE);
        if !expires.duration_since(now).is_ok_and(|life| life < LONGEST_LIFE) {
            return Err(Error::invalid("the expiry must be in the future, and within 1,000 years"));
        }
        let stores = self.sources.iter().map(|source| &source.0.store);
        let host = self.host.iter().chain(stores.filter(|it| it.starts_with("grpc"))).next();
        if host.is_some_and(|it| !it.starts_with("grpc://") && !it.starts_with("grpc+tls://")) {
            return Err(Error::invalid("a host's address starts with grpc:// or grpc+tls://"));
        }
        Ok(agreement::Agreement {
            sql: self.sql.clone(),
            parameters: self.parameters().await?,
            sources: self.sources.iter().map(|source| source.0.clone()).collect(),
            recipients: self.recipients.iter().map(|key| key.0).collect(),
            groups: None,
            max_rows: self.max_rows,
            proposed: time_text(now),
            expires: time_text(expires),
            enclave: match self.placement {
                None | Some(Placement::Sgx) => EnclaveKind::Sgx,
                Some(Placement::Emulated) => EnclaveKind::Emulated,
                Some(Placement::Client) => {
                    return Err(Error::invalid(
                        "an agreement runs in an enclave, since no party may have the keys",
                    ));
                }
            },
            host: host.cloned(),
            threads: self.threads.unwrap_or(Options::new().thread_count().min(MOST_THREADS)),
            memory_mib: self.memory_mib.unwrap_or(ENCLAVE_MEMORY_MIB),
            spills: self.spills,
            plan: [0; 32],
        })
    }

    async fn parameters(&self) -> Result<Vec<Parameter>> {
        let (_, names) = number_parameters(&self.sql)?;
        if let Some(name) =
            self.types.keys().chain(self.allowed.keys()).find(|it| !names.contains(it))
        {
            return Err(Error::invalid(format!("the SQL has no parameter ${name}")));
        }
        let mut parameters = Vec::new();
        for name in names {
            let data_type =
                type_named(self.types.get(&name).map_or("TEXT", String::as_str)).await?;
            let one_of = self.allowed.get(&name).cloned();
            parameters.push(Parameter { name, data_type: data_type.to_string(), one_of });
        }
        Ok(parameters)
    }

    fn groups(&self, terms: &agreement::Agreement) -> Result<Option<Groups>> {
        let is_search = terms.sources.len() == 1 && !terms.parameters.is_empty();
        let at_least = match (self.min_group, self.subjects.is_empty()) {
            (None, true) if is_search || terms.sources.is_empty() => return Ok(None),
            (Some(1), _) => return Ok(None),
            (None | Some(0), _) => {
                return Err(Error::invalid(
                    "say how many subjects a group must have, with option `min_group`; with 1, single rows may leave",
                ));
            }
            (Some(_), true) => {
                return Err(Error::invalid(
                    "say which column the group size counts, with option `subject`",
                ));
            }
            (Some(at_least), false) => at_least,
        };
        let names = |subject: &String, label: &String| {
            format!(".{label}").ends_with(&format!(".{subject}"))
        };
        let is_missing =
            |subject: &&String| !column_labels(terms).any(|label| names(subject, &label));
        if let Some(subject) = self.subjects.iter().find(is_missing) {
            return Err(Error::invalid(format!("no source has a column {subject}")));
        }
        let subjects =
            column_labels(terms).filter(|label| self.subjects.iter().any(|it| names(it, label)));
        Ok(Some(Groups { subjects: subjects.collect(), at_least }))
    }
}
