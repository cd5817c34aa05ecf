//! Whose each token is, and what it allows.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use serde::Deserialize;
use serde_json::Value;
use tonic::Status;
use tonic::metadata::MetadataMap;
use veilql::service::{Allowed, Role};
use veilql_protocol::Fault;
use veilql_remote::Tokens;

use crate::connections::COOKIE;

pub struct Callers {
    tokens: Tokens,
    /// One for each token.
    roles: Vec<Arc<Role>>,
}

/// A call that has shown its token.
#[derive(Clone)]
pub(crate) struct Admitted {
    pub caller: usize,
    pub role: Arc<Role>,
    pub token: String,
    /// What an earlier reply gave the client to carry.
    pub connection: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Listed {
    name: String,
    token: String,
    #[serde(default)]
    write: bool,
    #[serde(default)]
    protect: bool,
    tables: Value,
}

impl Callers {
    /// One caller, who may do anything.
    pub fn owner(token: &str) -> Result<Self, Fault> {
        Ok(Self { tokens: Tokens::new(&[token.trim()])?, roles: vec![Arc::new(Role::owner())] })
    }

    /// A token file, as `docs/gateway.md` describes it.
    pub fn parse(json: &[u8]) -> Result<Self, Fault> {
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        let listed: Vec<Listed> = serde_json::from_slice(json).map_err(|error| {
            let why = match error.to_string() {
                // It may quote a token.
                why if why.contains('"') => format!("misplaced text at line {}", error.line()),
                why => why,
            };
            Fault::unavailable(format!(
                "expected JSON, a list of objects with name, token, tables, write and protect: {why}"
            ))
        })?;
        let tokens: Vec<_> = listed.iter().map(|entry| entry.token.as_str()).collect();
        if tokens.iter().collect::<BTreeSet<_>>().len() < tokens.len() {
            return Err(Fault::unavailable("two entries have the same token"));
        }
        let roles = listed.iter().map(|Listed { name, write, protect, tables, .. }| {
            let tables = allowed_tables(tables).ok_or_else(|| {
                Fault::unavailable(format!(
                    "the tables of {name:?} must be \"*\", or as {{\"a\": \"*\", \"b\": [\"column\"]}}"
                ))
            })?;
            Ok(Arc::new(Role { name: name.clone(), write: *write, protect: *protect, tables }))
        });
        Ok(Self { tokens: Tokens::new(&tokens)?, roles: roles.collect::<Result<_, _>>()? })
    }

    pub fn tokens(&self) -> Tokens {
        self.tokens.clone()
    }

    /// Takes `Bearer TOKEN`, `Bearer TOKEN CONNECTION`, or Basic with the token as its password.
    pub(crate) fn admit(&self, headers: &MetadataMap, tokens: &Tokens) -> Result<Admitted, Status> {
        let header = headers.get("authorization").and_then(|value| value.to_str().ok());
        let missing = || Status::unauthenticated("the gateway needs a token");
        let (token, carried) = header.and_then(credentials).ok_or_else(missing)?;
        let (caller, connection) =
            (tokens.position(token.as_bytes())?, carried.or_else(|| cookie(headers)));
        Ok(Admitted { caller, role: self.roles[caller].clone(), token, connection })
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

fn allowed_tables(tables: &Value) -> Option<Allowed<BTreeMap<String, Allowed<BTreeSet<String>>>>> {
    let columns = |columns: &Value| match columns {
        all if all == "*" => Some(Allowed::All),
        names => BTreeSet::deserialize(names).ok().map(Allowed::Only),
    };
    if tables == "*" {
        return Some(Allowed::All);
    }
    let each = tables.as_object()?.iter().map(|(name, of)| Some((name.clone(), columns(of)?)));
    each.collect::<Option<_>>().map(Allowed::Only)
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOKEN: &str = "0123456789abcdef";

    #[test]
    fn a_token_file_that_could_be_misread_is_refused_without_quoting_a_token() {
        let entry = |rest: &str| format!(r#"{{"name": "a", "token": "{TOKEN}"{rest}}}"#);
        let good = entry(r#", "tables": "*""#);
        assert!(Callers::parse(format!("\u{feff}[{good}]\r\n").as_bytes()).is_ok());
        for (file, reason) in [
            (format!("[{good}, {good}]"), "the same token"),
            (format!("[{}]", entry("")), "missing field `tables`"),
            (
                format!("[{}]", entry(r#", "tables": "*", "writes": true"#)),
                "unknown field `writes`",
            ),
            (format!("[{}]", entry(r#", "tables": "t""#)), "must be"),
            (format!("[{}]", entry(r#", "tables": {"t": "c"}"#)), "must be"),
            (format!("[\"{TOKEN}\"]"), "expected JSON"),
            ("[]".to_owned(), "at least 16"),
        ] {
            let message = Callers::parse(file.as_bytes()).err().unwrap().message;
            assert!(message.contains(reason) && !message.contains(TOKEN), "{message}");
        }
    }
}
