//! What a value is indexed under.

use arrow::array::ArrayRef;
use serde::{Deserialize, Serialize};
use veilql_protocol::Fault;
use veilql_protocol::manifest::Encoding;
use veilql_protocol::words::words;

use veilql_protocol::canonical::Canonical;

const WORD: u8 = 0;
const WHOLE: u8 = 1;
/// A text of no more words, such as a name or an address, is also indexed whole.
const MOST_WORDS_OF_AN_ATOM: usize = 4;

/// A word, or a whole value, after a byte that says which.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Keyword(#[serde(with = "serde_bytes")] Vec<u8>);

impl Keyword {
    /// Those of every row that has all the words of `text`.
    pub fn of_words(text: &str) -> Vec<Self> {
        words(text).map(|word| Self([&[WORD], word.as_bytes()].concat())).collect()
    }

    /// Those of every row that equals `constant`, which is an array of one value.
    pub fn of_equal(constant: &ArrayRef, encoding: Encoding) -> Result<Vec<Self>, Fault> {
        let mut all = Vec::new();
        Self::for_each(constant, encoding, |_, keyword| {
            all.push(Self(keyword.to_vec()));
            Ok(())
        })?;
        Ok(all.pop_if(|last| last.0[0] == WHOLE).map_or(all, |whole| vec![whole]))
    }

    /// Visits each row's keywords, with repeats. NULL has none.
    pub(super) fn for_each(
        values: &ArrayRef,
        encoding: Encoding,
        mut visit: impl FnMut(usize, &[u8]) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let (canonical, nulls) = (Canonical::new(values, encoding)?, values.logical_nulls());
        let mut keyword = Vec::new();
        for row in (0..values.len()).filter(|&row| nulls.iter().all(|it| it.is_valid(row))) {
            let mut found = |kind, bytes: &[u8]| {
                keyword.clear();
                keyword.push(kind);
                keyword.extend_from_slice(bytes);
                visit(row, &keyword)
            };
            let (value, mut count) = (canonical.value(row), 0);
            if encoding == Encoding::Text {
                for word in words(str::from_utf8(value).map_err(Fault::internal)?) {
                    found(WORD, word.as_bytes())?;
                    count += 1;
                }
            }
            if count <= MOST_WORDS_OF_AN_ATOM {
                found(WHOLE, value)?;
            }
        }
        Ok(())
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.0
    }
}
