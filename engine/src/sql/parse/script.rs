//! Splits a script into statements and words, without parsing it.

use std::ops::Range;

use datafusion::sql::sqlparser::tokenizer::{Location, Token, Tokenizer, Whitespace};
use veilql_dialect::syntax::Grammar;

/// Splits a script at its semicolons, minding quotes and comments.
///
/// From a malformed token on, the rest is one statement, which fails when it is run.
pub fn statements(script: &str) -> Vec<&str> {
    let script = script.trim_start_matches('\u{feff}');
    let (mut statements, mut start, mut has_words) = (Vec::new(), 0, false);
    for (range, word) in words(script) {
        if word == Word::Semicolon {
            statements.extend(has_words.then(|| script[start..range.start].trim()));
            (start, has_words) = (range.end, false);
        } else {
            has_words |= word != Word::Comment;
        }
    }
    statements.extend(has_words.then(|| script[start..].trim()));
    statements
}

#[derive(Clone, Copy, Debug, PartialEq)]
#[doc(hidden)]
pub enum Word {
    /// A keyword, or a name without quotes.
    Bare,
    QuotedName,
    Text,
    Number,
    Parameter,
    Comment,
    Semicolon,
    Symbol,
    /// All from a quote or a comment that is not closed, or from a malformed token.
    Unfinished,
}

/// The parts of `script` that are not spaces, by their bytes.
pub fn words(script: &str) -> Vec<(Range<usize>, Word)> {
    let mut tokens = Vec::new();
    // The tokenizer would open such a comment up, into tokens that do not cover the text.
    let closed = script.replace("/*!", "/* ");
    let _ =
        Tokenizer::new(&Grammar::default(), &closed).tokenize_with_location_into_buf(&mut tokens);
    let (mut places, mut words, mut start) = (places(script).peekable(), Vec::new(), 0);
    for token in tokens {
        while places.next_if(|(place, _)| *place < token.span.end).is_some() {}
        let end = places.peek().map_or(script.len(), |(_, offset)| *offset);
        let word = match token.token {
            Token::Whitespace(Whitespace::Space | Whitespace::Newline | Whitespace::Tab) => None,
            Token::Whitespace(_) => Some(Word::Comment),
            Token::Word(word) if word.quote_style.is_some() => Some(Word::QuotedName),
            Token::Word(_) => Some(Word::Bare),
            Token::Number(..) => Some(Word::Number),
            Token::Placeholder(_) => Some(Word::Parameter),
            Token::SemiColon => Some(Word::Semicolon),
            _ if script[start..end].ends_with(['\'', '$']) => Some(Word::Text),
            _ => Some(Word::Symbol),
        };
        words.extend(word.map(|word| (start..end, word)));
        start = end;
    }
    words.extend((start < script.len()).then_some((start..script.len(), Word::Unfinished)));
    words
}

pub(crate) fn offset(script: &str, of: Location) -> Option<usize> {
    places(script).find(|(place, _)| *place == of).map(|(_, offset)| offset)
}

pub(crate) fn location(script: &str, of: usize) -> Option<Location> {
    places(script).find(|(_, offset)| *offset == of).map(|(place, _)| place)
}

/// The text from `start` to the end of its statement.
pub(super) fn statement_at(script: &str, start: Location) -> &str {
    statements(&script[offset(script, start).unwrap_or(0)..]).first().copied().unwrap_or_default()
}

/// Each character's offset. Tokens know only their line and column, both counted from one.
fn places(script: &str) -> impl Iterator<Item = (Location, usize)> {
    script.char_indices().scan((1, 0), |(line, column), (offset, character)| {
        *column += 1;
        let place = Location::new(*line, *column);
        if character == '\n' {
            (*line, *column) = (*line + 1, 0);
        }
        Some((place, offset))
    })
}

#[cfg(test)]
mod tests {
    use super::statements;

    #[test]
    fn only_semicolons_between_statements_split() {
        let script = "\u{feff}SELECT 'é;';;\r\n-- a; comment\nSELECT /* ; */ \"a;b\"; -- the end;";
        assert_eq!(statements(script), ["SELECT 'é;'", "-- a; comment\nSELECT /* ; */ \"a;b\""]);
        assert_eq!(statements("SELECT 1; 'open; SELECT 2"), ["SELECT 1", "'open; SELECT 2"]);
        assert_eq!(
            statements("SELECT 1 /*!é +1 */; SELECT 2"),
            ["SELECT 1 /*!é +1 */", "SELECT 2"]
        );
    }
}
