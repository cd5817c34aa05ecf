//! PLAIN: the token is the value itself.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use veilql_protocol::Fault;

use crate::{Cryptobox, Reveals};

/// PLAIN: each value is its own token. The sealed copy is still what results are made from.
pub(crate) struct Plain(pub DataType);

impl Cryptobox for Plain {
    fn reveals(&self) -> Reveals {
        Reveals::Everything
    }

    fn token_type(&self) -> Option<DataType> {
        Some(self.0.clone())
    }

    fn tokens(&self, values: &ArrayRef) -> Result<ArrayRef, Fault> {
        Ok(values.clone())
    }
}
