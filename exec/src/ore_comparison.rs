//! How the host compares an ORE column with constants. SQL has no name for it.

use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray};
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::{Result, ScalarValue, exec_datafusion_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility, lit,
};
use veilql_protocol::host::RowReference;
use veilql_protocol::ore::{Outcome, Right};

const NAME: &str = "ore_comparison";

/// Each with the outcomes that pass it. A plan names one by its position here.
const OPERATORS: [(Operator, &[Outcome]); 6] = [
    (Operator::Eq, &[Outcome::Equal]),
    (Operator::NotEq, &[Outcome::Less, Outcome::Greater]),
    (Operator::Lt, &[Outcome::Less]),
    (Operator::LtEq, &[Outcome::Less, Outcome::Equal]),
    (Operator::Gt, &[Outcome::Greater]),
    (Operator::GtEq, &[Outcome::Greater, Outcome::Equal]),
];

/// True if the row's value stands in that relation to any of the constants, and NULL for NULL.
pub struct OreComparison<'a> {
    pub ciphertexts: &'a Expr,
    /// Of the same rows. Each split has its own key.
    pub references: &'a Expr,
    pub operator: Operator,
    /// For each, its left ciphertext in each split, joined together.
    pub constants: &'a [Expr],
}

impl<'a> OreComparison<'a> {
    pub fn of(expression: &'a Expr) -> Option<Self> {
        let Expr::ScalarFunction(call) = expression else { return None };
        let [ciphertexts, references, operator, constants @ ..] = &call.args[..] else {
            return None;
        };
        let (operator, _) = *operator_in(operator.as_literal()?).filter(|_| call.name() == NAME)?;
        Some(Self { ciphertexts, references, operator, constants })
    }

    /// `None` if ORE cannot serve the operator.
    pub fn call(&self) -> Option<Expr> {
        let (number, _) = (0_u8..).zip(OPERATORS).find(|(_, it)| it.0 == self.operator)?;
        let fixed = [self.ciphertexts.clone(), self.references.clone(), lit(number)];
        Some(function().call([&fixed, self.constants].concat()))
    }
}

fn operator_in(number: &ScalarValue) -> Option<&'static (Operator, &'static [Outcome])> {
    let ScalarValue::UInt8(Some(number)) = number else { return None };
    OPERATORS.get(usize::from(*number))
}

pub(crate) fn function() -> Arc<ScalarUDF> {
    Arc::new(Function(Signature::variadic_any(Volatility::Immutable)).into())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Function(Signature);

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        NAME
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let passed = evaluate(&call.args, call.number_rows);
        let misshapen = || exec_datafusion_err!("a test does not fit its ORE column");
        Ok(ColumnarValue::Array(Arc::new(passed.ok_or_else(misshapen)?)))
    }
}

fn evaluate(arguments: &[ColumnarValue], rows: usize) -> Option<BooleanArray> {
    let [rights, references, ColumnarValue::Scalar(operator), constants @ ..] = arguments else {
        return None;
    };
    let (_, passing) = operator_in(operator)?;
    let constants = constants.iter().map(|constant| match constant {
        ColumnarValue::Scalar(ScalarValue::BinaryView(lefts)) => lefts.as_deref(),
        _ => None,
    });
    let constants: Vec<_> = constants.collect::<Option<_>>()?;
    let test = |row: (Option<&[u8]>, Option<i64>)| {
        // As after an outer join.
        let (Some(right), Some(reference)) = row else { return Some(None) };
        let (right, split) = (Right::parse(right)?, RowReference::unpack(reference).split);
        for lefts in &constants {
            match right.compare(lefts.chunks_exact(right.left_length()).nth(split as usize)?) {
                Outcome::Null => return Some(None),
                outcome if passing.contains(&outcome) => return Some(Some(true)),
                _ => {}
            }
        }
        Some(Some(false))
    };
    let (rights, references) = (rights.to_array(rows).ok()?, references.to_array(rows).ok()?);
    let references = references.as_primitive_opt::<Int64Type>()?;
    rights.as_binary_view_opt()?.iter().zip(references).map(test).collect()
}
