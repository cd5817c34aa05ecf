//! A scan of tokens and the filter just above it, with codes in place of tokens where they will do.
//!
//! A column that repeats its tokens is coded from its dictionary, before the filter. Any other key
//! is coded after it, when there are fewer rows.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{Expr, lit};
use datafusion::physical_plan::filter::FilterExecBuilder;
use veilql_dialect::{Plan, table};

use crate::code_book::{CodeBook, Ranks};
use crate::code_exec::{CodeExec, CodedColumn, coded_field};
use crate::token_file::SplitFilter;
use crate::token_file::dictionary_type;
use crate::token_scan::TokenTable;

type Books = HashMap<String, CodeBook>;

#[derive(Debug)]
pub(crate) struct CodedTable {
    tokens: TokenTable,
    /// What is read from the files.
    read: Schema,
    before_filter: Books,
    filter: Option<Expr>,
    after_filter: Books,
    /// A guess at how many pass the filter.
    rows: Option<usize>,
    schema: SchemaRef,
}

impl CodedTable {
    /// `outputs` names the columns that are used above the filter, each with its book if it has one.
    pub fn new(
        tokens: TokenTable,
        scanned: &Schema,
        filter: Option<&Expr>,
        outputs: Vec<(String, Option<CodeBook>)>,
    ) -> Result<Self> {
        let mut filter = filter.cloned().map(unnormalize_col);
        let rows = filter.as_ref().map(|filter| tokens.rows_passing(filter));
        let (mut before_filter, mut after_filter) = (Books::new(), Books::new());
        let (mut read, mut fields) = (Vec::new(), Vec::new());
        for field in scanned.fields() {
            let name = field.name();
            let is_tested =
                filter.iter().flat_map(Expr::column_refs).any(|column| column.name == *name);
            match outputs.iter().find(|(output, _)| output == name) {
                Some((_, Some(book))) => {
                    let is_early = !is_tested && (filter.is_none() || tokens.repeats(name));
                    let books = if is_early { &mut before_filter } else { &mut after_filter };
                    books.insert(name.clone(), book.clone());
                    fields.push(coded_field(field));
                }
                Some((_, None)) => fields.push(Field::clone(field)),
                None if !is_tested => continue,
                None => {
                    if let Some(test) = filter.as_mut().filter(|_| tokens.repeats(name))
                        && let Some(ranks) = constants(test, name)?.map(Ranks::new)
                    {
                        *test = ranked(std::mem::take(test), name, &ranks)?;
                        before_filter.insert(name.clone(), CodeBook::Ranks(ranks));
                    }
                }
            }
            read.push(match before_filter.contains_key(name) && tokens.repeats(name) {
                true => Field::clone(field).with_data_type(dictionary_type()),
                false => Field::clone(field),
            });
        }
        let (read, schema) = (Schema::new(read), Arc::new(Schema::new(fields)));
        Ok(Self { tokens, read, before_filter, filter, after_filter, rows, schema })
    }

    fn coded(
        &self,
        input: Plan,
        books: &Books,
        split_filter: Arc<SplitFilter>,
        rows: Option<usize>,
    ) -> Plan {
        if books.is_empty() && rows.is_none() {
            return input;
        }
        let column = |field: &Arc<Field>| CodedColumn {
            book: books.get(field.name()).cloned(),
            distinct: (self.tokens.count(field.name()))
                .map_or(Precision::Absent, |count| Precision::Inexact(count.likely)),
        };
        let columns = input.schema().fields().iter().map(column).collect();
        Arc::new(CodeExec::new(input, columns, split_filter, rows))
    }
}

#[async_trait]
impl TableProvider for CodedTable {
    table!(|self| self.schema);

    /// The schema is the projection already.
    async fn scan(
        &self,
        state: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Plan> {
        let split_filter = Arc::<SplitFilter>::default();
        let tokens = self.tokens.read(state, &self.read, split_filter.clone())?;
        let coded = self.coded(tokens, &self.before_filter, split_filter, None);
        let Some(filter) = &self.filter else { return Ok(coded) };

        let predicate =
            state.create_physical_expr(filter.clone(), &DFSchema::try_from(coded.schema())?)?;
        let kept = self.schema.fields().iter().map(|field| self.read.index_of(field.name()));
        let filtered = FilterExecBuilder::new(predicate, coded)
            .apply_projection(Some(kept.collect::<Result<_, _>>()?))?;
        Ok(self.coded(Arc::new(filtered.build()?), &self.after_filter, Arc::default(), self.rows))
    }
}

/// The tokens that `column` is compared with. `None` if the filter does anything else with it.
fn constants(filter: &Expr, column: &str) -> Result<Option<Vec<Vec<u8>>>> {
    let mut constants = Vec::new();
    let ended = filter.apply(|part| {
        Ok(match operands(part, column) {
            Some(operands) => {
                constants.extend(operands.into_iter().flatten().cloned());
                TreeNodeRecursion::Jump
            }
            None if is_column(part, column) => TreeNodeRecursion::Stop,
            None => TreeNodeRecursion::Continue,
        })
    })?;
    Ok((ended != TreeNodeRecursion::Stop).then_some(constants))
}

/// The filter with ranks in place of those tokens.
fn ranked(filter: Expr, column: &str, ranks: &Ranks) -> Result<Expr> {
    let rank = |operand: Expr| {
        Ok(match token(&operand) {
            Some(token) => {
                Transformed::yes(lit(ScalarValue::UInt32(token.map(|token| ranks.of(token)))))
            }
            None => Transformed::no(operand),
        })
    };
    filter
        .transform_up(|part| match operands(&part, column) {
            Some(_) => part.map_children(rank),
            None => Ok(Transformed::no(part)),
        })
        .data()
}

/// The constants of a test of `column` that has no other operand. Each may be NULL.
fn operands<'a>(test: &'a Expr, column: &str) -> Option<Vec<Option<&'a Vec<u8>>>> {
    let (tested, others) = match test {
        Expr::BinaryExpr(binary) => (&binary.left, std::slice::from_ref(binary.right.as_ref())),
        Expr::InList(list) => (&list.expr, list.list.as_slice()),
        Expr::IsNull(tested) | Expr::IsNotNull(tested) => (tested, &[][..]),
        _ => return None,
    };
    others.iter().map(token).collect::<Option<_>>().filter(|_| is_column(tested, column))
}

fn token(operand: &Expr) -> Option<Option<&Vec<u8>>> {
    match operand.as_literal()? {
        ScalarValue::BinaryView(token) => Some(token.as_ref()),
        _ => None,
    }
}

fn is_column(expression: &Expr, name: &str) -> bool {
    expression.try_as_col().is_some_and(|column| column.name == name)
}
