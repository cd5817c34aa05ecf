//! Parses constraints and defaults. Their expressions are kept as text, and planned by each write.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{Expr, Ident, Query, VisitorMut};
use datafusion::sql::sqlparser::dialect::{Dialect, Precedence};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{IsOptional, Parser};
use datafusion::sql::sqlparser::tokenizer::Token;
use veilql_dialect::syntax::walk_mut;
use veilql_dialect::syntax::{Grammar, identifier, quoted};
use veilql_protocol::manifest::{Column, ConstraintKind};

use super::with_parser;
use crate::Result;
use crate::error::OrError;
use crate::sql::definition::ConstraintDefinition;

/// A constraint, if one is next: that of `column`, or else one of the table's, which lists its columns.
pub(super) fn constraint(
    parser: &mut Parser,
    column: Option<&str>,
) -> Result<Option<ConstraintDefinition>> {
    let name = parser.parse_keyword(Keyword::CONSTRAINT).then(|| parser.parse_identifier());
    let name = name.transpose().or_error()?.map(identifier);
    let kind = if parser.parse_keywords(&[Keyword::PRIMARY, Keyword::KEY]) {
        ConstraintKind::PrimaryKey
    } else if parser.parse_keyword(Keyword::UNIQUE) {
        ConstraintKind::Unique
    } else if parser.parse_keyword(Keyword::CHECK) {
        let mut condition =
            parser.expect_token(&Token::LParen).and_then(|_| parser.parse_expr()).or_error()?;
        parser.expect_token(&Token::RParen).or_error()?;
        let (kind, mut columns) = (ConstraintKind::Check(condition.to_string()), Vec::new());
        visit_columns(&mut condition, |parts| columns.push(identifier(parts[0].clone())));
        return Ok(Some(ConstraintDefinition { name, columns, kind }));
    } else if name.is_some() {
        return parser.expected("PRIMARY KEY, UNIQUE or CHECK", parser.peek_token()).or_error();
    } else {
        return Ok(None);
    };
    let columns = match column {
        Some(column) => vec![column.to_owned()],
        None => {
            let listed = parser.parse_parenthesized_column_list(IsOptional::Mandatory, false);
            listed.or_error()?.into_iter().map(identifier).collect()
        }
    };
    Ok(Some(ConstraintDefinition { name, columns, kind }))
}

/// What follows DEFAULT. It ends before a NOT NULL.
pub(super) fn default_value(parser: &mut Parser) -> Result<String> {
    Ok(parser
        .parse_subexpr(Grammar::default().prec_value(Precedence::Between))
        .or_error()?
        .to_string())
}

/// Puts the column's default in the place of the word DEFAULT.
pub(crate) fn write_out_default(value: &mut Expr, column: &Column) -> Result<()> {
    if matches!(value, Expr::Identifier(it) if it.quote_style.is_none() && it.value.eq_ignore_ascii_case("DEFAULT"))
    {
        *value = expression(column.default.as_deref().unwrap_or("NULL"))?;
    }
    Ok(())
}

pub(crate) fn with_column_renamed(condition: &str, old: &str, new: &str) -> Result<String> {
    let mut condition = expression(condition)?;
    visit_columns(&mut condition, |parts| {
        if identifier(parts[0].clone()) == old {
            parts[0] =
                if quoted(new) == new { Ident::new(new) } else { Ident::with_quote('"', new) };
        }
    });
    Ok(condition.to_string())
}

pub(super) fn expression(sql: &str) -> Result<Expr> {
    with_parser(sql, |parser, _| parser.parse_expr().or_error())
}

/// Lets `each` change the parts of every name that is outside the expression's subqueries.
pub(super) fn visit_columns(expression: &mut Expr, each: impl FnMut(&mut Vec<Ident>)) {
    let _ = walk_mut(expression, &mut Names { each, depth: 0 });
}

struct Names<F> {
    each: F,
    depth: usize,
}

impl<F: FnMut(&mut Vec<Ident>)> VisitorMut for Names<F> {
    type Break = ();

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.depth += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expression: &mut Expr) -> ControlFlow<()> {
        let mut parts = match expression {
            Expr::Identifier(name) if self.depth == 0 => vec![name.clone()],
            Expr::CompoundIdentifier(parts) if self.depth == 0 => parts.clone(),
            _ => return ControlFlow::Continue(()),
        };
        (self.each)(&mut parts);
        *expression = if parts.len() == 1 {
            Expr::Identifier(parts.remove(0))
        } else {
            Expr::CompoundIdentifier(parts)
        };
        ControlFlow::Continue(())
    }
}
