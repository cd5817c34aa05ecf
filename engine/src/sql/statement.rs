//! Parses a statement, and says which of the supported kinds it is.

use std::collections::HashSet;

use datafusion::sql::sqlparser::ast::{
    self, Expr, Ident, ObjectType, SelectItem, Set, SetExpr, Statement, TableObject, Truncate,
};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use veilql_dialect::syntax::{Grammar, is_write};

use super::alter::Alter;
use super::copy::{self, Export, Import};
use super::declaration::{CreateTable, identifier, table_name, word};
use super::modification::Modification;
use super::show::Show;
use super::views::CreateView;
use super::{limits, parameters};
use crate::error::OrError;
use crate::policy::{self, Policy};
use crate::query::Query;
use crate::{Error, Result};

const SUPPORTED: &str = "SELECT, INSERT, UPDATE, DELETE, MERGE, TRUNCATE, CREATE and DROP of a TABLE \
    or VIEW, ALTER TABLE, ALTER DATABASE, COPY, DESCRIBE, SHOW, EXPLAIN and SET";

pub(super) enum Parsed {
    Query { statement: Box<Statement>, purpose: Purpose },
    Write(Write),
    Import(Import),
    Show(Show),
    Set(Box<Set>),
}

pub(super) enum Purpose {
    Rows,
    Explain { analyze: bool },
    Leakage,
    Export(Export),
}

pub(super) enum Write {
    Insert { table: String, statement: Box<Statement> },
    Modify(Box<Modification>),
    Truncate(Vec<String>),
    CreateTable(CreateTable),
    CreateView(CreateView),
    Alter(Alter),
    Drop(DropRelations),
    Policy(Policy),
}

pub(super) struct DropRelations {
    pub names: Vec<String>,
    pub are_views: bool,
    pub if_exists: bool,
    /// Whether the views that need them go too.
    pub cascade: bool,
}

impl Write {
    /// The audit log's word for it, and the names that the role must be allowed to write.
    pub fn subject(&self) -> (&'static str, Vec<String>) {
        match self {
            Self::Insert { table, .. } => ("append", vec![table.clone()]),
            Self::Modify(modification) => (modification.verb, vec![modification.table.clone()]),
            Self::Truncate(tables) => ("delete", tables.clone()),
            Self::CreateTable(create) => ("create", vec![create.table.name.clone()]),
            Self::CreateView(create) => ("create", vec![create.view.name.clone()]),
            Self::Alter(alter) => ("alter", alter.names()),
            Self::Drop(drop) => ("drop", drop.names.clone()),
            Self::Policy(_) => ("alter", Vec::new()),
        }
    }
}

/// Also returns the number of parameters. What it returns is within the limits.
pub(super) fn parse(text: &str, query: &Query) -> Result<(Parsed, usize)> {
    let (mut parser, count) = parser(text)?;
    let check =
        |statement: &Statement| limits::check(statement, &query.manifest, query.engine().limits);
    let parsed = if parser.parse_keyword(Keyword::CREATE) {
        let replace = parser.parse_keywords(&[Keyword::OR, Keyword::REPLACE]);
        Parsed::Write(if parser.parse_keyword(Keyword::TABLE) {
            let create = CreateTable::parse(&mut parser, replace, &query.state)?;
            create.query.as_deref().map_or(Ok(()), check)?;
            Write::CreateTable(create)
        } else if parser.parse_keyword(Keyword::VIEW) {
            if count > 0 {
                return Err(Error::invalid("a view takes no parameters"));
            }
            Write::CreateView(CreateView::parse(&mut parser, replace, text)?)
        } else {
            return Err(unsupported());
        })
    } else if parser.parse_keywords(&[Keyword::ALTER, Keyword::TABLE]) {
        Parsed::Write(Write::Alter(Alter::parse(&mut parser, &query.state)?))
    } else if parser.parse_keywords(&[Keyword::ALTER, Keyword::DATABASE]) {
        query.session.owner_only("change the policy")?;
        parser.expect_keywords(&[Keyword::SET, Keyword::POLICY]).or_error()?;
        Parsed::Write(Write::Policy(policy::parse(&parser.parse_literal_string().or_error()?)?))
    } else if parser.parse_keyword(Keyword::COPY) {
        query.session.owner_only("use its files")?;
        copy::parse(&mut parser)?
    } else if parser.parse_keyword(Keyword::SHOW) {
        Parsed::Show(Show::parse(&mut parser)?)
    } else if parser.parse_keyword(Keyword::EXPLAIN) && is_leakage(&mut parser) {
        Parsed::Query { statement: parse_explained(&mut parser)?, purpose: Purpose::Leakage }
    } else {
        let statement = parser.parse_statement().or_error()?;
        check(&statement)?;
        return finish(&mut parser).and_then(|()| Ok((classify(statement)?, count)));
    };
    if let Parsed::Query { statement, .. } = &parsed {
        check(statement)?;
    }
    finish(&mut parser).map(|()| (parsed, count))
}

/// Consumes the word after EXPLAIN if it is LEAKAGE, and else puts EXPLAIN back.
fn is_leakage(parser: &mut Parser) -> bool {
    let found = word(parser, "LEAKAGE");
    if !found {
        parser.prev_token();
    }
    found
}

fn parse_explained(parser: &mut Parser) -> Result<Box<Statement>> {
    use Keyword::{DELETE, INSERT, MERGE, UPDATE};
    match parser.peek_one_of_keywords(&[INSERT, UPDATE, DELETE, MERGE]) {
        Some(_) => Err(Error::invalid("EXPLAIN LEAKAGE takes a query, and not a write")),
        None => parse_query(parser),
    }
}

/// For a statement with no syntax of VeilQL's own. Also returns the number of parameters.
pub(super) fn parse_standard(text: &str) -> Result<(Box<Statement>, usize)> {
    let (mut parser, count) = parser(text)?;
    let statement = parser.parse_statement().or_error()?;
    finish(&mut parser).map(|()| (statement.into(), count))
}

fn finish(parser: &mut Parser) -> Result<()> {
    let ended = parser.consume_token(&Token::SemiColon);
    match parser.next_token() {
        end if end.token == Token::EOF => Ok(()),
        _ if ended => Err(Error::invalid("give one statement at a time")),
        other => parser.expected("the end of the statement", other).or_error(),
    }
}

/// Also returns the number of parameters.
pub(super) fn parser(text: &str) -> Result<(Parser<'static>, usize)> {
    limits::check_text(text)?;
    let tokens = Tokenizer::new(&Grammar, text).tokenize_with_location();
    let mut tokens = tokens.map_err(ParserError::from).or_error()?;
    limits::check_tokens(&tokens)?;
    let count = parameters::number(&mut tokens)?;
    let parser = Parser::new(&Grammar).with_recursion_limit(limits::BRACKETS);
    Ok((parser.with_tokens_with_locations(tokens), count))
}

pub(super) fn parse_query(parser: &mut Parser) -> Result<Box<Statement>> {
    Ok(Box::new(Statement::Query(parser.parse_query().or_error()?)))
}

fn classify(statement: Statement) -> Result<Parsed> {
    Ok(match statement {
        Statement::Query(query) => match *query {
            ast::Query { with, body, order_by: None, limit_clause: None, fetch: None, .. }
                if is_write(&body) =>
            {
                let (SetExpr::Insert(write)
                | SetExpr::Update(write)
                | SetExpr::Delete(write)
                | SetExpr::Merge(write)) = *body
                else {
                    return Err(unsupported());
                };
                Parsed::Write(classify_write(write, with)?)
            }
            query => Parsed::Query {
                statement: Box::new(Statement::Query(query.into())),
                purpose: Purpose::Rows,
            },
        },
        Statement::Explain {
            statement,
            analyze,
            verbose: false,
            format: None,
            options: None,
            ..
        } if matches!(*statement, Statement::Query(_)) => {
            Parsed::Query { statement, purpose: Purpose::Explain { analyze } }
        }
        Statement::Explain { .. } => {
            return Err(Error::invalid("EXPLAIN and EXPLAIN ANALYZE take a query, and no options"));
        }
        Statement::ExplainTable { table_name: name, .. } => {
            Parsed::Show(Show::Columns(table_name(&name)?))
        }
        Statement::Set(set) => Parsed::Set(Box::new(set)),
        other => Parsed::Write(classify_write(other, None)?),
    })
}

fn classify_write(statement: Statement, with: Option<ast::With>) -> Result<Write> {
    let modify = |modification: Modification| match modification.deletes_everything() {
        true => Write::Truncate(vec![modification.table]),
        false => Write::Modify(Box::new(modification)),
    };
    Ok(match statement {
        Statement::Insert(mut insert) => {
            let TableObject::TableName(name) = &insert.table else { return Err(unsupported()) };
            match (with, &mut insert.source) {
                (None, _) => {}
                (with, Some(source)) if source.with.is_none() => source.with = with,
                _ => return Err(Error::invalid("put the WITH of an INSERT before its SELECT")),
            }
            insert.source.iter_mut().for_each(|source| name_outputs(&mut source.body));
            Write::Insert { table: table_name(name)?, statement: Statement::Insert(insert).into() }
        }
        Statement::Update(update) => modify(Modification::update(update, with)?),
        Statement::Delete(delete) => modify(Modification::delete(delete, with)?),
        Statement::Merge(merge) => modify(Modification::merge(merge, with)?),
        Statement::Truncate(Truncate {
            table_names,
            partitions: None,
            if_exists: false,
            identity: None,
            cascade: None,
            on_cluster: None,
            ..
        }) => Write::Truncate(
            table_names.iter().map(|target| table_name(&target.name)).collect::<Result<_>>()?,
        ),
        Statement::Drop {
            object_type: kind @ (ObjectType::Table | ObjectType::View),
            if_exists,
            names,
            cascade,
            purge: false,
            temporary: false,
            table: None,
            ..
        } => Write::Drop(DropRelations {
            names: names.iter().map(table_name).collect::<Result<_>>()?,
            are_views: kind == ObjectType::View,
            if_exists,
            cascade,
        }),
        _ => return Err(unsupported()),
    })
}

/// DataFusion wants a query's outputs to differ in name, though an INSERT goes by their position.
pub(super) fn name_outputs(body: &mut SetExpr) {
    use ast::SetQuantifier::{AllByName, ByName, DistinctByName};
    match body {
        SetExpr::Query(query) => name_outputs(&mut query.body),
        SetExpr::SetOperation { set_quantifier: ByName | AllByName | DistinctByName, .. } => {}
        SetExpr::SetOperation { left, right, .. } => {
            [left, right].into_iter().for_each(|it| name_outputs(it))
        }
        SetExpr::Select(select) => {
            let mut columns = HashSet::new();
            for (position, item) in select.projection.iter_mut().enumerate() {
                let SelectItem::UnnamedExpr(expr) = item else { continue };
                // An ORDER BY may need a column's own name.
                let column = match &*expr {
                    Expr::Identifier(name) => Some(name),
                    Expr::CompoundIdentifier(names) => names.last(),
                    _ => None,
                };
                if !column.is_some_and(|name| columns.insert(identifier(name.clone()))) {
                    let alias = Ident::with_quote('"', format!("#{position}"));
                    *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias };
                }
            }
        }
        _ => {}
    }
}

fn unsupported() -> Error {
    Error::invalid(format!("this statement is not supported; those that are: {SUPPORTED}"))
}
