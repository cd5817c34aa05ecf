//! Where in its files each of a load's good rows was.

use std::sync::{Arc, Mutex};

use veilql_protocol::lock;

/// Where a row is in its file.
#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    pub file: &'a str,
    /// `line` or `row`.
    pub unit: &'static str,
    pub number: u64,
}

#[derive(Clone, Default)]
pub struct Lines(Arc<Mutex<Vec<Run>>>);

/// Rows that follow each other in one file.
struct Run {
    file: Arc<str>,
    unit: &'static str,
    number: u64,
    rows: u64,
}

impl Lines {
    /// Such as `in.csv: line 7`. Rows count from 0, in the order in which they were given.
    pub fn describe(&self, mut row: u64) -> Option<String> {
        for Run { file, unit, number, rows } in lock(&self.0).iter() {
            if row < *rows {
                let colon = if file.is_empty() { "" } else { ": " };
                return Some(format!("{file}{colon}{unit} {}", number + row));
            }
            row -= rows;
        }
        None
    }

    pub(super) fn extend<'a>(&self, places: impl Iterator<Item = Place<'a>>) {
        let mut runs = lock(&self.0);
        for Place { file, unit, number } in places {
            match runs.last_mut().filter(|last| *last.file == *file) {
                Some(last) if last.number + last.rows == number => last.rows += 1,
                last => {
                    let file = last.map_or_else(|| file.into(), |last| last.file.clone());
                    runs.push(Run { file, unit, number, rows: 1 });
                }
            }
        }
    }
}
