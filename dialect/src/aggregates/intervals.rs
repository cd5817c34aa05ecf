//! The arithmetic that aggregates need of intervals.

use arrow::datatypes::{IntervalMonthDayNano, i256};

const DAY: i128 = 86_400_000_000_000;
const DAYS_IN_A_MONTH: i128 = 30;

/// In nanoseconds, as intervals are compared.
pub(super) fn length(interval: IntervalMonthDayNano) -> i128 {
    let days = i128::from(interval.months) * DAYS_IN_A_MONTH + i128::from(interval.days);
    days * DAY + i128::from(interval.nanoseconds)
}

/// The fields side by side in one integer, with room for each to grow, so that adding such
/// integers adds each field: 64 bits of months, 64 of days, and 128 of nanoseconds.
pub(super) fn term(interval: IntervalMonthDayNano) -> i256 {
    let calendar = (i128::from(interval.months) << 64) + i128::from(interval.days);
    i256::from_parts(0, calendar).wrapping_add(interval.nanoseconds.into())
}

/// A total of [`term`]s divided by `count`. What is left of the months goes to the days, and what
/// is left of those to the time.
pub(super) fn share(total: i256, count: u64) -> Option<IntervalMonthDayNano> {
    let time = total.to_parts().0.cast_signed();
    let calendar = total.wrapping_sub(i256::from_i128(time)).to_parts().1;
    let days = calendar << 64 >> 64;
    let months = (calendar - days) >> 64;

    let count = i128::from(count);
    let more_days = months % count * DAYS_IN_A_MONTH;
    let days_left = days % count + more_days % count;
    let days = days / count + more_days / count + days_left / count;
    // PostgreSQL rounds twice, and a half to the even microsecond.
    let divided = |nanoseconds: i128| {
        let (whole, rest) =
            (nanoseconds.div_euclid(count * 1000), nanoseconds.rem_euclid(count * 1000));
        (whole + i128::from(rest + (whole & 1) > count * 500)) * 1000
    };
    let time =
        if count > 1 { divided(time + divided(days_left % count * DAY) * count) } else { time };
    // The time holds only 292 years.
    let carried = if i64::try_from(time).is_ok() { 0 } else { time / DAY };
    Some(IntervalMonthDayNano::new(
        (months / count).try_into().ok()?,
        (days + carried).try_into().ok()?,
        (time - carried * DAY).try_into().ok()?,
    ))
}
