use std::io::{self, Write};

use clap::CommandFactory;
use veilql::{Database, Options, Output};

use crate::arguments::{Arguments, Init, Target};
use crate::failure::Failure;
use crate::terminal::{counted, say};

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

pub async fn verify(target: &Target) -> Result<(), Failure> {
    let audit = target.open().await?.verify().await?;
    say!(
        "snapshot {} is whole: {} tables, {} rows, {} objects, {} bytes",
        audit.snapshot,
        audit.tables,
        audit.rows,
        audit.objects,
        audit.bytes
    );
    Ok(())
}

pub fn completions(shell: clap_complete::Shell) -> Result<(), Failure> {
    // It would panic on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "veilql", &mut script);
    Ok(io::stdout().write_all(&script)?)
}

pub fn report(output: &Output) {
    for notice in &output.notices {
        say!("{notice}");
    }
    if let Some(rows) = output.rows_written {
        say!("{} written; snapshot {}", counted(rows, "row"), output.receipt.snapshot);
    }
}
