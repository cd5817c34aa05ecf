//! Data, file names and the host's messages are shown on a terminal, and must not drive it.

use std::borrow::Cow;
use std::fmt::Write as _;
use std::io::{self, Write};

use console::{Term, style};
use veilql::Output;

/// A line on standard error. `eprintln!` would panic on a closed pipe.
macro_rules! say {
    ($($format:tt)*) => { $crate::terminal::say_line(&format!($($format)*)) };
}
pub(crate) use say;

pub fn say_line(line: &str) {
    let line = harmless(line, &['\n']);
    let (label, rest) = line.split_once(':').unwrap_or_default();
    let label = match label {
        "error" => style(label).red().bold(),
        "warning" => style(label).yellow().bold(),
        "help" => style(label).cyan(),
        "receipt" | "time" => style(label).dim(),
        _ => return drop(writeln!(io::stderr(), "{line}")),
    };
    drop(writeln!(io::stderr(), "{}:{rest}", label.for_stderr()));
}

/// A question whose answer is yes or no. `None` if there is no terminal to ask at.
pub fn ask(question: &str) -> Option<bool> {
    let terminal = Some(Term::stderr()).filter(Term::is_term)?;
    // Read key by key, so that Ctrl-C ends it too.
    let asked = terminal.write_str(&format!("{question} [y/N] "));
    let answer = asked.and_then(|()| terminal.read_line_initial_text("")).unwrap_or_default();
    Some(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

/// With an escape in the place of each character that moves the cursor or reorders text, but for
/// those that are `kept`.
pub fn harmless<'a>(text: &'a str, kept: &[char]) -> Cow<'a, str> {
    let drives = |it: char| {
        let reorders = matches!(it, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        (it.is_control() || reorders) && !kept.contains(&it)
    };
    if !text.contains(drives) {
        return text.into();
    }
    let mut shown = String::new();
    for character in text.chars() {
        let _ = match drives(character) {
            true => write!(shown, "{}", character.escape_default()),
            false => shown.write_char(character),
        };
    }
    shown.into()
}

/// As in `1 row` and `2 rows`.
pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    let count = count.try_into().unwrap_or(u64::MAX);
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Says what a statement assumed, and what it wrote.
pub fn report<B>(output: &Output<B>) {
    for notice in &output.notices {
        say!("{}", with_flags(notice));
    }
    if let Some(rows) = output.rows_written {
        say!("{} written; snapshot {}", counted(rows, "row"), output.receipt.snapshot);
    }
}

/// The library names a setting as "option `date_format`". Here that is `--date-format`.
pub fn with_flags(message: &str) -> String {
    let mut parts = message.split("option `");
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |before, part| match part.split_once('`') {
        Some(("placement", after)) => format!("{before}--enclave{after}"),
        Some((name, after)) => format!("{before}--{}{after}", name.replace('_', "-")),
        None => format!("{before}option `{part}"),
    })
}
