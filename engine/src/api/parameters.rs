//! The values of a statement's parameters.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use datafusion::common::ScalarValue;

use crate::{Error, Result};

/// Values for a statement's `?`, `$1` or `$name`. They are never read as SQL, and are encrypted as
/// constants are.
///
/// ```
/// use veilql::Parameters;
///
/// let by_position = Parameters::new().with(17).with("J45").with(None::<f64>);
/// let by_name = Parameters::new().named("member", 17);
/// ```
///
/// A [`RecordBatch`] converts to these too, with a column for each parameter, in order. A write then runs
/// for each of its rows, in one commit.
#[derive(Clone, Default)]
pub struct Parameters {
    /// One that goes by position has its number for a name.
    values: Vec<(String, Result<ArrayRef>)>,
    positions: usize,
}

impl Parameters {
    /// No values.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives the next of `$1`, `$2` and so on, or the next `?`, a value: a number, a text, a truth value,
    /// an `Option` of one, or any other [`ScalarValue`].
    pub fn with(self, value: impl Into<ScalarValue>) -> Self {
        self.with_next(array_of(value.into()))
    }

    /// Gives `$name` a value.
    pub fn named(mut self, name: impl Into<String>, value: impl Into<ScalarValue>) -> Self {
        self.values.push((name.into(), array_of(value.into())));
        self
    }

    /// Gives `$name` a value for each run of a write. Every parameter must have as many.
    pub fn named_column(mut self, name: impl Into<String>, values: ArrayRef) -> Self {
        self.values.push((name.into(), Ok(values)));
        self
    }

    fn with_next(mut self, values: Result<ArrayRef>) -> Self {
        self.positions += 1;
        self.values.push((self.positions.to_string(), values));
        self
    }

    /// A column for each of `names`, if there is any. A value with no parameter is a mistake, unless it
    /// has a name.
    pub(super) fn batch_for(&self, names: &[String]) -> Result<Option<RecordBatch>> {
        if let Some(spare) = (1..=self.positions).find(|it| !names.contains(&it.to_string())) {
            return Err(Error::invalid(format!(
                "the statement has no parameter for value {spare}"
            )));
        }
        let column = |name: &String| {
            let missing = || Error::invalid(format!("${name} has no value"));
            let (_, values) = self.values.iter().rfind(|it| it.0 == *name).ok_or_else(missing)?;
            Ok((name.clone(), values.clone()?))
        };
        let columns = names.iter().map(column).collect::<Result<Vec<_>>>()?;
        let batch = (!columns.is_empty()).then(|| RecordBatch::try_from_iter(columns));
        batch.transpose().map_err(Error::rejected)
    }
}

impl From<RecordBatch> for Parameters {
    fn from(batch: RecordBatch) -> Self {
        batch
            .columns()
            .iter()
            .fold(Self::new(), |all, values| all.with_next(Ok(Arc::clone(values))))
    }
}

/// It leaves out the values, which may be secret.
impl std::fmt::Debug for Parameters {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_set().entries(self.values.iter().map(|(name, _)| name)).finish()
    }
}

fn array_of(value: ScalarValue) -> Result<ArrayRef> {
    value.to_array().map_err(Error::rejected)
}
