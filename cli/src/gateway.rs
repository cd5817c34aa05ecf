//! `veilql serve`, the Flight SQL gateway, `veilql token` for its clients, and `veilql audit`, which
//! reads its log.

use std::io::{self, Write};
use std::num::{NonZeroU16, NonZeroU32};
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use veilql::Database;
use veilql::command::{check_output, random_token};
use veilql::service::{AuditLog, Auditor, StatementLimits, catalog};
use veilql_gateway::{Callers, Gateway, token_hash};

use crate::arguments::{HostedStageFlags, Target};
use crate::failure::Failure;
use crate::listening::{Listening, bytes, token_in};
use crate::render::print_line;
use crate::terminal::say;

#[derive(Args)]
pub struct Server {
    #[command(flatten)]
    log: Log,
    #[command(flatten)]
    listening: Listening,
    /// The clients' names, tokens and roles, in JSON. A change takes effect at once [default: VEILQL_GATEWAY_TOKEN, or a new
    /// token that is shown; either may do anything]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    #[command(flatten)]
    stage: HostedStageFlags,
    #[command(flatten)]
    limits: GatewayLimitFlags,
}

#[derive(Args)]
pub struct Audit {
    #[command(flatten)]
    log: Log,
    /// Let a gateway start a new log, in the place of one that you have moved away
    #[arg(long)]
    start_new: bool,
    /// Write a key for an auditor, which opens the logs so far and no data
    #[arg(long, value_name = "FILE", conflicts_with = "start_new")]
    export_key: Option<PathBuf>,
    /// Such a key, in the place of your keyring. DB is then the log itself
    #[arg(long, value_name = "FILE", conflicts_with_all = ["start_new", "export_key", "audit_log"])]
    key: Option<PathBuf>,
}

#[derive(Args)]
pub struct Token {
    /// Whom it is for, as the audit log will have it
    name: String,
}

#[derive(Args)]
struct Log {
    #[command(flatten)]
    target: Target,
    /// The sealed record of who read what [default: audit-ID.log, beside the rollback pins]
    #[arg(long, value_name = "FILE")]
    audit_log: Option<PathBuf>,
}

#[derive(Args)]
#[command(next_help_heading = "Limits")]
struct GatewayLimitFlags {
    /// Statements that run at once; others wait
    #[arg(long, value_name = "N", default_value = "8")]
    max_queries: NonZeroU16,
    /// Memory for one query's trusted stage
    #[arg(long, value_name = "MIB", default_value = "2048")]
    max_memory_mib: NonZeroU32,
    /// The largest result, and the size of all those that wait to be fetched
    #[arg(long, value_name = "MIB", default_value = "1024")]
    max_result_mib: NonZeroU32,
    /// The largest message that a client may send, and the size of a statement's parameters
    #[arg(long, value_name = "MIB", default_value = "64")]
    max_message_mib: NonZeroU32,
    /// Levels of nesting in an expression, and the number of tables and SELECTs in a statement
    #[arg(long, value_name = "N", default_value = "500")]
    max_plan_depth: NonZeroU16,
    /// How long a statement may plan and run, or 0 for no limit
    #[arg(long, value_name = "TIME", default_value = "10min", value_parser = humantime::parse_duration)]
    statement_timeout: Duration,
    /// How long a silent client keeps its transaction and temporary tables
    #[arg(long, value_name = "TIME", default_value = "10min", value_parser = humantime::parse_duration)]
    idle_timeout: Duration,
}

impl Server {
    pub fn run(&self) -> Result<(), Failure> {
        self.listening.run(self.gateway(self.callers()?))
    }

    fn callers(&self) -> Result<Callers, Failure> {
        let host_token = std::env::var("VEILQL_TOKEN").unwrap_or_default();
        if let Some(file) = &self.token_file {
            return Callers::from_file(file, &host_token)
                .map_err(|why| Failure::other(format!("{}: {why}", file.display())));
        }
        Callers::owner(&token_in("VEILQL_GATEWAY_TOKEN"), &host_token).map_err(Failure::other)
    }

    async fn gateway(&self, callers: Callers) -> Result<Gateway, Failure> {
        let limits = &self.limits;
        let result_bytes = bytes(limits.max_result_mib);
        let options = self.stage.apply(self.log.target.options(false))?;
        let options = options.limits(StatementLimits {
            memory_bytes: bytes(limits.max_memory_mib),
            result_bytes,
            depth: limits.max_plan_depth.get().into(),
            timeout: Some(limits.statement_timeout).filter(|it| !it.is_zero()),
        });
        let database = self.log.target.open_with(&options).await?;
        let log = AuditLog::open(catalog(&database), &self.log.path(&database))?;
        let limits = veilql_gateway::GatewayLimits {
            message_bytes: bytes(limits.max_message_mib),
            concurrency: limits.max_queries.get().into(),
            result_bytes,
            idle: limits.idle_timeout,
        };
        Ok(Gateway::new(database, callers, log, limits))
    }
}

impl Token {
    pub fn run(&self) -> Result<(), Failure> {
        let token = random_token();
        let hash = hex::encode(token_hash(&token));
        let entry = serde_json::json!({ "name": self.name, "token_sha256": hash, "tables": {} });
        say!(
            "give the token to its client, and add this to the token file, with its tables or views:\n{entry}"
        );
        print_line(&token)
    }
}

impl Audit {
    pub async fn run(&self) -> Result<(), Failure> {
        if let Some(key) = &self.key {
            let known =
                print_entries(Auditor::import(key)?, &self.log.target.database)?.unwrap_or(0);
            say!(
                "the key vouches for the first {known} entries; any later ones are authentic, but a lost tail would go unnoticed"
            );
            return Ok(());
        }
        let database = self.log.target.open().await?;
        let path = self.log.path(&database);
        if self.start_new {
            AuditLog::start_new(catalog(&database), &path)?;
            say!("the next gateway starts a new log at {}", path.display());
        } else if let Some(file) = &self.export_key {
            check_output(&database, file)?;
            Auditor::of(catalog(&database))?.export(file)?;
            say!("its holder runs: veilql audit {} --key {}", path.display(), file.display());
        } else if print_entries(Auditor::of(catalog(&database))?, &path)?.is_none() {
            say!(
                "warning: the state file has no head of this log, so a lost tail, or entries made with a retired key, would go unnoticed"
            );
        }
        Ok(())
    }
}

fn print_entries(auditor: Auditor, log: &Path) -> Result<Option<u64>, Failure> {
    let mut out = io::stdout().lock();
    AuditLog::read(auditor, log, |entry| {
        Ok(writeln!(out, "{}", serde_json::to_string(&entry).map_err(Failure::other)?)?)
    })
}

impl Log {
    fn path(&self, database: &Database) -> PathBuf {
        self.audit_log.clone().unwrap_or_else(|| AuditLog::usual_path(catalog(database)))
    }
}
