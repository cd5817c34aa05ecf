//! Time zones: their names, and their offsets at an instant or a local time.

use arrow::array::timezone::Tz;
use chrono::{Datelike, NaiveDate, NaiveDateTime, Offset, TimeDelta, TimeZone};
use datafusion::common::{Result, exec_datafusion_err, exec_err};

use super::nanoseconds::{self, SECOND};

/// The zone database lists changes of offset up to this year.
const LAST_LISTED_YEAR: i32 = 2099;

/// The zone of a name such as `Europe/Berlin`.
pub(crate) fn named(name: &str) -> Result<Tz> {
    if name.starts_with(['+', '-']) && name.contains(|digit| ('1'..='9').contains(&digit)) {
        return exec_err!(
            "the zone '{name}' is ambiguous, as PostgreSQL reads its sign the other way: give a name such as 'Europe/Berlin'"
        );
    }
    let zone = name.parse().or_else(|_| name.to_ascii_uppercase().parse());
    zone.map_err(|_| {
        exec_datafusion_err!("there is no time zone '{name}': give a name such as 'Europe/Berlin'")
    })
}

/// A local time that was skipped is read with the offset before, and one that came twice with the
/// offset after, as both engines do.
pub(crate) fn instant(zone: Tz, local: i128) -> Option<i128> {
    let listed = in_a_listed_year(nanoseconds::to_datetime(local)?)?;
    let offset = zone.offset_from_local_datetime(&listed).latest();
    let offset =
        offset.unwrap_or_else(|| zone.offset_from_utc_datetime(&(listed - TimeDelta::days(1))));
    Some(local - i128::from(offset.fix().local_minus_utc()) * SECOND)
}

pub(crate) fn offset_at(zone: Tz, instant: i128) -> Option<i128> {
    let listed = in_a_listed_year(nanoseconds::to_datetime(instant)?)?;
    Some(i128::from(zone.offset_from_utc_datetime(&listed).fix().local_minus_utc()) * SECOND)
}

/// A later year follows the rules of the last listed year that has its calendar.
fn in_a_listed_year(moment: NaiveDateTime) -> Option<NaiveDateTime> {
    let calendar = |year| NaiveDate::from_yo_opt(year, 1).map(|it| (it.weekday(), it.leap_year()));
    match moment.year() {
        ..=LAST_LISTED_YEAR => Some(moment),
        year => {
            moment.with_year((0..=LAST_LISTED_YEAR).rfind(|it| calendar(*it) == calendar(year))?)
        }
    }
}
