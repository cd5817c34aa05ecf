//! The options that say how text files are read.

use std::collections::BTreeMap;

use chrono::format::{Item, Numeric, StrftimeItems};
use encoding_rs::Encoding;

use super::Progress;
use super::text::Convention;
use crate::{Error, Result};

const NAMES: &str = "sheet, delimiter, null, encoding, skip, skip_footer, columns, decimal, date_format, century, text and number";

/// What settles the reading of text files. All that is left out is found from the files.
#[derive(Clone, Default)]
pub struct ReadOptions {
    pub progress: Progress,
    pub(super) are_given: bool,
    pub(super) sheet: Option<String>,
    pub(super) delimiter: Option<u8>,
    pub(super) null: Option<String>,
    pub(super) encoding: Option<&'static Encoding>,
    /// The lines above the header.
    pub(super) skip: Option<u64>,
    /// The rows at the end that are no data.
    pub(super) skip_footer: usize,
    /// For files with no header.
    pub(super) columns: Vec<String>,
    pub(super) numbers: Option<Convention>,
    pub(super) dates: Option<Convention>,
    pub(super) date_pattern: Option<String>,
    /// The first of the hundred years that a two-digit year is in.
    pub(super) century: Option<u16>,
    /// The columns that stay text, whatever they look like.
    pub(super) text: Vec<String>,
    /// The columns that hold quantities, though they may look like codes.
    pub(super) number: Vec<String>,
    /// How the table's earlier files were read.
    pub(super) remembered: Option<Box<Self>>,
}

impl ReadOptions {
    pub fn parse(given: &[(String, String)]) -> Result<Self> {
        let mut options = Self { are_given: !given.is_empty(), ..Self::default() };
        given.iter().try_for_each(|(name, value)| options.set(name, value))?;
        Ok(options)
    }

    /// `spelling` settles only what the files and the given options leave open.
    pub fn remember(&mut self, spelling: &BTreeMap<String, String>) -> Result<()> {
        self.remembered = Some(Self::parse(&Vec::from_iter(spelling.clone()))?.into());
        Ok(())
    }

    /// The options that have the pattern for dates, if any has.
    pub(super) fn with_pattern(&self) -> &Self {
        let is_open = self.date_pattern.is_none() && self.dates.is_none();
        self.remembered.as_deref().filter(|_| is_open).unwrap_or(self)
    }

    /// Refuses options that do not go together.
    pub(super) fn check(&self) -> Result<()> {
        let pattern = self.date_pattern.as_deref().unwrap_or_default();
        let has = |part: Numeric| {
            StrftimeItems::new(pattern)
                .any(|item| matches!(item, Item::Numeric(it, _) if it == part))
        };
        let is_short =
            has(Numeric::YearMod100) && !has(Numeric::YearDiv100) || has(Numeric::IsoYearMod100);
        match (is_short, self.century) {
            (true, None) => Err(Error::invalid(format!(
                "the years of {pattern} have no century: give option `century` 1900, option `century` 2000, or the first of any hundred years, as option `century` 1930 is for 1930 to 2029"
            ))),
            (false, Some(_)) => Err(Error::invalid(
                "option `century` needs option `date_format` with %y, such as %d/%m/%y",
            )),
            _ => Ok(()),
        }
    }

    fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let takes = |what: &str| Error::invalid(format!("{name} takes {what}, and not {value:?}"));
        let list = || value.split(',').map(|item| item.trim().to_owned());
        match (name, value.to_lowercase().as_str()) {
            ("delimiter", _) => self.delimiter = Some(crate::write::delimiter(value)?),
            ("sheet", _) => self.sheet = Some(value.to_owned()),
            ("null", _) => self.null = Some(value.to_owned()),
            ("encoding", label) => {
                let encoding = Encoding::for_label_no_replacement(label.as_bytes());
                let known = "a name such as utf-8, utf-16le, windows-1252 or shift_jis";
                self.encoding = Some(encoding.ok_or_else(|| takes(known))?);
            }
            ("skip", lines) => {
                self.skip = Some(lines.parse().map_err(|_| takes("a number of lines"))?)
            }
            ("skip_footer", rows) => {
                self.skip_footer = rows.parse().map_err(|_| takes("a number of lines"))?
            }
            ("columns", _) => self.columns.extend(list()),
            ("text", _) => self.text.extend(list()),
            ("number", _) => self.number.extend(list()),
            ("century", year) => {
                let year = year.parse().ok().filter(|year| (1000..=9900).contains(year));
                self.century = Some(year.ok_or_else(|| takes("its first year, such as 1900"))?);
            }
            ("decimal", "point" | ".") => self.numbers = Some(Convention::American),
            ("decimal", "comma" | ",") => self.numbers = Some(Convention::European),
            ("decimal", _) => return Err(takes("point or comma")),
            ("date_format", "mdy") => self.dates = Some(Convention::American),
            ("date_format", "dmy") => self.dates = Some(Convention::European),
            ("date_format", _) => {
                if !value.contains('%') || StrftimeItems::new(value).any(|it| it == Item::Error) {
                    return Err(takes("dmy, mdy or a pattern such as %d/%m/%y"));
                }
                self.date_pattern = Some(value.to_owned());
            }
            _ => return Err(Error::invalid(format!("{name} is no option: they are {NAMES}"))),
        }
        Ok(())
    }
}
