//! Holds windows to the memory limit, of which DataFusion's two operators for them know nothing.

mod partitions;
mod texts;

pub(crate) use partitions::by_partition;
pub(crate) use texts::{counting_texts, without_views};
