//! DET: the token is the synthetic IV of AES-256-SIV (RFC 5297). Tokens are never decrypted, so the
//! rest of SIV is not computed.

use aes::Aes256;
use aes::cipher::KeyInit;
use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use veilql_protocol::Fault;
use veilql_protocol::manifest::Encoding;

use crate::s2v::S2v;
use crate::{Cryptobox, Reveals, TokenKey, token_array};
use veilql_protocol::canonical::Canonical;

pub struct Det {
    s2v: S2v<Aes256>,
    encoding: Encoding,
}

impl Det {
    pub fn new(key: &TokenKey, encoding: Encoding) -> Self {
        let key = key.0.derive("det", &[]);
        Self { s2v: S2v::new(Aes256::new((&key.0).into())), encoding }
    }
}

impl Cryptobox for Det {
    fn reveals(&self) -> Reveals {
        Reveals::Equality
    }

    fn token_type(&self) -> Option<DataType> {
        Some(DataType::BinaryView)
    }

    fn tokens(&self, values: &ArrayRef) -> Result<ArrayRef, Fault> {
        let canonical = Canonical::new(values, self.encoding)?;
        let tokens = self.s2v.of_each((0..values.len()).map(|row| canonical.value(row)));
        token_array(values, tokens, |_| 16)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use aes_siv::siv::Aes256Siv;
    use arrow::array::{AsArray, BinaryArray};
    use rand::prelude::*;

    use super::*;

    #[test]
    fn matches_the_aes_siv_crate_at_every_length() {
        let mut random = StdRng::seed_from_u64(1);
        let mut values: Vec<Vec<u8>> =
            (0..700).map(|n| (0..n % 100).map(|_| random.random()).collect()).collect();
        values.shuffle(&mut random);
        let key = TokenKey::generate();
        let array: ArrayRef = Arc::new(BinaryArray::from_iter_values(&values));
        let tokens = Det::new(&key, Encoding::Binary).tokens(&array).unwrap();

        let siv_key = [key.0.derive("det", &[]).0, random.random()].concat();
        let mut oracle = Aes256Siv::new_from_slice(&siv_key).unwrap();
        for (value, token) in values.iter().zip(tokens.as_binary_view()) {
            let expected = oracle.encrypt::<_, &[u8]>([], value).unwrap();
            assert_eq!(token.unwrap(), &expected[..16], "length {}", value.len());
        }
    }
}
