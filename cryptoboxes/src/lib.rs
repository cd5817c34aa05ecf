//! VeilQL's keys and encryption schemes. Callers never see a key's bytes or choose a nonce.
//!
//! Every column is stored sealed, by [`ExtentKey`]. A [`Cryptobox`] says what else is stored for
//! the host to compute on. [`Ore`] and [`keywords`] have keys for each split, which a [`ColumnKey`]
//! gives. `docs/security.md` has each scheme's leakage. None of this code has been audited.

#![forbid(unsafe_code)]

mod aead;
#[cfg(feature = "attestation")]
pub mod attestation;
mod det;
mod extents;
mod grant;
pub mod handover;
mod identity;
pub mod joint;
mod keys;
pub mod keywords;
mod ope;
mod ore;
pub mod parts;
mod plain;
pub mod routing;
mod s2v;
mod sealed;
mod signature;
mod slot;
mod spool;
pub mod stream;

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryViewArray, LargeBinaryArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::DataType;
use veilql_protocol::manifest::{Column, Protection};
use veilql_protocol::{Fault, Id};

pub use det::Det;
pub use extents::{ExtentKey, KeyAddress, LABEL_BYTES};
pub use grant::GrantedKeys;
pub use identity::{Identity, Signed};
pub use keys::{ColumnKey, Keys, LogKey, ManifestKey, MasterKey, TokenKey, random_id};
pub use ope::Ope;
pub use ore::Ore;
pub use signature::{SIGNATURE_BYTES, is_signed_by};
pub use slot::{SlotKey, Stretching, Tagging, seal_for_recovery};
pub use spool::SpoolKey;

#[cfg(all(
    target_env = "sgx",
    not(all(target_feature = "aes", target_feature = "pclmulqdq", target_feature = "avx2"))
))]
compile_error!("an enclave cannot detect CPU features: build with +aes,+pclmulqdq,+avx2");

/// A column protection: what it turns values into for the host, and what that shows.
pub trait Cryptobox: Send + Sync {
    fn reveals(&self) -> Reveals;

    /// The type of [`Self::tokens`]; `None` if the host gets nothing.
    fn token_type(&self) -> Option<DataType>;

    /// One token for each value. That of NULL is NULL, unless the scheme hides it.
    fn tokens(&self, values: &ArrayRef) -> Result<ArrayRef, Fault>;
}

/// What tokens show of their values, which is also what the host can compute. Each level includes
/// those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reveals {
    Nothing,
    Equality,
    Order,
    Everything,
}

/// The box for what a column's splits have in common. `token_key` is asked only if that has a key.
pub fn cryptobox(
    column: &Column,
    token_key: impl FnOnce(Id) -> Result<TokenKey, Fault>,
) -> Result<Box<dyn Cryptobox>, Fault> {
    Ok(match &column.protection {
        Protection::Sealed | Protection::Keywords(_) | Protection::Ore(_) => {
            Box::new(sealed::Sealed)
        }
        Protection::Det(tokens) => Box::new(Det::new(&token_key(tokens.key)?, tokens.encoding)),
        Protection::Ope(tokens) => Box::new(Ope::new(&token_key(tokens.key)?, tokens.encoding)),
        Protection::Plain => Box::new(plain::Plain(column.data_type().clone())),
    })
}

/// Cuts `bytes` into one token for each of `values`.
fn token_array(
    values: &ArrayRef,
    bytes: Vec<u8>,
    length: impl Fn(usize) -> usize,
) -> Result<ArrayRef, Fault> {
    binary_array(bytes, (0..values.len()).map(length), values.logical_nulls())
}

fn binary_array(
    bytes: Vec<u8>,
    lengths: impl Iterator<Item = usize>,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef, Fault> {
    let tokens =
        LargeBinaryArray::try_new(OffsetBuffer::from_lengths(lengths), bytes.into(), nulls);
    Ok(Arc::new(BinaryViewArray::from(&tokens.map_err(Fault::internal)?)))
}

#[cfg(test)]
mod properties;
