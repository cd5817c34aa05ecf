//! Pattern matching. `syntax` and `analysis` turn SIMILAR TO, ESCAPE, ILIKE and `~` into calls of
//! these functions.

mod escapes;
mod expression;
mod regexp;

use super::define::Function;

pub(super) fn all() -> Vec<Function> {
    escapes::all().into_iter().chain(regexp::all()).collect()
}
