//! `veilql identity`, `grant`, `revoke` and `receipt`.

use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use veilql::command::check_output;
use veilql::{Identity, Options, PublicKey, Signed, SignedReceipt};

use crate::arguments::{Acceptance, HostedStageFlags, KeyFiles, Target};
use crate::failure::Failure;
use crate::keys::{after_rotating_everything, secret_in};
use crate::render::{Printer, print_line};
use crate::sql::{parameters, read_script};
use crate::terminal::say;

#[derive(Args)]
pub struct ShowIdentity {
    #[command(flatten)]
    files: KeyFiles,
    /// Put it under another passphrase, which is asked for or taken from VEILQL_NEW_PASSPHRASE
    #[arg(long)]
    change_passphrase: bool,
}

#[derive(Args)]
pub struct Grant {
    #[command(flatten)]
    target: Target,
    /// The reader's public key, or a file that has it
    #[arg(long, value_name = "KEY", value_parser = public_key, required_unless_present = "list")]
    to: Option<PublicKey>,
    /// Such as 'visits(day, dx), codes'. They are added to any that the reader has
    #[arg(long)]
    columns: Vec<String>,
    /// [default: a name from the database's id and the key, which is printed]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// List the readers, and their columns
    #[arg(long, conflicts_with_all = ["to", "columns", "output"])]
    list: bool,
}

#[derive(Args)]
pub struct Revoke {
    #[command(flatten)]
    target: Target,
    /// The reader's public key, or a file that has it
    #[arg(long, value_name = "KEY", value_parser = public_key)]
    from: PublicKey,
}

#[derive(Subcommand)]
pub enum ReceiptCommand {
    /// Run a query, and write its rows to a receipt that you sign
    Sign {
        #[command(flatten)]
        target: Box<Target>,
        #[command(flatten)]
        query: QueryText,
        /// The value of $NAME; with no name, of the next of $1, $2 and so on, or of ?
        #[arg(long, value_name = "[NAME=]VALUE", allow_hyphen_values = true)]
        param: Vec<String>,
        /// The receipt. It has the rows in the clear
        #[arg(short, long, value_name = "FILE")]
        output: PathBuf,
        #[command(flatten)]
        printer: Printer,
        #[command(flatten)]
        stage: HostedStageFlags,
    },
    /// Check a receipt with public keys alone, and print its rows
    Verify {
        file: PathBuf,
        /// The public key of an owner that it rests on, or a file that has it
        #[arg(long, value_name = "KEY", value_parser = public_key)]
        owner: Vec<PublicKey>,
        /// The SGX machines that you have accepted [default: VEILQL_STATE, or the usual file]
        #[arg(long, value_name = "FILE")]
        state: Option<PathBuf>,
        #[command(flatten)]
        printer: Printer,
        #[command(flatten)]
        acceptance: Acceptance,
    },
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct QueryText {
    /// The query
    #[arg(short, long, value_name = "SQL", allow_hyphen_values = true)]
    command: Option<String>,
    /// A file that has it
    #[arg(short, long)]
    file: Option<PathBuf>,
}

impl QueryText {
    pub fn read(&self) -> Result<String, Failure> {
        self.file.as_deref().map_or(Ok(self.command.clone().unwrap_or_default()), read_script)
    }
}

impl ShowIdentity {
    pub async fn run(&self) -> Result<(), Failure> {
        let is_new = !Identity::exists(&self.files.options(false))?;
        let options = self.files.options(is_new);
        let identity = Identity::open_or_create(&options).await?;
        print_line(&identity.public_key().to_string())?;
        if is_new {
            say!("made an identity in {}: back that file up", options.keyring_path()?.display());
        }
        if self.change_passphrase {
            identity
                .change_passphrase(&secret_in("VEILQL_NEW_PASSPHRASE", "New passphrase", true)?)
                .await?;
            say!("changed its passphrase; back the keyring up again");
        }
        Ok(())
    }
}

impl Grant {
    pub async fn run(&self) -> Result<(), Failure> {
        let database = self.target.open().await?;
        let Some(reader) = self.to else {
            let readers = database.readers().await?;
            return readers
                .iter()
                .try_for_each(|it| print_line(&format!("{}\t{}", it.key, it.columns)));
        };
        let key = reader.to_string();
        let usual =
            format!("{}-{}.grant", &database.id()[..8], &key.trim_start_matches("veilql-id-")[..8]);
        let output = self.output.clone().unwrap_or(usual.into());
        check_output(&database, &output)?;
        let columns = (!self.columns.is_empty()).then(|| self.columns.join(", "));
        let grant = database.grant(reader, columns.as_deref()).await?;
        grant.write(&output)?;
        say!("granted {}; the reader gives this file to --grant", grant.columns());
        print_line(&output.display().to_string())
    }
}

impl Revoke {
    pub async fn run(&self) -> Result<(), Failure> {
        let database = self.target.open().await?;
        database.revoke(self.from).await?;
        say!(
            "revoked, and rotated everything; that reader can still read what was stored until now"
        );
        after_rotating_everything(&database).await
    }
}

impl ReceiptCommand {
    pub async fn run(&self) -> Result<(), Failure> {
        match self {
            Self::Sign { target, query, param, output, printer, stage } => {
                let options = stage.apply(target.options(false))?;
                let (database, identity) = target.open_with_identity(&options).await?;
                check_output(&database, output)?;
                let values = parameters(param)?;
                let values =
                    Vec::from_iter(values.iter().map(|(name, it)| (name.as_str(), it.as_str())));
                show(
                    database.sign(&query.read()?, &values, &identity).await?,
                    *printer,
                    Some(output),
                )
                .await
            }
            Self::Verify { file, owner, state, printer, acceptance } => {
                let options =
                    acceptance.apply(state.iter().fold(Options::new(), Options::state))?;
                let checked = SignedReceipt::read(file)?.verify(owner, &options).await?;
                say!("{}", checked.to_string().trim_end());
                printer.whole().print_rows(&checked.schema, checked.batches.into()).await
            }
        }
    }
}

/// Writes the receipt to `file`, and prints the rows.
pub async fn show(signed: Signed, printer: Printer, file: Option<&PathBuf>) -> Result<(), Failure> {
    file.iter().try_for_each(|file| signed.receipt.write(file))?;
    printer.print(&signed.output).await?;
    say!("receipt: {}", signed.output.receipt);
    Ok(())
}

pub fn public_key(text: &str) -> Result<PublicKey, String> {
    let in_file = Path::new(text).is_file().then(|| read_script(text.as_ref()).unwrap_or_default());
    in_file.as_deref().unwrap_or(text).parse().map_err(|error: veilql::Error| error.to_string())
}
