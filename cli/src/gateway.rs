//! `veilql serve`, the Flight SQL gateway, and `veilql audit`, which reads its log.

use std::io::{self, Write};
use std::num::{NonZeroU16, NonZeroU32};
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use veilql::Database;
use veilql::service::{AuditLog, StatementLimits, catalog};
use veilql_gateway::{Callers, Gateway};

use crate::arguments::{HostedStageFlags, Target};
use crate::failure::Failure;
use crate::listening::{Listening, bytes, read, token_in};
use crate::terminal::say;

#[derive(Args)]
pub struct Server {
    #[command(flatten)]
    log: Log,
    #[command(flatten)]
    listening: Listening,
    /// The clients' names, tokens and roles, in JSON [default: VEILQL_GATEWAY_TOKEN, or a new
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
}

impl Server {
    pub fn run(&self) -> Result<(), Failure> {
        let callers = self.callers()?;
        self.listening.run(callers.tokens(), self.gateway(callers))
    }

    fn callers(&self) -> Result<Callers, Failure> {
        if let Some(file) = &self.token_file {
            return Callers::parse(&read(file)?)
                .map_err(|why| Failure::other(format!("{}: {why}", file.display())));
        }
        Callers::owner(&token_in("VEILQL_GATEWAY_TOKEN")).map_err(Failure::other)
    }

    async fn gateway(&self, callers: Callers) -> Result<Gateway, Failure> {
        let host_token = std::env::var("VEILQL_TOKEN").unwrap_or_default();
        if callers.tokens().position(host_token.trim().as_bytes()).is_ok() {
            return Err(Failure::other(
                "a client's token is VEILQL_TOKEN, which the host knows: it could read everything",
            ));
        }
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
        };
        Ok(Gateway::new(database, callers, log, limits))
    }
}

impl Audit {
    pub async fn run(&self) -> Result<(), Failure> {
        let database = self.log.target.open().await?;
        let (path, mut out) = (self.log.path(&database), io::stdout().lock());
        if self.start_new {
            AuditLog::start_new(catalog(&database), &path)?;
            say!("the next gateway starts a new log at {}", path.display());
            return Ok(());
        }
        let has_head = AuditLog::read(catalog(&database), &path, |entry| -> Result<(), Failure> {
            Ok(writeln!(out, "{}", serde_json::to_string(&entry).map_err(Failure::other)?)?)
        })?;
        if !has_head {
            say!(
                "warning: the state file has no head of this log, so a lost tail, or entries made with a retired key, would go unnoticed"
            );
        }
        Ok(())
    }
}

impl Log {
    fn path(&self, database: &Database) -> PathBuf {
        self.audit_log.clone().unwrap_or_else(|| AuditLog::usual_path(catalog(database)))
    }
}
