//! Flight's session options, which are a session's settings. arrow-flight has no types for them.

use std::collections::BTreeMap;

use arrow::array::AsArray;
use arrow::compute::cast;
use arrow::datatypes::DataType;
use prost::{Message, Oneof};
use tonic::{Code, Status};

use crate::call::{Call, internal, status};
use crate::metadata::{CATALOG, SCHEMA};

/// Drivers set these to what the user has chosen, and each has one possible value.
const FIXED: [(&str, &str); 2] = [("catalog", CATALOG), ("schema", SCHEMA)];

/// Both a `SetSessionOptionsRequest` and a `GetSessionOptionsResult`.
#[derive(Message)]
pub(crate) struct SessionOptions {
    #[prost(btree_map = "string, message", tag = "1")]
    options: BTreeMap<String, OptionValue>,
}

#[derive(Clone, PartialEq, Message)]
struct OptionValue {
    #[prost(oneof = "Value", tags = "1, 2, 3")]
    value: Option<Value>,
}

#[derive(Clone, PartialEq, Oneof)]
enum Value {
    #[prost(string, tag = "1")]
    Text(String),
    #[prost(bool, tag = "2")]
    Truth(bool),
    #[prost(sfixed64, tag = "3")]
    Number(i64),
}

/// A `SetSessionOptionsResult`.
#[derive(Message)]
pub(crate) struct Refused {
    #[prost(btree_map = "string, message", tag = "1")]
    errors: BTreeMap<String, Refusal>,
}

#[derive(Clone, PartialEq, Message)]
struct Refusal {
    #[prost(int32, tag = "1")]
    why: i32,
}

const INVALID_NAME: Refusal = Refusal { why: 1 };
const INVALID_VALUE: Refusal = Refusal { why: 2 };

impl Call<'_> {
    pub async fn session_options(&self) -> Result<SessionOptions, Status> {
        let text = |text: &str| OptionValue { value: Some(Value::Text(text.to_owned())) };
        let mut options = BTreeMap::from(FIXED.map(|(name, value)| (name.to_owned(), text(value))));
        let settings = self.session.beside().sql("SHOW SETTINGS", None).await.map_err(status)?;
        for batch in settings.batches.iter() {
            let batch = batch.map_err(status)?;
            let column = |at| cast(batch.column(at), &DataType::Utf8).map_err(internal);
            let (names, values) = (column(0)?, column(1)?);
            let pairs = names
                .as_string::<i32>()
                .iter()
                .flatten()
                .zip(values.as_string::<i32>().iter().flatten());
            options.extend(pairs.map(|(name, value)| (name.to_owned(), text(value))));
        }
        Ok(SessionOptions { options })
    }

    pub async fn set_session_options(&self, asked: SessionOptions) -> Result<Refused, Status> {
        let (known, mut errors) = (self.session_options().await?.options, BTreeMap::new());
        for (name, given) in asked.options {
            let refusal = match known.get(&name) {
                None => Some(INVALID_NAME),
                Some(fixed) if FIXED.iter().any(|it| it.0 == name) => {
                    (*fixed != given).then_some(INVALID_VALUE)
                }
                Some(_) => self.set(&name, given).await?,
            };
            errors.extend(refusal.map(|refusal| (name, refusal)));
        }
        Ok(Refused { errors })
    }

    /// `name` is a setting's, and so is safe in SQL.
    async fn set(&self, name: &str, given: OptionValue) -> Result<Option<Refusal>, Status> {
        let text = match given.value {
            None => return Ok(Some(INVALID_VALUE)),
            Some(Value::Text(text)) => text.replace('\'', "''"),
            Some(Value::Truth(truth)) => truth.to_string(),
            Some(Value::Number(number)) => number.to_string(),
        };
        match self.run(self.session.beside().sql(&format!("SET {name} = '{text}'"), None)).await {
            Err(error) if error.code() == Code::InvalidArgument => Ok(Some(INVALID_VALUE)),
            outcome => outcome.map(|_| None),
        }
    }
}
