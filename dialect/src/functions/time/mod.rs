//! Functions of dates, times and intervals. Unlike DataFusion's, they do not pass through 64 bits
//! of nanoseconds, which end in 2262 (apache/datafusion#6653). They see every timestamp in UTC,
//! the session's zone.

mod build;
mod differences;
mod directives;
mod fields;
mod now;
mod parse;
mod series;
mod to_char;
mod truncate;
mod value;

pub(super) use now::now;
pub(crate) use series::table_functions;

use super::define::Function;

pub(super) fn all() -> Vec<Function> {
    let mut all = vec![fields::date_part(), to_char::to_char()];
    all.extend(truncate::all().into_iter().chain(build::all()).chain(series::lists()));
    all.extend(differences::all().into_iter().chain(directives::all()));
    all
}
