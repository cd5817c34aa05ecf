//! The token file, as `docs/gateway.md` describes it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::SystemTime;

use chrono::{DateTime, NaiveDate, NaiveTime};
use serde::Deserialize;
use serde_json::Value;
use sha2::{Digest, Sha256};
use veilql::service::{Allowed, Role};
use veilql_protocol::Fault;
use veilql_remote::Tokens;

/// A token's SHA-256, which also tells its caller from others.
pub(crate) type TokenHash = [u8; 32];

pub(crate) type Grants = BTreeMap<TokenHash, Grant>;

pub(crate) struct Grant {
    pub role: Arc<Role>,
    pub expires: Option<SystemTime>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Listed {
    name: String,
    token: Option<String>,
    token_sha256: Option<String>,
    expires: Option<String>,
    #[serde(default)]
    write: bool,
    #[serde(default)]
    protect: bool,
    tables: Option<Value>,
    #[serde(default)]
    views: BTreeSet<String>,
}

pub fn token_hash(token: &str) -> TokenHash {
    Sha256::digest(token).into()
}

/// Refuses a token that is too weak.
pub(crate) fn checked_hash(token: &str) -> Result<TokenHash, Fault> {
    Tokens::new(&[token]).map(|_| token_hash(token))
}

pub(crate) fn parse(json: &[u8]) -> Result<Grants, Fault> {
    let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
    let listed: Vec<Listed> = serde_json::from_slice(json).map_err(|error| {
        let why = match error.to_string() {
            // It may quote a token.
            why if why.contains('"') => format!("misplaced text at line {}", error.line()),
            why => why,
        };
        Fault::unavailable(format!(
            "expected JSON, a list of objects with name, token_sha256, tables, views, write, protect and expires: {why}"
        ))
    })?;
    let mut grants = Grants::new();
    for entry in listed {
        let (hash, grant) = entry.grant()?;
        if grants.insert(hash, grant).is_some() {
            return Err(Fault::unavailable("two entries have the same token"));
        }
    }
    Ok(grants)
}

impl Listed {
    fn grant(self) -> Result<(TokenHash, Grant), Fault> {
        let Self { name, token, token_sha256, expires, write, protect, tables, views } = self;
        let wrong = |why: &str| Fault::unavailable(format!("the entry of {name:?} {why}"));
        let hash = match (token, token_sha256) {
            (Some(token), None) => checked_hash(&token)?,
            (None, Some(hash)) => hex::FromHex::from_hex(hash.trim())
                .map_err(|_| wrong("must have 64 hexadecimal digits as token_sha256"))?,
            _ => return Err(wrong("must have either token_sha256 or token")),
        };
        let tables = match tables {
            None if views.is_empty() => return Err(wrong("must have tables or views")),
            None => Some(Allowed::Only(BTreeMap::new())),
            Some(tables) => allowed_tables(&tables),
        };
        let tables = tables.ok_or_else(|| {
            wrong(r#"has tables that must be "*", or as {"a": "*", "b": ["column"]}"#)
        })?;
        if matches!(&tables, Allowed::Only(listed) if views.iter().any(|it| listed.contains_key(it)))
        {
            return Err(wrong("has one name among both its tables and its views"));
        }
        let unread = || wrong("must expire at a time such as 2027-06-30T17:00:00Z, or on a date");
        let expires = expires.map(|text| time(&text).ok_or_else(unread)).transpose()?;
        Ok((hash, Grant { role: Arc::new(Role { name, write, protect, tables, views }), expires }))
    }
}

/// A date stands for its start, in UTC.
fn time(text: &str) -> Option<SystemTime> {
    let date = || Some(text.parse::<NaiveDate>().ok()?.and_time(NaiveTime::MIN).and_utc().into());
    DateTime::parse_from_rfc3339(text).ok().map(SystemTime::from).or_else(date)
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
        let (good, file) = (entry(r#", "tables": "*""#), |rest| format!("[{}]", entry(rest)));
        assert!(parse(format!("\u{feff}[{good}]\r\n").as_bytes()).is_ok());
        for (file, reason) in [
            (format!("[{good}, {good}]"), "the same token"),
            (file(""), "must have tables or views"),
            (file(r#", "tables": "*", "writes": true"#), "unknown field `writes`"),
            (file(r#", "tables": "t""#), "must be"),
            (file(r#", "tables": {"t": "c"}"#), "must be"),
            (file(r#", "tables": {"v": "*"}, "views": ["v"]"#), "among both"),
            (file(r#", "tables": "*", "token_sha256": "00""#), "either"),
            (file(r#", "tables": "*", "expires": "soon""#), "must expire"),
            (file(r#", "tables": "*""#).replace("\"token\"", "\"token_sha256\""), "64 hexadecimal"),
            (file(r#", "tables": "*""#).replace("abcdef", ""), "at least 16"),
            (format!("[\"{TOKEN}\"]"), "expected JSON"),
        ] {
            let message = parse(file.as_bytes()).err().unwrap().message;
            assert!(message.contains(reason) && !message.contains(TOKEN), "{message}");
        }
    }
}
