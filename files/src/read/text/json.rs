//! The rows of a file with one JSON object on each line, or with an array of them. Numbers stay as they
//! were written, so that no digit is lost on the way.

use std::collections::HashMap;
use std::io::{BufRead, Read};

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::charset::{Charset, Stream};
use super::record::{Cell, Form, MAX_RECORD_BYTES, Record, Records};
use crate::columns::check_width;
use crate::read::column_name;
use crate::{Error, Result};

pub(super) struct JsonRecords {
    input: Stream,
    charset: Charset,
    shape: Shape,
    line: u64,
    bytes: Vec<u8>,
    headers: Vec<String>,
    /// By the column name that each key gives.
    positions: HashMap<String, usize>,
}

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Lines,
    /// After its `[`, after an item, and after its `]`.
    ArrayOpened,
    Array,
    ArrayClosed,
}

impl JsonRecords {
    /// `headers` are those of an earlier pass.
    pub fn open((charset, input): (Charset, Stream), headers: Vec<String>) -> Result<Self> {
        let positions = headers.iter().map(|key| column_name(key)).zip(0..).collect();
        let mut records = Self {
            input,
            charset,
            shape: Shape::Lines,
            line: 0,
            bytes: Vec::new(),
            headers,
            positions,
        };
        if records.takes(b'[')? {
            records.shape = Shape::ArrayOpened;
        }
        Ok(records)
    }

    /// The next byte that is no white space.
    fn peek(&mut self) -> Result<Option<u8>> {
        loop {
            match self.input.fill_buf().map_err(Error::rejected)?.first() {
                Some(byte) if byte.is_ascii_whitespace() => self.line += u64::from(*byte == b'\n'),
                next => return Ok(next.copied()),
            }
            self.input.consume(1);
        }
    }

    fn takes(&mut self, byte: u8) -> Result<bool> {
        let is_next = self.peek()? == Some(byte);
        self.input.consume(is_next.into());
        Ok(is_next)
    }

    /// Nobody can tell where the items after a malformed one start, so that fails the file.
    fn read_item(&mut self, record: &mut Record) -> Result<bool> {
        let wrong = |line: u64, why: &str| Error::invalid(format!("line {}: {why}", line + 1));
        if self.shape == Shape::ArrayClosed || self.takes(b']')? {
            self.shape = Shape::ArrayClosed;
            return self.peek()?.map_or(Ok(false), |_| {
                Err(wrong(self.line, "there is more after the JSON array"))
            });
        }
        let is_separated = self.shape == Shape::ArrayOpened || self.takes(b',')?;
        match self.peek()? {
            None => return Err(wrong(self.line, "the JSON array is cut short")),
            Some(b'{') if is_separated => self.shape = Shape::Array,
            Some(_) => {
                return Err(wrong(
                    self.line,
                    "a JSON array must hold objects, with a comma between each two",
                ));
            }
        }
        let mut input = serde_json::Deserializer::from_reader(
            self.input.by_ref().take(MAX_RECORD_BYTES as u64),
        );
        let item = Box::<RawValue>::deserialize(&mut input).map_err(|error| {
            let why = error.to_string();
            let why = why.split(" at line ").next().unwrap_or_default();
            wrong(
                self.line + error.line().saturating_sub(1) as u64,
                &format!("it is not JSON: {why}"),
            )
        })?;
        let row = self.charset.text(item.get().as_bytes(), self.line + 1)?;
        record.start(self.line + 1, row);
        self.line += row.matches('\n').count() as u64;
        self.fill(row, record)?.unwrap_or_else(|fault| record.refuse(fault));
        Ok(true)
    }

    /// The inner error is for this row alone.
    fn fill(&mut self, text: &str, record: &mut Record) -> Result<Result<(), String>> {
        let members = match serde_json::from_str::<Members>(text) {
            Ok(members) => members.0,
            Err(error) => {
                let why = error.to_string().replace("at line 1 column", "at byte");
                return Ok(Err(format!("is not a JSON object on one line: {why}")));
            }
        };
        for (usual, (key, value)) in members.into_iter().enumerate() {
            let (position, json) = (self.position(&key, usual)?, value.get());
            if record.cell(position).is_some() {
                return Ok(Err(format!("has two values for {key:?}")));
            }
            match json.as_bytes()[0] {
                b'n' => {}
                b'"' => match serde_json::from_str::<String>(json) {
                    Ok(text) => record.set(position, Cell { text: &text, form: Form::JsonString }),
                    Err(_) => return Ok(Err(format!("has half a character in {key:?}"))),
                },
                _ => record.set(position, Cell { text: json, form: Form::Typed }),
            }
        }
        Ok(Ok(()))
    }

    fn position(&mut self, key: &str, usual: usize) -> Result<usize> {
        if self.headers.get(usual).is_some_and(|header| header == key) {
            return Ok(usual);
        }
        let position = *self.positions.entry(column_name(key)).or_insert(self.headers.len());
        self.headers.extend((position == self.headers.len()).then(|| key.to_owned()));
        check_width(self.headers.len()).map(|()| position)
    }
}

impl Records for JsonRecords {
    fn headers(&self) -> &[String] {
        &self.headers
    }

    fn read(&mut self, record: &mut Record) -> Result<bool> {
        if self.shape != Shape::Lines {
            return self.read_item(record);
        }
        let mut bytes = std::mem::take(&mut self.bytes);
        while bytes.trim_ascii().is_empty() {
            bytes.clear();
            self.line += 1;
            let mut line = self.input.by_ref().take(MAX_RECORD_BYTES as u64);
            match line.read_until(b'\n', &mut bytes).map_err(Error::rejected)? {
                0 => return Ok(false),
                MAX_RECORD_BYTES => {
                    return Err(Error::invalid(format!("line {} is over 64 MiB", self.line)));
                }
                _ => {}
            }
        }
        let row = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii_end();
        let row = self.charset.text(row, self.line)?;
        record.start(self.line, row);
        self.fill(row, record)?.unwrap_or_else(|fault| record.refuse(fault));
        bytes.clear();
        self.bytes = bytes;
        Ok(true)
    }
}

/// A map would hide a key that is there twice.
#[derive(Default)]
struct Members<'a>(Vec<(String, &'a RawValue)>);

impl<'a> Deserialize<'a> for Members<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'a> Visitor<'a> for Members<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}
