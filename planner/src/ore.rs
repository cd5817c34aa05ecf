//! Comparisons of an ORE column with constants, which are all that the host can do with one.

use std::sync::Arc;

use arrow::array::ArrayRef;
use datafusion::common::{Column, ScalarValue};
use datafusion::logical_expr::{Expr, Operator, lit};
use veilql_cryptoboxes::{KeyAddress, Keys, Ore};
use veilql_exec::OreComparison;
use veilql_protocol::canonical::Position;
use veilql_protocol::manifest::{self, Encoding, Split, Table};
use veilql_protocol::{Fault, Id};

use crate::constant::{Constants, position};

/// Each constant costs a comparison with every row, and shows the host more of their order.
pub(crate) const MAX_LISTED: usize = 64;

#[derive(Clone)]
pub(crate) struct OreColumn {
    pub ciphertexts: Column,
    pub references: Column,
    pub key: Id,
    pub encoding: Encoding,
    pub splits: Arc<[Ore]>,
}

/// The box of each of the table's splits.
pub(crate) fn boxes(
    table: &Table,
    column: &manifest::Column,
    encoding: Encoding,
    keys: Keys,
) -> Result<Arc<[Ore]>, Fault> {
    let of_split = |split: &Arc<Split>| {
        let address = KeyAddress { table: table.id, column: Some(column.id), split: split.id };
        Ok(keys.column_key(split.key_of(column).unwrap_or(column.key))?.ore(address, encoding))
    };
    table.splits.iter().map(of_split).collect()
}

impl OreColumn {
    pub fn comparison(
        &self,
        operator: Operator,
        constant: &ScalarValue,
        made: &mut Constants,
    ) -> Option<Expr> {
        use Operator::{Gt, GtEq, Lt, LtEq};
        let (operator, value) = match (position(constant, self.encoding)?, operator) {
            (Position::At(value), _) => (operator, value),
            (Position::After(floor), Lt | LtEq) => (LtEq, floor),
            (Position::After(floor), Gt | GtEq) => (Gt, floor),
            _ => return None,
        };
        self.test(operator, &[value], made)
    }

    pub fn in_list(&self, list: &[Expr], made: &mut Constants) -> Option<Expr> {
        let (mut values, mut has_null) = (Vec::new(), false);
        for item in list {
            let constant = item.as_literal()?;
            if constant.is_null() {
                has_null = true;
            } else if let Position::At(value) = position(constant, self.encoding)? {
                values.push(value);
            }
        }
        if !(1..=MAX_LISTED).contains(&values.len()) {
            return None;
        }
        let test = self.test(Operator::Eq, &values, made)?;
        Some(if has_null { test.or(lit(ScalarValue::Boolean(None))) } else { test })
    }

    fn test(&self, operator: Operator, values: &[ArrayRef], made: &mut Constants) -> Option<Expr> {
        let lefts = |value| {
            let each = self.splits.iter().map(|ore| ore.left(value).ok());
            each.collect::<Option<Vec<_>>>().map(|each| each.concat())
        };
        let mut constants = values.iter().map(lefts).collect::<Option<Vec<_>>>()?;
        // The order in which they were written would hint at which is which value.
        constants.sort_unstable();
        let noted = |lefts| {
            let constant = ScalarValue::BinaryView(Some(lefts));
            made.insert((constant.clone(), self.key));
            lit(constant)
        };
        OreComparison {
            ciphertexts: &self.ciphertexts.clone().into(),
            references: &self.references.clone().into(),
            operator,
            constants: &constants.into_iter().map(noted).collect::<Vec<_>>(),
        }
        .call()
    }
}
