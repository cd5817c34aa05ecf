//! Parses a statement, once, into a [`Statement`]. What that does not have a kind for is refused.

mod alter;
mod constraints;
mod copy;
mod declaration;
mod insertion;
mod limits;
mod load_options;
mod modification;
mod named_parameters;
mod offered;
mod script;
mod show;
mod statement;
mod versions;

use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::{
    self, ObjectType, SetExpr, Statement as Ast, TransactionAccessMode, TransactionMode, Truncate,
};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};
use veilql_dialect::syntax::{Grammar, is_write, parameter_position, respell};
use veilql_protocol::manifest::Manifest;

pub(super) use alter::{Alter, Change, NewType};
pub(super) use constraints::with_column_renamed;
pub(super) use copy::Export;
pub(super) use declaration::{CreateTable, CreateView, OnExisting};
pub(super) use insertion::{Conflicts, Insertion};
pub(super) use limits::check as check_limits;
pub use load_options::{LoadMode, LoadOptions};
pub(super) use modification::{Effect, Modification, Returning, SOURCE, Step, TARGET};
pub(crate) use named_parameters::number_parameters;
pub(super) use offered::{LocalFile, Offered, SCHEMA, offered_name, refuse_files};
pub use script::{Word, statements, words};
pub(super) use script::{location, offset};
pub(super) use show::Show;
pub use statement::Existing;
pub(crate) use statement::{Control, Load, Statement};
pub(super) use statement::{DropRelations, Kind, Purpose, Write};
pub(super) use versions::PastTable;

use crate::error::OrError;
use crate::options::StatementLimits;
use crate::storage::policy;
use crate::{Error, Result};
use declaration::{table_name, word};

const SUPPORTED: &str = "SELECT, INSERT, UPDATE, DELETE, MERGE, TRUNCATE, CREATE and DROP of a TABLE \
    or VIEW, ALTER TABLE, ALTER DATABASE, COPY, DESCRIBE, SHOW, EXPLAIN, SET, BEGIN, COMMIT and ROLLBACK";

/// `state` says what the names of types mean. The statement is within the `limits`, with the views of
/// `manifest` counted in.
pub(crate) fn parse(
    text: &str,
    state: &SessionState,
    manifest: &Manifest,
    limits: Option<StatementLimits>,
) -> Result<Statement> {
    with_parser(text, |parser, parameters| {
        let mut offered = Vec::new();
        let mut check = |ast: &mut Ast| {
            check_limits(ast, manifest, limits).and_then(|()| offered::extract(ast, &mut offered))
        };
        let kind = if let Some(mut kind) = own_syntax(parser, text, state)? {
            match &mut kind {
                Kind::Query { statement: query, .. }
                | Kind::Write(Write::CreateTable(CreateTable { query: Some(query), .. })) => {
                    check(query)?
                }
                Kind::Write(Write::CreateView(_)) if parameters > 0 => {
                    return Err(Error::invalid("a view takes no parameters"));
                }
                _ => {}
            }
            finish(parser).map(|()| kind)?
        } else {
            let mut ast = parser.parse_statement().or_error()?;
            check(&mut ast)?;
            finish(parser).and_then(|()| classify(ast))?
        };
        Ok(Statement { kind, parameters, offered })
    })
}

/// The statements that VeilQL parses itself. For any other, nothing is consumed.
fn own_syntax(parser: &mut Parser, text: &str, state: &SessionState) -> Result<Option<Kind>> {
    Ok(Some(if parser.parse_keyword(Keyword::CREATE) {
        let replace = parser.parse_keywords(&[Keyword::OR, Keyword::REPLACE]);
        let is_temporary =
            parser.parse_one_of_keywords(&[Keyword::TEMP, Keyword::TEMPORARY]).is_some();
        Kind::Write(match parser.parse_one_of_keywords(&[Keyword::TABLE, Keyword::VIEW]) {
            Some(Keyword::TABLE) => {
                let mut create = CreateTable::parse(parser, replace, state)?;
                create.table.is_temporary = is_temporary;
                Write::CreateTable(create)
            }
            Some(_) if !is_temporary => {
                Write::CreateView(CreateView::parse(parser, replace, text)?)
            }
            _ => return Err(unsupported()),
        })
    } else if parser.parse_keywords(&[Keyword::ALTER, Keyword::TABLE]) {
        Kind::Write(Write::Alter(Alter::parse(parser, state)?))
    } else if parser.parse_keywords(&[Keyword::ALTER, Keyword::DATABASE]) {
        parser.expect_keywords(&[Keyword::SET, Keyword::POLICY]).or_error()?;
        Kind::Write(Write::Policy(policy::parse(&parser.parse_literal_string().or_error()?)?))
    } else if parser.parse_keyword(Keyword::COPY) {
        copy::parse(parser)?
    } else if parser.parse_keyword(Keyword::SHOW) {
        Kind::Show(Show::parse(parser)?)
    } else if parser.parse_keyword(Keyword::EXPLAIN) && is_leakage(parser) {
        Kind::Query { statement: parse_explained(parser)?, purpose: Purpose::Leakage }
    } else {
        return Ok(None);
    }))
}

/// Consumes the word after EXPLAIN if it is LEAKAGE, and else puts EXPLAIN back.
fn is_leakage(parser: &mut Parser) -> bool {
    let found = word(parser, "LEAKAGE");
    if !found {
        parser.prev_token();
    }
    found
}

fn parse_explained(parser: &mut Parser) -> Result<Box<Ast>> {
    use Keyword::{DELETE, INSERT, MERGE, UPDATE};
    match parser.peek_one_of_keywords(&[INSERT, UPDATE, DELETE, MERGE]) {
        Some(_) => Err(Error::invalid("EXPLAIN LEAKAGE takes a query, and not a write")),
        None => parse_query(parser),
    }
}

/// For a statement with no syntax of VeilQL's own. Also returns the number of parameters.
pub(super) fn parse_standard(text: &str) -> Result<(Box<Ast>, usize)> {
    with_parser(text, |parser, count| {
        let statement = parser.parse_statement().or_error()?;
        finish(parser).map(|()| (statement.into(), count))
    })
}

fn finish(parser: &mut Parser) -> Result<()> {
    let ended = parser.consume_token(&Token::SemiColon);
    match parser.next_token() {
        end if end.token == Token::EOF => Ok(()),
        _ if ended => Err(Error::invalid("give one statement at a time")),
        other => parser.expected("the end of the statement", other).or_error(),
    }
}

/// `parse` is also given the number of parameters.
fn with_parser<T>(text: &str, parse: impl FnOnce(&mut Parser, usize) -> Result<T>) -> Result<T> {
    limits::check_text(text)?;
    let tokens = Tokenizer::new(&Grammar::default(), text).tokenize_with_location();
    let mut tokens = tokens.map_err(ParserError::from).or_error()?;
    limits::check_tokens(&tokens)?;
    let count = number_placeholders(&mut tokens)?;
    versions::as_calls(&mut tokens);
    let (grammar, tokens) = (Grammar::for_tokens(tokens.len()), respell(tokens).or_error()?);
    let parser = Parser::new(&grammar).with_recursion_limit(limits::BRACKETS);
    parse(&mut parser.with_tokens_with_locations(tokens), count)
}

const MIXED_PARAMETERS: &str = "write all the parameters as ?, or all as $1, $2 and so on";

/// Turns each `?` into `$n`, and returns how many parameters there are.
fn number_placeholders(tokens: &mut [TokenWithSpan]) -> Result<usize> {
    let (mut anonymous, mut highest) = (0, 0);
    for token in tokens {
        match &mut token.token {
            Token::Placeholder(name) if name == "?" => {
                anonymous += 1;
                *name = format!("${anonymous}");
            }
            Token::Placeholder(name) => {
                let unusable =
                    || Error::invalid(format!("write a parameter as ? or $1, not {name}"));
                highest = highest.max(parameter_position(name).ok_or_else(unusable)? + 1);
            }
            _ => {}
        }
    }
    if anonymous > 0 && highest > 0 {
        return Err(Error::invalid(MIXED_PARAMETERS));
    }
    Ok(anonymous.max(highest))
}

/// A query that VeilQL wrote or stored, and whose limits the caller checks.
pub(super) fn query_of(text: &str) -> Result<Box<Ast>> {
    with_parser(text, |parser, _| parse_query(parser))
}

fn parse_query(parser: &mut Parser) -> Result<Box<Ast>> {
    Ok(Box::new(Ast::Query(parser.parse_query().or_error()?)))
}

fn classify(statement: Ast) -> Result<Kind> {
    Ok(match statement {
        Ast::Query(query) => match *query {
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
                Kind::Write(classify_write(write, with)?)
            }
            query => Kind::Query {
                statement: Box::new(Ast::Query(query.into())),
                purpose: Purpose::Rows,
            },
        },
        Ast::Explain {
            statement, analyze, verbose: false, format: None, options: None, ..
        } if matches!(*statement, Ast::Query(_)) => {
            Kind::Query { statement, purpose: Purpose::Explain { analyze } }
        }
        Ast::Explain { .. } => {
            return Err(Error::invalid("EXPLAIN and EXPLAIN ANALYZE take a query, and no options"));
        }
        Ast::ExplainTable { table_name: name, .. } => Kind::Show(Show::Columns(table_name(&name)?)),
        Ast::Set(set) => Kind::Set(Box::new(set)),
        Ast::StartTransaction { modes, modifier: None, statements, exception: None, .. }
            if statements.is_empty() =>
        {
            // Every isolation level is met by being serialisable.
            let is_read_only =
                modes.contains(&TransactionMode::AccessMode(TransactionAccessMode::ReadOnly));
            Kind::Control(Control::Begin { is_read_only })
        }
        Ast::Commit { chain: false, modifier: None, .. } => Kind::Control(Control::Commit),
        Ast::Rollback { chain: false, savepoint: None } => Kind::Control(Control::Rollback),
        other => Kind::Write(classify_write(other, None)?),
    })
}

fn classify_write(statement: Ast, with: Option<ast::With>) -> Result<Write> {
    let modify = |modification: Modification| match modification.deletes_everything() {
        true => Write::Truncate(vec![modification.table]),
        false => Write::Modify(Box::new(modification)),
    };
    Ok(match statement {
        Ast::Insert(insert) => Write::Insert(Insertion::new(insert, with)?.into()),
        Ast::Update(update) => modify(Modification::update(update, with)?),
        Ast::Delete(delete) => modify(Modification::delete(delete, with)?),
        Ast::Merge(merge) => modify(Modification::merge(merge, with)?),
        Ast::Truncate(Truncate {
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
        Ast::Drop {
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

fn unsupported() -> Error {
    Error::invalid(format!("this statement is not supported; those that are: {SUPPORTED}"))
}
