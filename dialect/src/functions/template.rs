//! Splits one of PostgreSQL's patterns for dates, such as `YYYY-MM-DD`, into its parts.

/// Each comes before any that it starts with.
const KEYWORDS: [&str; 54] = [
    "A.D.", "A.M.", "AD", "AM", "B.C.", "BC", "CC", "DAY", "DDD", "DD", "DY", "D", "FF1", "FF2",
    "FF3", "FF4", "FF5", "FF6", "FX", "HH24", "HH12", "HH", "IDDD", "ID", "IW", "IYYY", "IYY",
    "IY", "I", "J", "MI", "MM", "MONTH", "MON", "MS", "OF", "P.M.", "PM", "Q", "RM", "SSSSS",
    "SSSS", "SS", "TZH", "TZM", "TZ", "US", "WW", "W", "Y,YYY", "YYYY", "YYY", "YY", "Y",
];

/// The keywords that may also be written with only their first letter a capital.
pub(super) const NAMES: [&str; 4] = ["DAY", "DY", "MONTH", "MON"];

pub(super) const MONTHS: [&str; 12] = [
    "JANUARY",
    "FEBRUARY",
    "MARCH",
    "APRIL",
    "MAY",
    "JUNE",
    "JULY",
    "AUGUST",
    "SEPTEMBER",
    "OCTOBER",
    "NOVEMBER",
    "DECEMBER",
];

pub(super) const DAYS: [&str; 7] =
    ["SUNDAY", "MONDAY", "TUESDAY", "WEDNESDAY", "THURSDAY", "FRIDAY", "SATURDAY"];

pub(super) enum Part {
    Keyword(Keyword),
    Character(char),
    /// From inside double quotes.
    Quoted(char),
}

pub(super) struct Keyword {
    /// In capitals.
    pub name: &'static str,
    pub case: Case,
    /// False after `FM`.
    pub is_padded: bool,
    /// The case of a `TH` after it.
    pub ordinal: Option<Case>,
}

#[derive(Clone, Copy)]
pub(super) enum Case {
    Upper,
    Lower,
    Title,
}

impl Case {
    pub fn of(self, capitals: &str) -> String {
        let (kept, lowered) = capitals.split_at(match self {
            Self::Upper => capitals.len(),
            Self::Lower => 0,
            Self::Title => capitals.len().min(1),
        });
        kept.to_owned() + &lowered.to_ascii_lowercase()
    }
}

/// Whether the pattern has `%` directives, which DataFusion's functions take.
pub(super) fn is_strftime(pattern: &str) -> bool {
    let has_directive = |text: &str| {
        let mut after = text.split('%').skip(1);
        after.any(|it| {
            it.starts_with(|next: char| next.is_alphanumeric() || "+-_.:#".contains(next))
        })
    };
    let is_all_quoted = pattern.starts_with('"') && pattern.ends_with('"');
    pattern.split('"').step_by(2).any(has_directive) || is_all_quoted && has_directive(pattern)
}

pub(super) fn parts(pattern: &str) -> Vec<Part> {
    let (mut parts, mut rest) = (Vec::new(), pattern);
    while !rest.is_empty() {
        let prefix = ["FM", "TM"].into_iter().find(|it| take(&mut rest, it).is_some());
        if let Some((name, case)) = KEYWORDS.iter().find_map(|it| Some((*it, take(&mut rest, it)?)))
        {
            let ordinal = take(&mut rest, "TH");
            if ordinal.is_none() {
                // PostgreSQL accepts this suffix and does nothing with it.
                rest = rest.strip_prefix("SP").unwrap_or(rest);
            }
            let is_padded = prefix.is_none() || prefix == Some("TM") && !NAMES.contains(&name);
            parts.push(Part::Keyword(Keyword { name, case, is_padded, ordinal }));
        } else {
            rest = literal(rest, &mut parts);
        }
    }
    parts
}

/// Moves a character, or all that is in a pair of quotes, to `parts`. Returns the rest.
pub(super) fn literal<'a>(pattern: &'a str, parts: &mut Vec<Part>) -> &'a str {
    let mut rest = pattern.chars();
    match rest.next() {
        Some('"') => {
            while let Some(next) = rest.next().filter(|it| *it != '"') {
                parts.push(Part::Quoted(if next == '\\' {
                    rest.next().unwrap_or(next)
                } else {
                    next
                }));
            }
        }
        Some('\\') if rest.as_str().starts_with('"') => {
            parts.extend(rest.next().map(Part::Character))
        }
        other => parts.extend(other.map(Part::Character)),
    }
    rest.as_str()
}

fn take(rest: &mut &str, keyword: &str) -> Option<Case> {
    let (start, after) = rest.split_at_checked(keyword.len())?;
    let title = NAMES.contains(&keyword).then_some(Case::Title);
    let mut cases = [Case::Upper, Case::Lower].into_iter().chain(title);
    let case =
        cases.find(|case| start.eq_ignore_ascii_case(keyword) && case.of(keyword) == start)?;
    *rest = after;
    Some(case)
}
