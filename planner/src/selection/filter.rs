//! The condition that a filter implies: its comparisons of columns with constants, as sets of values.
//!
//! Every function here returns `None` for what it does not know, which rules out no row.

use std::collections::{BTreeMap, HashMap};

use arrow::array::{ArrayRef, AsArray};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::utils::split_binary;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, TableScan};
use serde_bytes::ByteBuf;
use veilql_enclave_ops::job::{Condition, Tested, Tokens};
use veilql_protocol::canonical::Position;
use veilql_protocol::counts::LONGEST_KEY;
use veilql_protocol::manifest::{Column, Protection};
use veilql_protocol::values::{Side, Values};

use super::Selector;
use crate::constant::{position, uncast};
use crate::search::MAX_DEPTH;
use crate::{StoredTable, ore};

/// Of one column. With more, their counts would cost about as much as a scan.
const MOST_CONSTANTS: usize = 4096;

pub(super) fn condition(
    selector: &Selector,
    scan: &TableScan,
    stored: &StoredTable,
    predicate: &Expr,
) -> Option<Condition<StoredTable>> {
    let mut finder = Finder { selector, scan, stored, constants: HashMap::new() };
    let found = finder.find(predicate, 0)?;
    finder.with_tokens(found)
}

/// A condition that has no tokens yet.
enum Found<'a> {
    In(&'a Column, Values),
    All(Vec<Self>),
    Any(Vec<Self>),
}

struct Finder<'a> {
    selector: &'a Selector<'a>,
    scan: &'a TableScan,
    stored: &'a StoredTable,
    /// The value of each key, by column.
    constants: HashMap<(u32, ByteBuf), ArrayRef>,
}

impl<'a> Finder<'a> {
    /// It passes every row for which `test` is true.
    fn find(&mut self, test: &Expr, depth: usize) -> Option<Found<'a>> {
        match test {
            Expr::Alias(alias) => self.find(&alias.expr, depth),
            Expr::IsTrue(test) => self.find(test, depth),
            Expr::BinaryExpr(BinaryExpr { op: op @ (Operator::And | Operator::Or), .. }) => {
                let parts = split_binary(test, *op).into_iter();
                let parts =
                    parts.map(|it| (depth < MAX_DEPTH).then(|| self.find(it, depth + 1))?);
                match op {
                    Operator::And => joined(parts.flatten().collect(), true),
                    _ => joined(parts.collect::<Option<_>>()?, false),
                }
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => match left.as_literal() {
                Some(constant) => self.comparison(right, op.swap()?, constant),
                None => self.comparison(left, *op, right.as_literal()?),
            },
            Expr::InList(InList { expr, list, negated }) => {
                let ((column, tested), mut keys) = (self.compared(expr)?, Vec::new());
                for constant in list {
                    let constant = constant.as_literal()?;
                    if !constant.is_null()
                        && let Position::At(value) = position(constant, tested.keying.encoding)?
                    {
                        keys.push(self.key(tested, value)?);
                    }
                }
                let values = Values::among(keys);
                Some(Found::In(column, if *negated { values.others() } else { values }))
            }
            Expr::IsNull(value) => Some(Found::In(self.column(value)?.0, Values::only_null())),
            Expr::IsNotNull(value) => {
                Some(Found::In(self.column(value)?.0, Values::none().others()))
            }
            Expr::Column(_) => self.comparison(test, Operator::Eq, &true.into()),
            Expr::Not(value) => self.comparison(value, Operator::Eq, &false.into()),
            _ => None,
        }
    }

    fn comparison(
        &mut self,
        value: &Expr,
        operator: Operator,
        constant: &ScalarValue,
    ) -> Option<Found<'a>> {
        use Operator::{Eq, Gt, GtEq, IsNotDistinctFrom, Lt, LtEq, NotEq};
        let (column, tested) = self.compared(value)?;
        let is_range = match operator {
            Lt | LtEq | Gt | GtEq if tested.keying.ordered => true,
            Eq | NotEq | IsNotDistinctFrom => false,
            _ => return None,
        };
        // The values that are equal to the constant, or for a range those on its lower side.
        let values = match (position(constant, tested.keying.encoding)?, is_range) {
            (Position::At(value), false) => Values::among(vec![self.key(tested, value)?]),
            (Position::At(value), true) => {
                let side = if matches!(operator, Lt | GtEq) { Side::Below } else { Side::Above };
                Values::up_to(self.key(tested, value)?, side)
            }
            (Position::After(floor), true) => Values::up_to(self.key(tested, floor)?, Side::Above),
            (Position::After(_), false) | (Position::BeforeAll, _) => Values::none(),
        };
        Some(Found::In(
            column,
            if matches!(operator, NotEq | Gt | GtEq) { values.others() } else { values },
        ))
    }

    fn key(&mut self, tested: Tested, value: ArrayRef) -> Option<ByteBuf> {
        let key = ByteBuf::from(tested.keying.exact().keys(&value).ok()?.get(0)?);
        self.constants.insert((tested.column, key.clone()), value);
        (!tested.keying.ordered || key.len() < LONGEST_KEY).then_some(key)
    }

    /// The column whose keys are those of `value`.
    fn compared(&self, value: &Expr) -> Option<(&'a Column, Tested)> {
        let (value, lower) = match uncast(value, &self.scan.projected_schema) {
            Expr::ScalarFunction(call) if call.name() == "lower" => (call.args.first()?, true),
            value => (value, false),
        };
        self.column(value).filter(|(_, tested)| tested.keying.lower == lower)
    }

    fn column(&self, value: &Expr) -> Option<(&'a Column, Tested)> {
        let column = self.stored.column_of(self.scan, value)?;
        Some((column, self.selector.tested(self.stored, column)?))
    }

    fn with_tokens(&self, found: Found) -> Option<Condition<StoredTable>> {
        let each = |parts: Vec<_>| parts.into_iter().map(|part| self.with_tokens(part));
        match found {
            Found::All(parts) => {
                let parts = Vec::from_iter(each(parts).flatten());
                (!parts.is_empty()).then_some(Condition::All(parts))
            }
            Found::Any(parts) => each(parts).collect::<Option<_>>().map(Condition::Any),
            Found::In(column, values) => Some(Condition::In {
                tested: self.selector.tested(self.stored, column)?,
                tokens: self.tokens(column, &values)?,
                values,
            }),
        }
    }

    fn tokens(&self, column: &Column, values: &Values) -> Option<Tokens> {
        let value = |key: &ByteBuf| &self.constants[&(column.id, key.clone())];
        let (table, keys) = (self.stored.table(), self.selector.keys);
        match column.protection {
            _ if values.cuts().len() > 2 * MOST_CONSTANTS => None,
            Protection::Ore(_) if values.cuts().len() > 2 * ore::MAX_LISTED => None,
            Protection::Ore(encoding) => {
                let boxes = ore::boxes(table, column, encoding, keys).ok()?;
                let each = table.splits.iter().zip(&*boxes).map(|(split, ore)| {
                    Some((
                        split.id,
                        values.map(|key| ore.left(value(key)).map(ByteBuf::from)).ok()?,
                    ))
                });
                each.collect::<Option<_>>().map(Tokens::BySplit)
            }
            Protection::Plain => Some(Tokens::Shared(values.clone())),
            _ => {
                let cryptobox = keys.cryptobox(column).ok()?;
                let token = |key: &_| {
                    cryptobox
                        .tokens(value(key))
                        .map(|it| it.as_binary_view().value(0).to_vec().into())
                };
                values.map(token).ok().map(Tokens::Shared)
            }
        }
    }
}

/// An AND if `all`, else an OR. Tests of one column become one, so that two bounds are a range.
fn joined(parts: Vec<Found>, all: bool) -> Option<Found> {
    let (mut by_column, mut joined) = (BTreeMap::new(), Vec::new());
    for part in parts {
        match part {
            Found::In(column, values) => {
                by_column.entry(column.id).or_insert((column, Vec::new())).1.push(values);
            }
            other => joined.push(other),
        }
    }
    joined.extend(by_column.into_values().map(|(column, sets)| {
        Found::In(column, Values::in_at_least(if all { sets.len() } else { 1 }, sets))
    }));
    match joined.len() {
        0 | 1 => joined.pop(),
        _ => Some(if all { Found::All(joined) } else { Found::Any(joined) }),
    }
}
