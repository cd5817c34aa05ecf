//! Decides, split by split, whether a selection is cheaper than a scan, and who makes it.
//!
//! The host sees what is decided. So only sizes that it knows, and the counts of columns that are not
//! SEALED, go into it. Costs are estimates, in nanoseconds.

use veilql_protocol::counts::Counts;
use veilql_protocol::layout::{LOOKUP_PAGE_ROWS, padded, span};
use veilql_protocol::selection::{Comparison, TokenSource};
use veilql_protocol::values::Values;

use super::{Counted, Question};
use crate::cache::CachedColumn;
use crate::job::{Distance, Settings};
use crate::sealed_file::SealedFile;

/// To read, check, decrypt and decompress a sealed byte beside the store.
const SEALED_BYTE: u64 = 2;
/// To bring a byte over a link of 1 Gbit/s.
const LINK_BYTE: u64 = 8;
const DECODED_VALUE: u64 = 4;
/// To decode a value in the stage, make its key, and test that.
const TESTED_VALUE: u64 = 20;
/// Counts may take one part in this many of the bytes that they could save.
const COUNTS_SHARE: u64 = 8;
/// So few are always counted, since one of them may be a rare value.
const FEW_CUTS: usize = 16;
/// With so many runs for each page, hardly a page is without one.
const SCATTERED: u64 = 4;
/// A split that is wanted again for more than one page in this many is worth having in the cache.
const WARM_SHARE: u64 = 16;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Finder {
    /// From the tokens.
    Host,
    /// From the whole sealed column, where that is much smaller than its tokens.
    Stage,
}

/// Of one split, for one scan.
#[derive(Clone, Copy)]
pub(super) struct Costs {
    rows: u64,
    scanned_bytes: u64,
    scanned_columns: u64,
    distance: Distance,
    always: bool,
    /// The counts may still rule it out, but nothing finds its rows faster than a scan.
    is_cached: bool,
    /// A scan would leave it in the cache, and it is not wanted for the first time.
    is_warm: bool,
}

impl Costs {
    /// `None` if the split is to be read whole, whatever its counts.
    pub fn of(file: &SealedFile, columns: &[u32], settings: Settings) -> Option<Self> {
        let split = &file.split;
        let scanned = Vec::from_iter(columns.iter().filter_map(|it| split.columns.get(it)));
        let is_large = split.rows as usize >= settings.small_split_rows;
        (split.tree.is_some() && (is_large || settings.always_selects)).then(|| Self {
            rows: split.rows.into(),
            scanned_bytes: scanned.iter().map(|column| padded(column.layout.pages.length())).sum(),
            scanned_columns: scanned.len() as u64,
            distance: settings.distance,
            always: settings.always_selects,
            is_cached: file.has_cached(columns),
            is_warm: columns.iter().filter_map(|&it| file.cached(it)).all(CachedColumn::is_warm),
        })
    }

    /// Whether it is worth reading `counts`, in leaves of so many bytes, for `values`.
    pub fn may_count(self, counts: Counts, leaf_bytes: u64, values: &Values) -> bool {
        let (cuts, runs) = (values.cuts().len(), u64::from(counts.runs));
        // A long list of values as common as the column's others would be in every page.
        let is_hopeless = cuts > FEW_CUTS
            && !values.is_range()
            && runs.min(cuts as u64 / 2 * runs / u64::from(counts.entries))
                > SCATTERED * self.pages();
        let cost = counts.cost(cuts, leaf_bytes) * SEALED_BYTE;
        self.always || !is_hopeless && cost * COUNTS_SHARE <= self.scan()
    }

    /// Who finds the rows of each arm; `None` if a scan is better.
    pub fn finders(self, arms: &[Counted]) -> Option<Vec<Finder>> {
        // Each run of equal values may lie in a page of its own.
        let runs = |arm: &Counted| u64::from(arm.rows) * u64::from(arm.counts.runs) / self.rows;
        let (pages, rows) = (self.pages(), arms.iter().map(|arm| u64::from(arm.rows)).sum::<u64>());
        let touched = arms.iter().map(runs).sum::<u64>().min(pages);
        let is_large = touched.max(rows / u64::from(LOOKUP_PAGE_ROWS)) * WARM_SHARE > pages;
        if !self.always && (self.is_cached && rows > 0 || self.is_warm && is_large) {
            return None;
        }
        let (mut finders, mut total) = (Vec::new(), 0);
        for arm in arms {
            let by_stage = padded(arm.column.layout.pages.length()) * self.sealed_byte()
                + self.rows * TESTED_VALUE;
            // The host can tell nothing of an ORE column, even NULL, but by a constant.
            let has_constant = matches!(arm.test.question, Question::Constants(_))
                && !arm.test.values.cuts().is_empty();
            let tokens = arm.column.tokens.as_ref();
            let tokens = tokens.filter(|it| has_constant || it.comparison != Comparison::Ore);
            let (finder, cost) = match tokens.map(|tokens| self.by_host(tokens, arm)) {
                Some(cost) if self.always || cost * 2 <= self.scan() || cost <= by_stage => {
                    (Finder::Host, cost)
                }
                _ => (Finder::Stage, by_stage),
            };
            finders.push(finder);
            total += cost + u64::from(arm.rows) * TESTED_VALUE;
        }
        (self.always || total + self.scan() * touched / pages <= self.scan()).then_some(finders)
    }

    fn pages(self) -> u64 {
        self.rows.div_ceil(LOOKUP_PAGE_ROWS.into())
    }

    fn scan(self) -> u64 {
        self.scanned_bytes * self.sealed_byte() + self.rows * self.scanned_columns * DECODED_VALUE
    }

    fn by_host(self, tokens: &TokenSource, arm: &Counted) -> u64 {
        let bytes: usize = tokens.split.columns.values().map(|it| span(&it.part.range)).sum();
        let token = match tokens.comparison {
            Comparison::Ore => 170 * arm.test.values.cuts().len() as u64,
            Comparison::Keys(_) => TESTED_VALUE,
            // An OPE token has a byte for each bit.
            Comparison::Bytes if arm.counts.keying.ordered => {
                10 + 4 * u64::from(arm.counts.key_bytes)
            }
            Comparison::Bytes => 10,
        };
        // Tokens that repeat are tested once.
        let tested = match tokens.comparison {
            Comparison::Bytes => arm.counts.entries.into(),
            _ => self.rows,
        };
        let link = if self.distance == Distance::FarFromStore { LINK_BYTE } else { 0 };
        bytes as u64 / 2 + bytes as u64 * link + tested * token + self.rows * 2
    }

    fn sealed_byte(self) -> u64 {
        SEALED_BYTE + if self.distance == Distance::Beside { 0 } else { LINK_BYTE }
    }
}
