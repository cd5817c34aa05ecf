//! What involves another party: grants, agreements and signed receipts. `docs/joint.md` is the guide.
//!
//! An agreement's way is `source`, `proposal`, `review` and `query`. Each party runs `planning` itself.

mod columns;
mod grant;
mod identity;
mod planning;
mod proposal;
mod query;
mod receipt;
mod review;
mod source;

pub use grant::{Grant, Reader};
pub(crate) use grant::{grant, readers, revoke};
pub use identity::{Identity, PublicKey};
pub use proposal::{Agreement, Proposal};
pub use query::Query;
pub(crate) use receipt::sign;
pub use receipt::{Checked, Signed, SignedReceipt};
pub(crate) use review::review;
pub use review::{Approval, Review};
pub use source::Source;
pub(crate) use source::source;
