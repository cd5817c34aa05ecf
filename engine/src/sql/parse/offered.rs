//! Finds what a query reads beside the snapshot's tables: `FROM 'file.csv'`,
//! `FROM read_file('file.csv', option = 'value')`, and tables as they once were.

use std::ops::ControlFlow;
use std::path::Path;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, FunctionArg, FunctionArgExpr, Ident, ObjectName, Statement, TableAlias,
    TableFactor, VisitorMut,
};
use veilql_dialect::syntax::walk_mut;
use veilql_files::read::stem;

use super::PastTable;
use crate::{Error, Result};

const FUNCTIONS: [&str; 4] = ["read_file", "read_csv", "read_json", "read_parquet"];

/// A schema that exists only for one statement, and holds what it is offered.
pub(crate) const SCHEMA: &str = "veilql_write";

#[derive(PartialEq)]
pub(crate) enum Offered {
    File(LocalFile),
    Past(PastTable),
}

#[derive(PartialEq)]
pub(crate) struct LocalFile {
    pub pattern: String,
    pub options: Vec<(String, String)>,
}

/// Adds those that `statement` names to `files`, and makes it name their tables in [`SCHEMA`] instead.
pub(super) fn extract(statement: &mut Statement, files: &mut Vec<Offered>) -> Result<()> {
    walk_mut(statement, &mut Finder(files)).break_value().map_or(Ok(()), Err)
}

/// For a query that is planned again later, or on another machine.
pub(crate) fn refuse_files(statement: &mut Statement) -> Result<()> {
    let mut files = Vec::new();
    extract(statement, &mut files)?;
    files.first().map_or(Ok(()), |first| {
        Err(Error::invalid(match first {
            Offered::File(_) => {
                "a local file cannot be read here, as in a view: load it into a table"
            }
            Offered::Past(_) => {
                "AT cannot be used here, as in a view, since a vacuum would break it"
            }
        }))
    })
}

/// The name in [`SCHEMA`] of what a statement is offered at this position.
pub(crate) fn offered_name(position: usize) -> String {
    format!("file{position}")
}

struct Finder<'a>(&'a mut Vec<Offered>);

impl VisitorMut for Finder<'_> {
    type Break = Error;

    fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<Error> {
        let TableFactor::Table { name, args, alias, .. } = table else {
            return ControlFlow::Continue(());
        };
        let only = name.0.first().and_then(|part| part.as_ident()).filter(|_| name.0.len() == 1);
        let request = match (only, &args) {
            (Some(path), None) if path.quote_style == Some('\'') => {
                Ok(Offered::File(LocalFile { pattern: path.value.clone(), options: Vec::new() }))
            }
            (Some(function), Some(call))
                if FUNCTIONS.contains(&&*function.value.to_lowercase()) =>
            {
                LocalFile::of(&call.args).map(Offered::File)
            }
            (_, Some(call)) if let Some(past) = PastTable::of(name, &call.args) => {
                past.map(Offered::Past)
            }
            _ => return ControlFlow::Continue(()),
        };
        let request = request.map_or_else(ControlFlow::Break, ControlFlow::Continue)?;
        let own_name = match &request {
            Offered::File(file) => stem(Path::new(&file.pattern)),
            Offered::Past(table) => table.name.clone(),
        };
        alias.get_or_insert_with(|| TableAlias {
            explicit: true,
            name: Ident::with_quote('"', own_name),
            columns: Vec::new(),
            at: None,
        });
        let number = self.0.iter().position(|known| *known == request).unwrap_or_else(|| {
            self.0.push(request);
            self.0.len() - 1
        });
        *name = ObjectName::from(vec![Ident::new(SCHEMA), Ident::new(offered_name(number))]);
        *args = None;
        ControlFlow::Continue(())
    }
}

impl LocalFile {
    fn of(arguments: &[FunctionArg]) -> Result<Self> {
        let constant = |expression: &Expr| match expression {
            Expr::Value(value) => Some(value.clone().into_string().unwrap_or(value.to_string())),
            _ => None,
        };
        let option = |argument: &FunctionArg| match argument {
            FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. } => {
                Some((name.value.to_lowercase(), constant(value)?))
            }
            FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::BinaryOp {
                left,
                op: BinaryOperator::Eq,
                right,
            })) => Some((left.to_string().to_lowercase(), constant(right)?)),
            _ => None,
        };
        let request = || match arguments.split_first()? {
            (FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Value(path))), options) => {
                Some(Self {
                    pattern: path.clone().into_string()?,
                    options: options.iter().map(option).collect::<Option<_>>()?,
                })
            }
            _ => None,
        };
        request().ok_or_else(|| Error::invalid("write read_file('FILE', option = 'value', ...)"))
    }
}
