//! `veilql joint`: one statement over several owners' tables, or a search that an owner delegates.

use std::path::PathBuf;
use std::time::SystemTime;

use clap::{Args, Subcommand};
use veilql::command::{check_joint_output, check_output};
use veilql::joint::{Agreement, Approval, Proposal, Query, Source};
use veilql::{Identity, Options, Placement, PublicKey};

use crate::arguments::{Acceptance, KeyFiles, Reach, Target};
use crate::failure::Failure;
use crate::host::Enclave;
use crate::render::{Printer, print_line};
use crate::sharing::{QueryText, public_key, show};
use crate::sql::parameters;
use crate::terminal::{ask, say};

#[derive(Subcommand)]
pub enum JointCommand {
    /// As an owner, offer some columns as they are now. The file has names and types, and no key
    Source(Offer),
    /// Write an agreement. It takes no keys
    Propose(Box<Propose>),
    /// As an owner, see what an agreement reads and gives, attest its enclave, and sign
    Approve(Approve),
    /// As a recipient, run an agreement that every owner has approved
    Run(Run),
}

#[derive(Args)]
pub struct Offer {
    #[command(flatten)]
    target: Target,
    /// The schema in which the agreement's SQL finds your tables
    #[arg(long = "as", value_name = "NAME")]
    name: String,
    /// Such as 'visits(member, dx)'
    #[arg(long, required = true)]
    columns: Vec<String>,
    /// [default: NAME.source]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(Args)]
pub struct Propose {
    /// The file to write
    agreement: PathBuf,
    #[command(flatten)]
    query: QueryText,
    /// What an owner's `joint source` wrote
    #[arg(long, value_name = "FILE", required = true)]
    source: Vec<PathBuf>,
    /// A recipient's public key, or a file that has it
    #[arg(long, value_name = "KEY", value_parser = public_key, required = true)]
    to: Vec<PublicKey>,
    /// Drop each group with fewer subjects; with 1, single rows may leave
    #[arg(long, value_name = "N")]
    min_group: Option<u32>,
    /// The column that says whom a row is about, such as member or north.visits.member
    #[arg(long, value_name = "COLUMN", value_delimiter = ',')]
    subject: Vec<String>,
    /// The type of $NAME [default: TEXT]
    #[arg(long, value_name = "NAME=TYPE", value_parser = pair)]
    param_type: Vec<(String, String)>,
    /// A value that $NAME may have; give it once for each [default: any]
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    allow: Vec<(String, String)>,
    /// A run with more rows gives none
    #[arg(long, value_name = "N")]
    max_rows: Option<u64>,
    /// Such as 7d, or 2030-06-30, or 2030-06-30T12:00:00Z; in UTC
    #[arg(long, value_name = "WHEN", value_parser = expiry, default_value = "30d")]
    expires: SystemTime,
    #[arg(long, value_enum, default_value = "sgx")]
    enclave: Enclave,
    /// The veilql host with the enclave [default: a source's, or else each party's own machine]
    #[arg(long, value_name = "URL")]
    host: Option<String>,
    /// How many parts the query is divided into [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<u32>,
    /// What the query may use [default: 2048]
    #[arg(long, value_name = "MIB")]
    memory_mib: Option<u32>,
    /// Beyond that, set rows aside with the host, sealed. Their size then shows
    #[arg(long)]
    allow_spills: bool,
}

#[derive(Args)]
pub struct Approve {
    agreement: PathBuf,
    #[command(flatten)]
    target: Target,
    /// [default: NAME.approval, by your source's name]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    acceptance: Acceptance,
}

#[derive(Args)]
pub struct Run {
    agreement: PathBuf,
    /// One from each owner
    #[arg(required = true)]
    approvals: Vec<PathBuf>,
    /// The value of $NAME; with no name, of the next of $1, $2 and so on, or of ?
    #[arg(long, value_name = "[NAME=]VALUE", allow_hyphen_values = true)]
    param: Vec<String>,
    /// Write a receipt that others can check. It has the rows in the clear
    #[arg(long, value_name = "FILE")]
    receipt: Option<PathBuf>,
    /// With no host, a folder or bucket that has a source's splits [default: those that they name]
    #[arg(long, value_name = "DB")]
    store: Vec<PathBuf>,
    #[command(flatten)]
    printer: Printer,
    #[command(flatten)]
    files: KeyFiles,
    #[command(flatten)]
    reach: Reach,
    #[command(flatten)]
    acceptance: Acceptance,
}

impl JointCommand {
    pub async fn run(&self) -> Result<(), Failure> {
        match self {
            Self::Source(offer) => offer.run().await,
            Self::Propose(propose) => propose.run().await,
            Self::Approve(approve) => approve.run().await,
            Self::Run(run) => run.run().await,
        }
    }
}

impl Offer {
    async fn run(&self) -> Result<(), Failure> {
        let options = self.target.options(false);
        let (database, identity) = self.target.open_with_identity(&options).await?;
        let source =
            database.source(&self.name, &self.columns.join(", "), identity.public_key()).await?;
        let output = self.output.clone().unwrap_or(format!("{}.source", source.name()).into());
        check_output(&database, &output)?;
        source.write(&output)?;
        print_line(&output.display().to_string())
    }
}

impl Propose {
    async fn run(&self) -> Result<(), Failure> {
        let sources = self.source.iter().map(Source::read).collect::<Result<Vec<_>, _>>()?;
        let mut proposal =
            sources.into_iter().fold(Proposal::new(&self.query.read()?), Proposal::source);
        proposal = self.to.iter().copied().fold(proposal, Proposal::recipient);
        proposal = self.min_group.into_iter().fold(proposal, Proposal::min_group);
        proposal = self.subject.iter().fold(proposal, |all, column| all.subject(column));
        proposal = self.param_type.iter().fold(proposal, |all, (name, it)| all.parameter(name, it));
        proposal = self.allow.iter().fold(proposal, |all, (name, value)| all.allow(name, value));
        proposal = self.max_rows.into_iter().fold(proposal, Proposal::max_rows);
        proposal = self.host.iter().fold(proposal, Proposal::host);
        proposal = self.threads.into_iter().fold(proposal, Proposal::threads);
        proposal = self.memory_mib.into_iter().fold(proposal, Proposal::memory_mib);
        proposal = if self.allow_spills { proposal.allow_spills() } else { proposal };
        let placement = match self.enclave {
            Enclave::Sgx => Placement::Sgx,
            Enclave::Emulated => Placement::Emulated,
        };
        let agreement = proposal.expires(self.expires).placement(placement).agreement().await?;
        agreement.write(&self.agreement)?;
        let owners = Vec::from_iter(agreement.sources().iter().map(|it| it.name().to_owned()));
        say!("agreement {}; it needs the approval of {}", agreement.id(), owners.join(", "));
        Ok(())
    }
}

impl Approve {
    async fn run(&self) -> Result<(), Failure> {
        let (agreement, options) =
            (Agreement::read(&self.agreement)?, self.acceptance.apply(self.target.options(false))?);
        let (database, identity) = self.target.open_with_identity(&options).await?;
        let review = database.review(&agreement, &identity).await?;
        let output = self.output.clone().unwrap_or(format!("{}.approval", review.source).into());
        check_output(&database, &output)?;
        review.to_string().lines().for_each(|line| say!("{line}"));
        if !self.yes && ask("Sign it? That cannot be taken back.") != Some(true) {
            return Err(Failure::other(
                "nothing was signed: answer yes at a terminal, or give --yes",
            ));
        }
        review.approve(&options).await?.write(&output)?;
        print_line(&output.display().to_string())
    }
}

impl Run {
    async fn run(&self) -> Result<(), Failure> {
        let agreement = Agreement::read(&self.agreement)?;
        let approvals = self.approvals.iter().map(Approval::read).collect::<Result<Vec<_>, _>>()?;
        let options = self.acceptance.apply(self.reach.apply(self.files.options(false)))?;
        let options = self.store.iter().fold(options, Options::store);
        self.receipt.iter().try_for_each(|file| check_joint_output(&agreement, &options, file))?;
        let query =
            Query::new(&agreement, &approvals, &Identity::open(&options).await?, &options).await?;
        let values = parameters(&self.param)?;
        let values = Vec::from_iter(values.iter().map(|(name, it)| (name.as_str(), it.as_str())));
        show(query.run(&values).await?, self.printer, self.receipt.as_ref()).await
    }
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) =
        text.split_once('=').ok_or("write the parameter's name, = and then the rest")?;
    Ok((name.trim().to_owned(), value.to_owned()))
}

/// A day lasts to its end.
fn expiry(text: &str) -> Result<SystemTime, &'static str> {
    let after = || SystemTime::now().checked_add(humantime::parse_duration(text).ok()?);
    let at = [text, &format!("{text}T23:59:59")]
        .into_iter()
        .find_map(|it| humantime::parse_rfc3339_weak(it).ok());
    at.or_else(after).ok_or("write a length of time such as 7d, or a day such as 2030-06-30")
}
