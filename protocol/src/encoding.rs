//! How structures and Arrow data become bytes: CBOR (RFC 8949) and the Arrow IPC stream format.

use arrow::array::{Array, AsArray, RecordBatch, RecordBatchOptions};
use arrow::buffer::Buffer;
use arrow::datatypes::{DataType, Schema, SchemaRef};
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use crate::Fault;

pub fn to_cbor(value: &impl Serialize) -> Result<Vec<u8>, Fault> {
    let mut bytes = Vec::new();
    ciborium::into_writer(value, &mut bytes).map_err(Fault::internal)?;
    Ok(bytes)
}

/// The error does not quote `bytes`, which may be secret.
pub fn from_cbor<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Fault> {
    ciborium::from_reader(bytes).map_err(|_| Fault::integrity("a message is malformed"))
}

pub fn to_ipc(schema: &Schema, batches: &[RecordBatch]) -> Result<Vec<u8>, Fault> {
    let write = || {
        let mut writer = StreamWriter::try_new(Vec::new(), schema)?;
        for batch in batches {
            writer.write(&without_unused_strings(batch)?)?;
        }
        writer.into_inner()
    };
    write().map_err(Fault::internal)
}

/// Decodes and validates Arrow data, which may come from the host.
pub fn from_ipc(bytes: Bytes) -> Result<(SchemaRef, Vec<RecordBatch>), Fault> {
    // Arrow panics on some malformed streams, such as a buffer that lies past the end.
    let read = AssertUnwindSafe(|| {
        let (mut buffer, mut decoder) = (Buffer::from(bytes), StreamDecoder::new());
        let mut batches = Vec::new();
        while !buffer.is_empty() {
            batches.extend(decoder.decode(&mut buffer).ok()?);
        }
        decoder.finish().ok()?;
        Some((decoder.schema()?, batches))
    });
    catch_unwind(read).ok().flatten().ok_or_else(|| Fault::integrity("a batch is malformed"))
}

/// A string view keeps the whole buffer that it was cut from. IPC would send it all, and DataFusion
/// would count it all as the batch's memory.
pub fn without_unused_strings(batch: &RecordBatch) -> arrow::error::Result<RecordBatch> {
    let columns = batch.columns().iter().map(|column| match column.data_type() {
        DataType::Utf8View => Arc::new(column.as_string_view().gc()) as Arc<dyn Array>,
        DataType::BinaryView => Arc::new(column.as_binary_view().gc()),
        _ => column.clone(),
    });
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    RecordBatch::try_new_with_options(batch.schema(), columns.collect(), &options)
}

/// Serialises an Arrow field as IPC, whose format, unlike Arrow's Rust types, is stable.
pub mod field {
    use arrow::datatypes::{FieldRef, Schema};
    use serde::{Deserializer, Serializer, de, ser};

    pub fn serialize<S: Serializer>(field: &FieldRef, serializer: S) -> Result<S::Ok, S::Error> {
        let bytes =
            super::to_ipc(&Schema::new([field.clone()]), &[]).map_err(ser::Error::custom)?;
        serializer.serialize_bytes(&bytes)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<FieldRef, D::Error> {
        let bytes: Vec<u8> = serde_bytes::deserialize(deserializer)?;
        let (schema, _) = super::from_ipc(bytes.into()).map_err(de::Error::custom)?;
        schema.fields().first().cloned().ok_or_else(|| de::Error::custom("no field"))
    }
}

/// Bytes, which in JSON are hexadecimal text.
pub mod hexadecimal {
    use serde::{Deserialize, Deserializer, Serializer, de};

    pub fn serialize<S: Serializer>(
        bytes: impl AsRef<[u8]>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        match serializer.is_human_readable() {
            true => serializer.serialize_str(&hex::encode(bytes)),
            false => serializer.serialize_bytes(bytes.as_ref()),
        }
    }

    pub fn deserialize<'de, D: Deserializer<'de>, T: TryFrom<Vec<u8>>>(
        deserializer: D,
    ) -> Result<T, D::Error> {
        let bytes = match deserializer.is_human_readable() {
            true => hex::decode(String::deserialize(deserializer)?).map_err(de::Error::custom)?,
            false => serde_bytes::deserialize(deserializer)?,
        };
        bytes.try_into().map_err(|_| de::Error::custom("a value has the wrong length"))
    }
}

/// A text as a list of its lines, so that people can read it in JSON.
pub mod lines {
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(text: &str, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(Vec::from_iter(text.split('\n')))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
        Ok(Vec::<String>::deserialize(deserializer)?.join("\n"))
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, StringViewArray};

    use super::*;

    fn strings() -> RecordBatch {
        let values = StringViewArray::from(vec!["a row that is kept", "a row that is left out"]);
        RecordBatch::try_from_iter([("s", Arc::new(values) as ArrayRef)]).unwrap()
    }

    #[test]
    fn rows_that_were_sliced_away_are_not_sent() {
        let batch = strings().slice(0, 1);
        let bytes = to_ipc(&batch.schema(), std::slice::from_ref(&batch)).unwrap();
        assert!(!bytes.windows(8).any(|window| window == b"left out"));
        assert_eq!(from_ipc(bytes.into()).unwrap().1, [batch]);
    }

    #[test]
    fn a_batch_cut_short_is_refused() {
        let bytes = Bytes::from(to_ipc(&strings().schema(), &[strings()]).unwrap());
        assert!(from_ipc(bytes.slice(..bytes.len() - 20)).is_err());
    }
}
