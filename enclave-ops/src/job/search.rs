//! What a job asks of a scan's keyword indexes.

use std::collections::{BTreeMap, HashSet};

use datafusion::common::ScalarValue;
use serde::{Deserialize, Serialize};
use veilql_cryptoboxes::keywords::Keyword;
use veilql_protocol::canonical::{Position, locate};
use veilql_protocol::manifest::Encoding;

/// What a row must have to pass the filter above a scan. That filter still tests each row.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Search {
    Keyword {
        column: u32,
        keyword: Keyword,
    },
    /// Of an agreement. Until it is bound, it rules no row out.
    Parameter {
        column: u32,
        sought: Sought,
        position: usize,
    },
    All(Vec<Self>),
    Any(Vec<Self>),
}

/// How a row is to match a value.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Sought {
    Words,
    Equal(Encoding),
}

impl Search {
    /// `None` if the index cannot find the rows that match `value`.
    pub fn of(column: u32, sought: Sought, value: &ScalarValue) -> Option<Self> {
        let keywords = match sought {
            _ if value.is_null() => Vec::new(),
            Sought::Words => Keyword::of_words(value.try_as_str()??),
            Sought::Equal(encoding) => match position(value, encoding)? {
                Position::At(value) => Keyword::of_equal(&value, encoding).ok()?,
                Position::After(_) | Position::BeforeAll => Vec::new(),
            },
        };
        let each =
            Vec::from_iter(keywords.into_iter().map(|keyword| Self::Keyword { column, keyword }));
        // With no keywords, it finds nothing.
        Some(if each.is_empty() { Self::Any(each) } else { Self::All(each) })
    }

    pub(crate) fn bind(&mut self, values: &[ScalarValue]) {
        match self {
            Self::Keyword { .. } => {}
            &mut Self::Parameter { column, sought, position } => {
                if let Some(bound) =
                    values.get(position).and_then(|it| Self::of(column, sought, it))
                {
                    *self = bound;
                }
            }
            Self::All(parts) | Self::Any(parts) => parts.iter_mut().for_each(|it| it.bind(values)),
        }
    }

    /// By column.
    pub fn keywords(&self) -> BTreeMap<u32, HashSet<&Keyword>> {
        let (mut keywords, mut pending) = (BTreeMap::<_, HashSet<_>>::new(), vec![self]);
        while let Some(search) = pending.pop() {
            match search {
                Self::Keyword { column, keyword } => {
                    keywords.entry(*column).or_default().insert(keyword);
                }
                Self::Parameter { .. } => {}
                Self::All(parts) | Self::Any(parts) => pending.extend(parts),
            }
        }
        keywords
    }
}

/// Where a constant falls among a stored column's values, whose type may be another. `None` for NULL,
/// and for the floats on which DataFusion's operators disagree.
pub fn position(constant: &ScalarValue, encoding: Encoding) -> Option<Position> {
    let usable = match *constant {
        ScalarValue::Float32(Some(float)) => float != 0.0 && !float.is_nan(),
        ScalarValue::Float64(Some(float)) => float.abs() >= f64::from(f32::MIN_POSITIVE),
        ScalarValue::Float16(_) => false,
        _ => !constant.is_null(),
    };
    locate(&constant.to_array().ok().filter(|_| usable)?, encoding)
}
