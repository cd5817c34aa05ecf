//! Attacks on one column's tokens, after Naveed, Kamara and Wright (CCS 2015). DET and OPE tokens show
//! exactly which rows are equal and how they sort, so the attacks are run on the counts of the values.

use serde::Serialize;

/// From this share on, a column counts as given away.
const GIVEN_AWAY: f64 = 0.5;

/// One value's rows. Chance put each in one half or the other.
#[derive(Clone, Copy, Default)]
pub(crate) struct Count {
    pub target: u64,
    pub sample: u64,
}

impl Count {
    fn all(self) -> u64 {
        self.target + self.sample
    }
}

/// Of the rows that have a value, the share whose value each attack gets exactly right.
#[derive(Clone, Debug, Serialize)]
#[doc(hidden)]
pub struct Recovery {
    pub rows: u64,
    pub distinct_values: usize,
    /// Whether there were too many values to count them all, so that only the first rows were used.
    pub is_partial: bool,
    /// With no tokens at all, by taking the commonest value for every row.
    pub guessing: f64,
    /// Knowing how often each value occurs.
    pub frequency: f64,
    /// For OPE: knowing one value and the usual step, or the values of a like population.
    pub sorting: Option<f64>,
    /// For OPE: matching ranks with those of a like population.
    pub cumulative: Option<f64>,
}

impl Recovery {
    /// `counts` are in the order of the values, and `numbers` are those values, if they are whole
    /// multiples of something.
    pub(crate) fn of(counts: &[Count], numbers: Option<&[i128]>, shows_order: bool) -> Self {
        let rows = counts.iter().map(|count| count.all()).sum();
        let dense = numbers.map_or(0.0, |numbers| share(sorted_range(counts, numbers), rows));
        let targets = counts.iter().map(|count| count.target).sum();
        Self {
            rows,
            distinct_values: counts.len(),
            is_partial: false,
            guessing: share(counts.iter().map(|count| count.all()).max().unwrap_or(0), rows),
            frequency: share(frequency(counts), rows),
            sorting: shows_order.then(|| dense.max(share(sorted_sample(counts), targets))),
            cumulative: shows_order.then(|| share(cumulative(counts), targets)),
        }
    }

    /// That of the best attack.
    pub(crate) fn recovered(&self) -> f64 {
        self.best().1
    }

    pub(crate) fn gives_away(&self) -> bool {
        self.recovered() >= GIVEN_AWAY && self.beats_guessing()
    }

    pub(crate) fn beats_guessing(&self) -> bool {
        self.recovered() > self.guessing
    }

    pub(crate) fn best(&self) -> (&'static str, f64) {
        self.attacks()
            .reduce(|best, next| if next.1 > best.1 { next } else { best })
            .unwrap_or_default()
    }

    pub(crate) fn attacks(&self) -> impl Iterator<Item = (&'static str, f64)> {
        let all = [
            ("frequency analysis", Some(self.frequency)),
            ("the sorting attack", self.sorting),
            ("the cumulative attack", self.cumulative),
        ];
        all.into_iter().filter_map(|(name, share)| Some((name, share?)))
    }
}

/// Never rounded to nothing or to all.
pub(crate) fn percent(share: f64) -> String {
    match share * 100.0 {
        low if low > 0.0 && low < 1.0 => "under 1%".to_owned(),
        other => format!("{}%", (other + 1e-9).floor()),
    }
}

fn share(part: u64, whole: u64) -> f64 {
    part as f64 / whole.max(1) as f64
}

/// Tokens and values are paired by their counts. Among those with one count the pairing is a guess,
/// which on average is right for one of them.
fn frequency(counts: &[Count]) -> u64 {
    let mut all: Vec<_> = counts.iter().map(|count| count.all()).collect();
    all.sort_unstable();
    all.dedup();
    all.iter().sum()
}

/// The values at which an attacker may line the tokens up: either end, or the median, which outliers
/// do not move.
fn anchors(counts: &[Count]) -> impl Iterator<Item = usize> {
    let mut below = counts.iter().map(|count| count.all()).sum::<u64>().div_ceil(2);
    let median = counts.iter().position(|count| {
        below = below.saturating_sub(count.all());
        below == 0
    });
    median.into_iter().flat_map(|median| [0, median, counts.len() - 1])
}

/// The tokens, in order, are taken to be the usual step apart.
fn sorted_range(counts: &[Count], numbers: &[i128]) -> u64 {
    let mut gaps: Vec<_> = numbers.windows(2).map(|pair| pair[1].abs_diff(pair[0])).collect();
    gaps.sort_unstable();
    let step = gaps.get(gaps.len() / 2).copied().unwrap_or(1);
    let from = |anchor: usize| {
        let is_right = |&value: &usize| {
            step.checked_mul(value.abs_diff(anchor) as u128)
                == Some(numbers[value].abs_diff(numbers[anchor]))
        };
        (0..counts.len()).filter(is_right).map(|value| counts[value].all()).sum()
    };
    anchors(counts).map(from).max().unwrap_or(0)
}

/// The target's tokens, in order, are paired with the sample's values.
fn sorted_sample(counts: &[Count]) -> u64 {
    let having = |half: fn(&Count) -> u64| -> Vec<_> {
        (0..counts.len()).filter(|&value| half(&counts[value]) > 0).collect()
    };
    let (tokens, known) = (having(|count| count.target), having(|count| count.sample));
    let right =
        |(token, guess): (&usize, &usize)| if token == guess { counts[*token].target } else { 0 };
    let from = |anchor: usize| {
        let [(low_tokens, high_tokens), (low_known, high_known)] =
            [&tokens, &known].map(|all| all.split_at(all.partition_point(|&value| value < anchor)));
        let downwards = low_tokens.iter().rev().zip(low_known.iter().rev());
        downwards.chain(high_tokens.iter().zip(high_known)).map(right).sum()
    };
    anchors(counts).map(from).max().unwrap_or(0)
}

/// Each token gets the sample's value at the rank of its own middle row.
fn cumulative(counts: &[Count]) -> u64 {
    let total = |half: fn(&Count) -> u64| counts.iter().map(half).sum::<u64>();
    let (targets, samples) = (total(|count| count.target), total(|count| count.sample));
    let (mut below, mut right) = (Count::default(), 0);
    for count in counts {
        let rank = share(2 * below.target + count.target, 2 * targets);
        let own = share(below.sample, samples)..share(below.sample + count.sample, samples);
        right += if own.contains(&rank) { count.target } else { 0 };
        below = Count { target: below.target + count.target, sample: below.sample + count.sample };
    }
    right
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counts(halves: &[(u64, u64)]) -> Vec<Count> {
        halves.iter().map(|&(target, sample)| Count { target, sample }).collect()
    }

    #[test]
    fn each_attack_gets_the_rows_that_it_would_by_hand() {
        // 6 is told apart; one of the three values with 2 rows is guessed.
        assert_eq!(frequency(&counts(&[(3, 3), (1, 1), (2, 0), (0, 2)])), 8);

        let rows = counts(&[(1, 0), (8, 0), (4, 0), (2, 0), (1, 0)]);
        assert_eq!(sorted_range(&rows, &[100, 200, 300, 400, 500]), 16);
        // Outliers at both ends; a gap in the middle; no even steps.
        assert_eq!(sorted_range(&counts(&[(1, 0); 7]), &[-99, 1, 2, 3, 4, 5, 9999]), 5);
        assert_eq!(sorted_range(&rows, &[1, 2, 7, 8, 9]), 9);
        assert_eq!(sorted_range(&rows, &[1, 10, 100, 1000, 10_000]), 8);

        // The sample lacks the second value, which shifts every guess on one side of it.
        let lacking = counts(&[(5, 5), (1, 0), (3, 3), (4, 4)]);
        assert_eq!((sorted_sample(&lacking), cumulative(&lacking)), (7, 12));
        assert_eq!(cumulative(&counts(&[(9, 1), (1, 9)])), 1);
    }
}
