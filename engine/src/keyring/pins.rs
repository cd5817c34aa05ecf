//! What this client has seen of one location's database.

use serde::{Deserialize, Serialize};
use veilql_protocol::Id;

use super::{State, hexadecimal};
use crate::{Error, Result};

pub(crate) struct Pins {
    pub state: State,
    /// The first is the location as the user gave it. The others may be the host's choice.
    names: Vec<String>,
}

/// The newest manifest seen.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Pin {
    pub number: u64,
    #[serde(with = "hexadecimal")]
    pub digest: [u8; 32],
    /// When the last restore in its history was made, in Unix milliseconds. Only a later one can
    /// have given that history up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restored: Option<i64>,
}

impl Pin {
    /// As people pass it around.
    pub fn text(self, database: Id) -> String {
        format!("{database}:{}:{}", self.number, hex::encode(self.digest))
    }

    /// The text does not say when it was [`restored`](Self::restored).
    pub fn parse(text: &str, database: Id) -> Result<Self> {
        let parts = || {
            let (owner, rest) = text.trim().split_once(':')?;
            let (number, digest) = rest.split_once(':')?;
            let digest = hex::decode(digest).ok()?.try_into().ok()?;
            Some((parse_id(owner)?, Self { number: number.parse().ok()?, digest, restored: None }))
        };
        match parts() {
            Some((owner, pin)) if owner == database => Ok(pin),
            Some((owner, _)) => Err(Error::integrity(format!(
                "that is a pin of database {owner}, and the store holds {database}"
            ))),
            None => Err(Error::invalid("that is not a pin: give all that `veilql pin` prints")),
        }
    }
}

pub(crate) fn parse_id(text: &str) -> Option<Id> {
    Some(Id(hex::decode(text.trim()).ok()?.try_into().ok()?))
}

impl Pins {
    pub fn at(state: State, names: Vec<String>) -> Self {
        Self { state, names }
    }

    pub fn location(&self) -> &str {
        &self.names[0]
    }

    /// As a command takes it. A bucket's name has its server after it.
    pub fn address(&self) -> &str {
        self.location().split_once(" at http").map_or(self.location(), |(bucket, _)| bucket)
    }

    /// Whether a database was ever seen at this location.
    pub fn knows_location(&self) -> Result<bool> {
        Ok(self.state.read()?.locations.contains_key(self.location()))
    }

    /// Where this client has seen the database.
    pub fn locations_of(&self, database: Id) -> Result<Vec<String>> {
        let (locations, database) = (self.state.read()?.locations, database.to_string());
        Ok(locations.into_iter().filter(|(_, held)| *held == database).map(|it| it.0).collect())
    }

    pub fn check_location(&self, database: Id) -> Result<()> {
        let locations = self.state.read()?.locations;
        let mut known = self.names.iter().filter_map(|name| locations.get_key_value(name));
        match known.find(|(_, expected)| **expected != database.to_string()) {
            Some((name, expected)) => Err(Error::integrity(format!(
                "{name} held database {expected} and now holds {database}; if you replaced it yourself, run `veilql accept` with that address and the new id"
            ))),
            None => Ok(()),
        }
    }

    pub fn note_location(&self, database: Id) -> Result<()> {
        let (locations, database) = (self.state.read()?.locations, database.to_string());
        if self.names.iter().all(|name| locations.get(name) == Some(&database)) {
            return Ok(());
        }
        let entries = self.names.iter().map(|name| (name.clone(), database.clone()));
        self.state.update(|contents| contents.locations.extend(entries))
    }

    pub fn get(&self, database: Id) -> Result<Option<Pin>> {
        Ok(self.state.read()?.pins.remove(&database.to_string()))
    }

    /// Moves the pin to a descendant of `from`. Returns `false` if another process has moved it
    /// elsewhere, which may be onto another history.
    pub fn advance(&self, database: Id, from: Option<Pin>, to: Pin) -> Result<bool> {
        self.state.update(|contents| {
            let current = contents.pins.entry(database.to_string()).or_insert(to);
            if Some(*current) == from {
                *current = to;
            }
            *current == to
        })
    }

    /// Moves the pin, whatever history that leaves behind.
    pub fn reset(&self, database: Id, to: Pin) -> Result<()> {
        self.state.update(|contents| _ = contents.pins.insert(database.to_string(), to))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pin_moves_only_from_where_it_was_read() {
        let folder = tempfile::tempdir().unwrap();
        let pins = Pins::at(State::at(folder.path().join("state")), Default::default());
        let (database, pin) =
            (Id([0; 16]), |number, byte| Pin { number, digest: [byte; 32], restored: None });
        assert!(pins.advance(database, None, pin(0, 0)).unwrap());
        assert!(pins.advance(database, Some(pin(0, 0)), pin(1, 1)).unwrap());
        for (from, fork) in
            [(Some(pin(0, 0)), pin(1, 9)), (Some(pin(0, 0)), pin(2, 9)), (None, pin(2, 9))]
        {
            assert!(!pins.advance(database, from, fork).unwrap());
        }
        assert!(pins.get(database).unwrap() == Some(pin(1, 1)));
    }
}
