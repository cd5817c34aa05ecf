//! The names of the store's objects. No other object can be asked for.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Id;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ObjectName {
    Manifest(u64),
    Sealed(Id),
    Tokens(Id),
    /// A part of one or more manifests.
    Part(Id),
    Lease(Lease),
    /// An object on its way into a folder.
    Staged(Id),
    /// A copy of the keyring's entry, sealed to a recovery key.
    Recovery(Id),
}

/// An empty object, by which a writer tells a vacuum that it is at work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    /// The snapshot that the writer started from.
    pub base: u64,
    pub writer: Id,
    /// Objects never change, so each renewal has a name of its own.
    pub renewal: u64,
}

/// A folder of the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Directory {
    Manifests,
    Data,
    Leases,
    Staged,
    Keys,
}

impl Directory {
    pub fn folder(self) -> &'static str {
        match self {
            Self::Manifests => "manifests",
            Self::Data => "data",
            Self::Leases => "leases",
            Self::Staged => "staged",
            Self::Keys => "keys",
        }
    }
}

impl ObjectName {
    pub fn directory(self) -> Directory {
        match self {
            Self::Manifest(_) => Directory::Manifests,
            Self::Sealed(_) | Self::Tokens(_) | Self::Part(_) => Directory::Data,
            Self::Lease(_) => Directory::Leases,
            Self::Staged(_) => Directory::Staged,
            Self::Recovery(_) => Directory::Keys,
        }
    }

    /// What a manifest knows it by, if it is a part or belongs to a split.
    pub fn data_id(self) -> Option<Id> {
        match self {
            Self::Sealed(id) | Self::Tokens(id) | Self::Part(id) => Some(id),
            _ => None,
        }
    }

    /// `None` unless `path` is spelled exactly as one of these names is.
    pub fn parse(path: &str) -> Option<Self> {
        let id = |text: &str| Some(Id(hex::decode(text).ok()?.try_into().ok()?));
        let parts: Vec<_> = path.split_once('/')?.1.split('.').collect();
        let name = match parts[..] {
            [split, "sealed"] => Self::Sealed(id(split)?),
            [split, "tokens"] => Self::Tokens(id(split)?),
            [part, "part"] => Self::Part(id(part)?),
            [copy, "recovery"] => Self::Recovery(id(copy)?),
            [base, writer, renewal] => Self::Lease(Lease {
                base: base.parse().ok()?,
                writer: id(writer)?,
                renewal: renewal.parse().ok()?,
            }),
            [whole] => id(whole).map(Self::Staged).or(whole.parse().ok().map(Self::Manifest))?,
            _ => return None,
        };
        (name.to_string() == path).then_some(name)
    }
}

impl fmt::Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/", self.directory().folder())?;
        match self {
            Self::Manifest(number) => write!(f, "{number:020}"),
            Self::Sealed(split) => write!(f, "{split}.sealed"),
            Self::Tokens(split) => write!(f, "{split}.tokens"),
            Self::Part(part) => write!(f, "{part}.part"),
            Self::Lease(Lease { base, writer, renewal }) => write!(f, "{base}.{writer}.{renewal}"),
            Self::Staged(id) => write!(f, "{id}"),
            Self::Recovery(id) => write!(f, "{id}.recovery"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::ObjectName::{self, *};
    use crate::Id;

    #[test]
    fn only_a_names_own_spelling_is_read_as_it() {
        let id = Id([0xab; 16]);
        let lease = Lease(super::Lease { base: 7, writer: id, renewal: 2 });
        for name in [
            Manifest(0),
            Manifest(u64::MAX),
            Sealed(id),
            Tokens(id),
            Part(id),
            lease,
            Staged(id),
            Recovery(id),
        ] {
            let path = name.to_string();
            assert_eq!(ObjectName::parse(&path), Some(name));
            for other in [path.to_uppercase(), format!("x{path}"), format!("{path}.bak")] {
                assert_eq!(ObjectName::parse(&other), None, "{other}");
            }
        }
        assert_eq!(ObjectName::parse("manifests/999"), None);
    }
}
