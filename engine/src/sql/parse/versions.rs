//! Finds the tables that a statement reads as they once were: `FROM t AT (VERSION => 7)`.

use datafusion::sql::sqlparser::ast::{FunctionArg, FunctionArgExpr, ObjectName};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::declaration::table_name;
use crate::Result;

#[derive(PartialEq)]
pub(crate) struct PastTable {
    pub name: String,
    pub is_by_time: bool,
    /// An expression, in SQL.
    pub when: String,
}

impl PastTable {
    /// `arguments` are what [`as_calls`] has made of an AT clause, if they are anything of the kind.
    pub(super) fn of(name: &ObjectName, arguments: &[FunctionArg]) -> Option<Result<Self>> {
        let [FunctionArg::Named { name: kind, arg: FunctionArgExpr::Expr(when), .. }] = arguments
        else {
            return None;
        };
        let is_by_time = kind.value.eq_ignore_ascii_case("TIMESTAMP");
        let is_clause = is_by_time || kind.value.eq_ignore_ascii_case("VERSION");
        is_clause
            .then(|| table_name(name).map(|name| Self { name, is_by_time, when: when.to_string() }))
    }
}

/// The parser lacks the clause, so `t AS x AT (...)` becomes `t (...) AS x`.
pub(super) fn as_calls(tokens: &mut [TokenWithSpan]) {
    use Keyword::{AS, AT, FROM, JOIN, TIMESTAMP, USING, VERSION};
    let is = |token: &Token, keywords: &[Keyword]| matches!(token, Token::Word(it) if keywords.contains(&it.keyword));
    let words = |tokens: &[TokenWithSpan]| {
        let places =
            tokens.iter().enumerate().filter(|(_, it)| !matches!(it.token, Token::Whitespace(_)));
        Vec::from_iter(places.map(|(at, _)| at))
    };
    if !tokens.iter().any(|it| is(&it.token, &[AT])) {
        return;
    }
    // From the last, so that a change moves none of the places that are still to be looked at.
    let places = words(tokens);
    for own in (2..places.len().saturating_sub(3)).rev() {
        let token = |at: usize| &tokens[places[at]].token;
        let opens = is(token(own), &[AT]) && *token(own + 1) == Token::LParen;
        if !(opens && is(token(own + 2), &[VERSION, TIMESTAMP]) && *token(own + 3) == Token::RArrow)
        {
            continue;
        }
        let alias = match token(own - 2) {
            before if is(before, &[AS]) => own - 2,
            before @ Token::Word(_) if !is(before, &[FROM, JOIN, USING]) => own - 1,
            _ => own,
        };
        let (start, mut depth) = (places[own], 0);
        let length = tokens[start..].iter().position(|it| {
            depth += i32::from(it.token == Token::LParen) - i32::from(it.token == Token::RParen);
            depth == 0 && it.token == Token::RParen
        });
        let Some(length) = length else { return };
        tokens[start].token =
            Token::Whitespace(datafusion::sql::sqlparser::tokenizer::Whitespace::Space);
        tokens[places[alias]..=start + length].rotate_right(length + 1);
    }
}
