//! Functions of lists and maps. Each has the meaning of the engine that has its name, and
//! DataFusion's of the rest are kept.

mod items;
mod measures;
mod reshape;
mod search;

use super::define::Function;

pub(super) fn all() -> Vec<Function> {
    [measures::all(), reshape::all(), search::all()].into_iter().flatten().collect()
}
