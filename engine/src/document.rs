//! The files that parties send each other: JSON, with the kind and the format first.

use std::io::Write;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::{Error, Result};

const FORMAT: u64 = 2;

pub(crate) trait Document: Serialize + DeserializeOwned {
    const KIND: &str;
    /// Whether only its writer may read its file.
    #[cfg_attr(not(unix), allow(dead_code, reason = "only Unix has modes"))]
    const IS_PRIVATE: bool = false;

    fn text(&self) -> String {
        #[derive(Serialize)]
        struct Tagged<'a, T> {
            veilql: &'a str,
            format: u64,
            #[serde(flatten)]
            body: &'a T,
        }
        let tagged = Tagged { veilql: Self::KIND, format: FORMAT, body: self };
        serde_json::to_string_pretty(&tagged).expect("its keys are texts") + "\n"
    }

    fn parse(text: &str) -> Result<Self> {
        let damaged = |why| Error::invalid(format!("the {} is damaged: {why}", Self::KIND));
        let mut fields: Map<_, _> = serde_json::from_str(text).map_err(|error| {
            Error::invalid(format!("it is no {}, or is damaged: {error}", Self::KIND))
        })?;
        match (fields.remove("veilql"), fields.remove("format").and_then(|it| it.as_u64())) {
            (Some(kind), Some(FORMAT)) if kind == Self::KIND => {
                serde_json::from_value(fields.into()).map_err(damaged)
            }
            (Some(kind), Some(format)) if kind == Self::KIND => Err(Error::invalid(format!(
                "it is in format {format}, and this release reads format {FORMAT}"
            ))),
            (Some(Value::String(kind)), _) if kind != Self::KIND => {
                Err(Error::invalid(format!("it is no {}: its kind is {kind}", Self::KIND)))
            }
            _ => Err(Error::invalid(format!("it is no {}", Self::KIND))),
        }
    }

    fn read(path: &Path) -> Result<Self> {
        Self::parse(&text_of(path)?).map_err(|error| error.within(path.display()))
    }

    /// Only an empty file, or one of the same kind, is replaced.
    fn write(&self, path: &Path) -> Result<()> {
        let before = if path.is_file() { text_of(path)? } else { String::new() };
        if !before.is_empty() && Self::parse(&before).is_err() {
            let (path, kind) = (path.display(), Self::KIND);
            return Err(Error::invalid(format!("{path} is there already, and is no {kind}")));
        }
        let mut options = std::fs::File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(
            &mut options,
            if Self::IS_PRIVATE { 0o600 } else { 0o666 },
        );
        let file = options.write(true).create(true).truncate(true).open(path);
        let written = file.and_then(|mut file| file.write_all(self.text().as_bytes()));
        written.map_err(|error| Error::file(path, error))
    }
}

fn text_of(path: &Path) -> Result<String> {
    let bytes = std::fs::read(path).map_err(|error| Error::file(path, error))?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// Gives a public type that wraps a [`Document`] its file, and its text.
macro_rules! document {
    ($name:ident) => {
        impl $name {
            /// From its file.
            pub fn read(path: impl AsRef<std::path::Path>) -> crate::Result<Self> {
                crate::document::Document::read(path.as_ref()).map(Self)
            }

            /// To a file, which if it exists must be of the same kind.
            pub fn write(&self, path: impl AsRef<std::path::Path>) -> crate::Result<()> {
                crate::document::Document::write(&self.0, path.as_ref())
            }
        }

        /// As its file has it.
        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(&crate::document::Document::text(&self.0))
            }
        }

        impl std::str::FromStr for $name {
            type Err = crate::Error;

            fn from_str(text: &str) -> crate::Result<Self> {
                crate::document::Document::parse(text).map(Self)
            }
        }
    };
}
pub(crate) use document;
