//! How a root, or a part, names a part.

use serde::{Deserialize, Serialize};

use crate::{Digest, Id};

/// All that is needed to fetch a part, check it and open it.
#[derive(Clone, Serialize, Deserialize)]
pub struct PartRef {
    pub id: Id,
    pub digest: Digest,
    /// Its own, so that a part outlasts the master key.
    #[serde(with = "serde_bytes")]
    pub key: [u8; 32],
}

impl std::fmt::Debug for PartRef {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "PartRef({})", self.id)
    }
}
