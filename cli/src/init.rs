//! `veilql init`.

use clap::Args;
use veilql::{Database, Options};

use crate::arguments::{Target, policy};
use crate::failure::Failure;
use crate::terminal::say;

#[derive(Args)]
pub struct Init {
    #[command(flatten)]
    pub target: Target,
    /// Rules for every client, such as 'no OPE, no PLAIN' or 'always strict'
    #[arg(long, value_name = "RULES", value_parser = policy)]
    pub policy: Option<String>,
}

pub async fn init(Init { target, policy }: &Init) -> Result<(), Failure> {
    let options = policy.iter().fold(target.options(true), Options::policy);
    Database::create(&target.database, &options).await?;
    say!("created a database at {}", target.database.display());
    say!(
        "its key is in {}: back that file up, since without it and the passphrase the data is lost",
        options.keyring_path()?.display()
    );
    say!("`veilql keys add DB NAME --recovery` makes a key for when either is lost");
    Ok(())
}
