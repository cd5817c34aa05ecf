//! What a user vouches for once, and the state file then remembers.

use std::path::Path;

use crate::backend::Location;
use crate::keyring::{State, parse_id};
use crate::storage::Catalog;
use crate::{Database, Error, Options, Result, runtime};

impl Database {
    /// Records that `location` holds the database with this `id`, and fails if it holds another.
    ///
    /// [`Self::open`] asks for this at a new address if the keyring has several databases, since the
    /// host could have put any of them there.
    pub async fn accept(location: impl AsRef<Path>, options: &Options, id: &str) -> Result<()> {
        let (location, options) = (location.as_ref().to_owned(), options.clone());
        let expected = parse_id(id)
            .ok_or_else(|| Error::invalid("a database's id is 32 hexadecimal digits"))?;
        runtime::run(async move {
            let (host, _, pins) =
                Location::parse(&location, &options).await?.parts(false, &options)?;
            match Catalog::find(host.as_ref(), &pins).await?.database {
                found if found == expected => pins.note_location(found),
                found => {
                    Err(Error::integrity(format!("it holds database {found}, and not {expected}")))
                }
            }
        })
        .await
    }

    /// Lets enclaves on the SGX machine with this PPID have keys. Have its operator confirm the
    /// PPID: a genuine processor in an attacker's hands passes every other check.
    pub fn accept_platform(options: &Options, ppid: &str) -> Result<()> {
        let ppid =
            parse_id(ppid).ok_or_else(|| Error::invalid("a PPID is 32 hexadecimal digits"))?;
        State::at(options.state_path()?).accept_platform(ppid.to_string())
    }
}
