//! Bounds a statement's size and depth, before anything recurses over it. The parser limits
//! brackets, but not chains such as `a + b + c`, of joins, or of UNIONs.

use std::collections::HashMap;
use std::ops::ControlFlow::{self, Break, Continue};

use datafusion::sql::sqlparser::ast::{
    Expr, Query, Select, SetExpr, Statement, TableFactor, Visitor,
};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use veilql_dialect::syntax::identifier;
use veilql_dialect::syntax::walk;
use veilql_protocol::manifest::{Manifest, View};

use super::query_of;
use crate::options::StatementLimits;
use crate::{Error, Result};

const TEXT_BYTES: usize = 8 << 20;
const TOKENS: usize = 2_000_000;
/// Also for the parser's own count, in which a subquery takes two levels.
pub(super) const BRACKETS: usize = 200;
/// The levels in an expression, and also the number of tables and SELECTs.
const DEPTH: usize = 1000;
const TYPE_LEVELS: usize = 32;

fn exceeds(limit: usize, what: &str) -> Error {
    Error::invalid(format!("the statement exceeds the limit of {limit} {what}"))
}

pub(super) fn check_text(text: &str) -> Result<()> {
    if text.len() > TEXT_BYTES { Err(exceeds(TEXT_BYTES >> 20, "MiB")) } else { Ok(()) }
}

pub(super) fn check_tokens(tokens: &[TokenWithSpan]) -> Result<()> {
    let words = tokens.iter().map(|it| &it.token).filter(|it| !matches!(it, Token::Whitespace(_)));
    if words.clone().count() > TOKENS {
        return Err(exceeds(TOKENS, "words and symbols"));
    }
    // The parser does not count the levels of a type: `ARRAY<ARRAY<`, `INT[][]`, `INTERVAL INTERVAL`.
    let (mut brackets, mut angles, mut run, mut previous) = (0_usize, 0_usize, 0, &Token::EOF);
    for word in words {
        let follows = |keyword| matches!(previous, Token::Word(word) if word.keyword == keyword);
        match word {
            Token::LParen => brackets += 1,
            Token::RParen => brackets = brackets.saturating_sub(1),
            Token::Lt if follows(Keyword::ARRAY) || follows(Keyword::STRUCT) => angles += 1,
            Token::Gt => angles = angles.saturating_sub(1),
            Token::ShiftRight => angles = angles.saturating_sub(2),
            _ => {}
        }
        run = match word {
            Token::RBracket if !matches!(previous, Token::RBracket) => run + 1,
            Token::LBracket | Token::Number(..) => run,
            Token::Word(word) if word.keyword == Keyword::INTERVAL => run + 1,
            _ => 0,
        };
        if brackets > BRACKETS {
            return Err(exceeds(BRACKETS, "nested brackets"));
        }
        if angles + run > TYPE_LEVELS {
            return Err(exceeds(TYPE_LEVELS, "levels in a type"));
        }
        previous = word;
    }
    Ok(())
}

/// A view or a CTE counts in full each time that it is used, since the planner copies it.
pub(crate) fn check(
    statement: &Statement,
    manifest: &Manifest,
    limits: Option<StatementLimits>,
) -> Result<()> {
    let limit = limits.map_or(DEPTH, |limits| limits.depth.min(DEPTH));
    walk(statement, &mut Measure::new(limit, manifest)).break_value().map_or(Ok(()), Err)
}

struct Measure<'a> {
    limit: usize,
    manifest: &'a Manifest,
    expression: usize,
    relations: usize,
    /// For each query being visited, `relations` and the length of `ctes` at its start.
    queries: Vec<(usize, usize)>,
    /// The names of queries that are CTEs, by address.
    names: HashMap<*const Query, String>,
    /// Those in scope, each with its number of relations.
    ctes: Vec<(String, usize)>,
    /// Those being visited.
    views: Vec<&'a str>,
}

type Verdict = ControlFlow<Error>;

impl<'a> Measure<'a> {
    fn new(limit: usize, manifest: &'a Manifest) -> Self {
        Self {
            limit,
            manifest,
            expression: 0,
            relations: 0,
            queries: Vec::new(),
            names: HashMap::new(),
            ctes: Vec::new(),
            views: Vec::new(),
        }
    }

    fn add(&mut self, relations: usize) -> Verdict {
        self.relations += relations;
        self.within(self.relations, "tables and SELECTs")
    }

    fn within(&self, count: usize, what: &str) -> Verdict {
        if count > self.limit { Break(exceeds(self.limit, what)) } else { Continue(()) }
    }

    fn enter(&mut self, view: &'a View) -> Verdict {
        if self.views.contains(&view.name.as_str()) {
            return Break(Error::invalid(format!("view {} would refer to itself", view.name)));
        }
        let statement = query_of(&view.query).map_or_else(Break, Continue)?;
        let outer = std::mem::take(&mut self.ctes);
        self.views.push(&view.name);
        walk(&statement, self)?;
        self.views.pop();
        self.ctes = outer;
        Continue(())
    }
}

impl Visitor for Measure<'_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &Query) -> Verdict {
        self.queries.push((self.relations, self.ctes.len()));
        let ctes = query.with.iter().flat_map(|with| &with.cte_tables);
        self.names.extend(ctes.map(|it| (&raw const *it.query, identifier(it.alias.name.clone()))));
        // Each of these wraps all before it, and need not be a SELECT.
        let operands = std::iter::successors(Some(&*query.body), |&body| match body {
            SetExpr::SetOperation { left, .. } => Some(left),
            _ => None,
        });
        self.within(operands.count(), "tables and SELECTs")?;
        self.add(query.pipe_operators.len())
    }

    fn post_visit_query(&mut self, query: &Query) -> Verdict {
        let (relations, ctes) = self.queries.pop().unwrap_or_default();
        self.ctes.truncate(ctes);
        if let Some(name) = self.names.remove(&(&raw const *query)) {
            let own = std::mem::replace(&mut self.relations, relations + 1) - relations;
            self.ctes.push((name, own));
        }
        Continue(())
    }

    fn pre_visit_select(&mut self, _: &Select) -> Verdict {
        self.add(1)
    }

    fn pre_visit_table_factor(&mut self, table: &TableFactor) -> Verdict {
        self.add(1)?;
        let TableFactor::Table { name, .. } = table else { return Continue(()) };
        let last = name.0.last().and_then(|part| part.as_ident()).cloned().map(identifier);
        let (last, is_bare) = (last.unwrap_or_default(), name.0.len() == 1);
        match self.ctes.iter().rfind(|(cte, _)| is_bare && *cte == last) {
            Some(&(_, relations)) => self.add(relations),
            None => self.manifest.view(&last).map_or(Continue(()), |view| self.enter(view)),
        }
    }

    fn pre_visit_expr(&mut self, _: &Expr) -> Verdict {
        self.expression += 1;
        self.within(self.expression, "levels in an expression")
    }

    fn post_visit_expr(&mut self, _: &Expr) -> Verdict {
        self.expression -= 1;
        Continue(())
    }
}
