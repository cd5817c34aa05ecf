//! Whose each token is, and what it allows.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use tonic::metadata::MetadataMap;
use veilql::service::Role;
use veilql_protocol::{Fault, lock};

use crate::connections::COOKIE;
use crate::token_file::{self, Grant, Grants, TokenHash, checked_hash, token_hash};

pub struct Callers {
    /// It is read again for each call.
    file: Option<PathBuf>,
    /// The host knows its own token, and so no client may have that.
    host_token: TokenHash,
    /// What the file last held, and what that grants.
    known: Mutex<(Vec<u8>, Arc<Grants>)>,
}

/// A call that has shown its token.
#[derive(Clone)]
pub(crate) struct Admitted {
    pub caller: TokenHash,
    pub role: Arc<Role>,
    pub token: String,
    /// What an earlier reply gave the client to carry.
    pub connection: Option<String>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Refusal {
    /// Empty unless the token is known.
    pub who: String,
    pub why: &'static str,
}

impl Callers {
    /// One caller, who may do anything.
    pub fn owner(token: &str, host_token: &str) -> Result<Self, Fault> {
        let grant = Grant { role: Arc::new(Role::owner()), expires: None };
        Self::new(None, host_token, (Vec::new(), [(checked_hash(token.trim())?, grant)].into()))
    }

    /// A change to the file holds from the next call on. A pipe is read once.
    pub fn from_file(path: &Path, host_token: &str) -> Result<Self, Fault> {
        let json = std::fs::read(path).map_err(Fault::unavailable)?;
        let grants = token_file::parse(&json)?;
        Self::new(path.is_file().then(|| path.to_owned()), host_token, (json, grants))
    }

    fn new(
        file: Option<PathBuf>,
        host_token: &str,
        (json, grants): (Vec<u8>, Grants),
    ) -> Result<Self, Fault> {
        let callers =
            Self { file, host_token: token_hash(host_token.trim()), known: Mutex::default() };
        *lock(&callers.known) = (json, callers.vetted(grants)?);
        Ok(callers)
    }

    fn vetted(&self, grants: Grants) -> Result<Arc<Grants>, Fault> {
        let known =
            "a client's token is VEILQL_TOKEN, which the host knows: it could read everything";
        if grants.contains_key(&self.host_token) {
            Err(Fault::unavailable(known))
        } else {
            Ok(grants.into())
        }
    }

    /// A file that cannot be read grants nothing, since it may have been meant to revoke a token.
    fn grants(&self) -> Result<Arc<Grants>, Fault> {
        let json = self.file.as_ref().map(std::fs::read).transpose().map_err(Fault::unavailable)?;
        let mut known = lock(&self.known);
        if let Some(json) = json.filter(|json| *json != known.0) {
            let grants = self.vetted(token_file::parse(&json)?)?;
            *known = (json, grants);
        }
        Ok(known.1.clone())
    }

    /// Takes `Bearer TOKEN`, `Bearer TOKEN CONNECTION`, or Basic with the token as its password.
    pub(crate) fn admit(&self, headers: &MetadataMap) -> Result<Admitted, Refusal> {
        let refusal = |why| Refusal { who: String::new(), why };
        let header = headers.get("authorization").and_then(|value| value.to_str().ok());
        let (token, carried) =
            header.and_then(credentials).ok_or(refusal("the gateway needs a token"))?;
        let grants = self.grants().map_err(|fault| {
            tracing::error!("the token file: {fault}");
            refusal("the gateway cannot read its token file")
        })?;
        let caller = token_hash(&token);
        let Grant { role, expires } = grants.get(&caller).ok_or(refusal("the token is wrong"))?;
        if expires.is_some_and(|end| end <= SystemTime::now()) {
            return Err(Refusal { who: role.name.clone(), why: "the token has expired" });
        }
        Ok(Admitted {
            caller,
            role: role.clone(),
            token,
            connection: carried.or_else(|| cookie(headers)),
        })
    }
}

fn credentials(header: &str) -> Option<(String, Option<String>)> {
    let mut words = header.split(' ');
    let (scheme, secret) = (words.next()?.to_ascii_lowercase(), words.next()?);
    match scheme.as_str() {
        "bearer" => Some((secret.to_owned(), words.next().map(str::to_owned))),
        "basic" => {
            let pair = BASE64_STANDARD_NO_PAD.decode(secret.trim_end_matches('=')).ok()?;
            Some((str::from_utf8(&pair).ok()?.split_once(':')?.1.to_owned(), None))
        }
        _ => None,
    }
}

fn cookie(headers: &MetadataMap) -> Option<String> {
    let lines = headers.get_all("cookie").into_iter().filter_map(|value| value.to_str().ok());
    let mut pairs = lines.flat_map(|line| line.split(';')).filter_map(|pair| pair.split_once('='));
    pairs.find(|(name, _)| name.trim() == COOKIE).map(|(_, value)| value.trim().to_owned())
}
