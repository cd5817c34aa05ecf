//! SEALED: there is no token, so the host gets only encrypted frames.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use veilql_protocol::Fault;

use crate::{Cryptobox, Reveals};

/// SEALED: the host gets the column's frames and nothing else.
pub(crate) struct Sealed;

impl Cryptobox for Sealed {
    fn reveals(&self) -> Reveals {
        Reveals::Nothing
    }

    fn token_type(&self) -> Option<DataType> {
        None
    }

    fn tokens(&self, _: &ArrayRef) -> Result<ArrayRef, Fault> {
        Err(Fault::internal("a SEALED column has no tokens"))
    }
}
