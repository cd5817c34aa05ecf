//! A set of a column's values: all that `=`, `IN`, ranges and `IS NULL` can pick out of one column.
//!
//! The same set is held as constants by the planner, as keys by the trusted stage, and as tokens by
//! the host.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

/// Going up through the values, the set starts or ends at each cut.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Values<K = ByteBuf> {
    pub nulls: bool,
    /// Whether it has the values below the first cut.
    pub has_least: bool,
    /// In ascending order.
    cuts: Vec<(K, Side)>,
}

/// The side of its value on which a cut lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Side {
    Below,
    Above,
}

impl Side {
    /// Whether a value is above the cut, given how it compares with the cut's own value.
    pub fn is_passed_by(self, value: Ordering) -> bool {
        value.is_gt() || value.is_eq() && self == Self::Below
    }
}

impl<K: Ord + Clone> Values<K> {
    pub fn none() -> Self {
        Self { nulls: false, has_least: false, cuts: Vec::new() }
    }

    pub fn only_null() -> Self {
        Self { nulls: true, ..Self::none() }
    }

    pub fn among(mut values: Vec<K>) -> Self {
        values.sort_unstable();
        values.dedup();
        let cuts = values.into_iter().flat_map(|it| [(it.clone(), Side::Below), (it, Side::Above)]);
        Self { cuts: cuts.collect(), ..Self::none() }
    }

    /// Those below a cut.
    pub fn up_to(value: K, side: Side) -> Self {
        Self { nulls: false, has_least: true, cuts: vec![(value, side)] }
    }

    /// All other values, and not NULL.
    pub fn others(self) -> Self {
        Self { nulls: false, has_least: !self.has_least, ..self }
    }

    /// The union of `sets`, or with `least` as their number, their intersection.
    pub fn in_at_least(least: usize, sets: Vec<Self>) -> Self {
        let nulls = sets.iter().filter(|set| set.nulls).count() >= least;
        let mut depth = sets.iter().filter(|set| set.has_least).count();
        let mut joined = Self { nulls, has_least: depth >= least, cuts: Vec::new() };
        let changes = sets.into_iter().flat_map(|set| {
            set.cuts.into_iter().zip([!set.has_least, set.has_least].into_iter().cycle())
        });
        let mut changes = Vec::from_iter(changes);
        changes.sort_by(|a, b| a.0.cmp(&b.0));
        for together in changes.chunk_by(|a, b| a.0 == b.0) {
            let (starts, before) = (together.iter().filter(|it| it.1).count(), depth >= least);
            depth = depth + starts - (together.len() - starts);
            if before != (depth >= least) {
                joined.cuts.push(together[0].0.clone());
            }
        }
        joined
    }

    /// The same set under other names. Unless those keep the order, it must not be a range.
    pub fn map<T: Ord, E>(&self, name: impl Fn(&K) -> Result<T, E>) -> Result<Values<T>, E> {
        let cuts = self.cuts.iter().map(|(value, side)| Ok((name(value)?, *side)));
        let mut cuts = cuts.collect::<Result<Vec<_>, _>>()?;
        cuts.sort_unstable();
        Ok(Values { nulls: self.nulls, has_least: self.has_least, cuts })
    }

    /// Whether it takes order, and not only equality, to tell its members.
    pub fn is_range(&self) -> bool {
        !self.cuts.chunks(2).all(|pair| matches!(pair, [below, above] if below.0 == above.0))
    }

    pub fn cuts(&self) -> &[(K, Side)] {
        &self.cuts
    }

    /// Whether it has a value that is above so many of the cuts.
    pub fn has_after(&self, cuts: usize) -> bool {
        self.has_least != (cuts % 2 == 1)
    }
}

impl Values {
    #[inline]
    pub fn contains(&self, value: Option<&[u8]>) -> bool {
        value.map_or(self.nulls, |value| {
            let is_passed = |(cut, side): &(ByteBuf, Side)| side.is_passed_by(compare(value, cut));
            self.has_after(match &self.cuts[..] {
                // A value or a range, as most tests are.
                [first, second] => usize::from(is_passed(first) && !is_passed(second)),
                cuts => cuts.partition_point(is_passed),
            })
        })
    }
}

/// As `a.cmp(b)`, without a call to `memcmp` for each row.
#[inline]
fn compare(a: &[u8], b: &[u8]) -> Ordering {
    let mut alike = 0;
    for (a, b) in a.as_chunks().0.iter().zip(b.as_chunks().0) {
        let (a, b) = (u64::from_be_bytes(*a), u64::from_be_bytes(*b));
        if a != b {
            return a.cmp(&b);
        }
        alike += size_of::<u64>();
    }
    a[alike..].iter().cmp(&b[alike..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_compare_as_their_bytes() {
        let keys = ["", "a", "abcdefg", "abcdefgh", "abcdefghi", "abcdefghj", "abcdefgi", "b"];
        for (a, b) in keys.iter().flat_map(|a| keys.iter().map(move |b| (a, b))) {
            assert_eq!(compare(a.as_bytes(), b.as_bytes()), a.cmp(b));
        }
    }

    #[test]
    fn sets_combine_as_their_members_do() {
        let key = |value: u8| ByteBuf::from([value]);
        let members = |set: &Values| {
            [None, Some(0), Some(1), Some(2), Some(3), Some(4)]
                .map(|value| set.contains(value.map(key).as_ref().map(|it| &it[..])))
        };
        let mut sets =
            vec![Values::none(), Values::only_null(), Values::among(vec![key(3), key(1)])];
        for value in [1, 2, 3] {
            sets.extend([Side::Below, Side::Above].map(|side| Values::up_to(key(value), side)));
        }
        assert_eq!(members(&sets[2]), [false, false, true, false, true, false]);
        assert_eq!(members(&sets[6]), [false, true, true, true, false, false]);
        assert_eq!(members(&sets[5].clone().others()), [false, false, false, true, true, true]);
        sets.extend(sets.clone().into_iter().map(Values::others));
        for (a, b) in sets.iter().flat_map(|a| sets.iter().map(move |b| (a, b))) {
            let [either, both] =
                [1, 2].map(|it| Values::in_at_least(it, vec![a.clone(), b.clone()]));
            let (a, b) = (members(a), members(b));
            assert_eq!(members(&either), std::array::from_fn(|it| a[it] || b[it]));
            assert_eq!(members(&both), std::array::from_fn(|it| a[it] && b[it]));
        }
    }
}
