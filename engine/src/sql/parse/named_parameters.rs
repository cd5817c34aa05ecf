//! Gives a statement's `?` and `$name` the numbers that the parser takes.

use super::{MIXED_PARAMETERS, Word, words};
use crate::{Error, Result};

/// The statement with `$1`, `$2` and so on for its parameters, and their names. Each is padded to its old
/// length, so that an error's place holds for both texts.
pub(crate) fn number_parameters(statement: &str) -> Result<(String, Vec<String>)> {
    let (mut numbered, mut names, mut copied, mut anonymous) = (String::new(), Vec::new(), 0, 0);
    let mut has_numbers = false;
    for (range, _) in words(statement).into_iter().filter(|(_, word)| *word == Word::Parameter) {
        let written = &statement[range.clone()];
        anonymous += usize::from(written == "?");
        has_numbers |= written[1..].parse::<u64>().is_ok();
        let name = if written == "?" { anonymous.to_string() } else { written[1..].to_owned() };
        let position = names.iter().position(|known| *known == name).unwrap_or_else(|| {
            names.push(name);
            names.len() - 1
        });
        let width = written.chars().count() - 1;
        numbered += &format!("{}${:<width$}", &statement[copied..range.start], position + 1);
        copied = range.end;
    }
    if anonymous > 0 && has_numbers {
        return Err(Error::invalid(MIXED_PARAMETERS));
    }
    Ok((numbered + &statement[copied..], names))
}
