//! The form that every operator and cast takes in a plan: a function with its own rules for types.

use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, Datum};
use arrow::compute::is_not_null;
use arrow::compute::kernels::zip::zip;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::utils::take_function_args;
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};

/// The types that the operands are given, and the type of the result.
pub(crate) type Typing = (Vec<DataType>, DataType);

/// A function that stands for a piece of SQL's syntax.
#[derive(Debug)]
pub(crate) struct Operation {
    pub name: &'static str,
    /// What stands between two operands in the name of a column.
    pub symbol: Option<&'static str>,
    pub types: fn(&[DataType]) -> Result<Typing>,
    pub nulls: Nulls,
    /// Takes the operands and the type of the result.
    pub run: fn(&[Operand], &DataType) -> Result<ArrayRef>,
}

/// When the result is NULL.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Nulls {
    WithAnyOperand,
    WithFirstOperand,
    Anytime,
}

impl Operation {
    pub fn function(&'static self) -> Arc<ScalarUDF> {
        Arc::new(Function(self).into())
    }

    pub fn call(&'static self, operands: Vec<Expr>) -> Expr {
        Expr::ScalarFunction(ScalarFunction::new_udf(self.function(), operands))
    }

    /// The operands, if `expression` is a call of this.
    pub fn operands<'a>(&self, expression: &'a Expr) -> Option<&'a [Expr]> {
        match expression {
            Expr::ScalarFunction(call) if call.name() == self.name => Some(&call.args),
            _ => None,
        }
    }
}

/// A value for each row, or one for all rows.
#[derive(Clone)]
pub(crate) struct Operand {
    pub values: ArrayRef,
    pub is_constant: bool,
}

impl Operand {
    /// Gives each of `operands` a value for each row.
    pub fn spread(operands: &[Self]) -> Result<Vec<ArrayRef>> {
        let rows = operands.iter().find(|it| !it.is_constant).map_or(1, |it| it.values.len());
        let spread = |operand: &Self| match operand.is_constant {
            true => ScalarValue::try_from_array(&operand.values, 0)?.to_array_of_size(rows),
            false => Ok(operand.values.clone()),
        };
        operands.iter().map(spread).collect()
    }

    pub fn with(&self, values: ArrayRef) -> Self {
        Self { values, is_constant: self.is_constant }
    }
}

impl Datum for Operand {
    fn get(&self) -> (&dyn Array, bool) {
        (self.values.as_ref(), self.is_constant)
    }
}

#[derive(Debug)]
struct Function(&'static Operation);

known_by_name!(Function, 0.name);

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        self.0.name
    }

    fn schema_name(&self, operands: &[Expr]) -> Result<String> {
        let names: Vec<_> = operands.iter().map(|it| it.schema_name().to_string()).collect();
        let name = |(operand, name): (&Expr, String)| match operand {
            Expr::BinaryExpr(_) => format!("({name})"),
            Expr::ScalarFunction(call) if is_infix(&call.func) => format!("({name})"),
            _ => name,
        };
        Ok(match self.0.symbol {
            Some(symbol) => operands
                .iter()
                .zip(names)
                .map(name)
                .collect::<Vec<_>>()
                .join(&format!(" {symbol} ")),
            None => format!("{}({})", self.0.name, names.join(",")),
        })
    }

    fn signature(&self) -> &Signature {
        static OWN_RULES: LazyLock<Signature> =
            LazyLock::new(|| Signature::user_defined(Volatility::Immutable));
        &OWN_RULES
    }

    /// Operands that do not fit are left as they are, so that `return_type` can say why in its own
    /// words. DataFusion would bury those in a list of signatures.
    fn coerce_types(&self, operands: &[DataType]) -> Result<Vec<DataType>> {
        Ok((self.0.types)(operands).map_or_else(|_| operands.to_vec(), |typing| typing.0))
    }

    fn return_type(&self, operands: &[DataType]) -> Result<DataType> {
        Ok((self.0.types)(operands)?.1)
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let types: Vec<_> = call.arg_fields.iter().map(|it| it.data_type().clone()).collect();
        let mut nullable = call.arg_fields.iter().map(|it| it.is_nullable());
        let nullable = match self.0.nulls {
            Nulls::WithAnyOperand => nullable.any(|it| it),
            Nulls::WithFirstOperand => nullable.next().unwrap_or(true),
            Nulls::Anytime => true,
        };
        Ok(Arc::new(Field::new(self.0.name, self.return_type(&types)?, nullable)))
    }

    fn is_strict(&self) -> bool {
        self.0.nulls == Nulls::WithAnyOperand
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let result = call.return_field.data_type();
        // A constant that fails must do so only if there is a row.
        if call.number_rows == 0 {
            return Ok(ColumnarValue::Array(arrow::array::new_empty_array(result)));
        }
        let operand = |value: ColumnarValue| {
            let is_constant = matches!(value, ColumnarValue::Scalar(_));
            Ok(Operand { values: value.into_array(1)?, is_constant })
        };
        let operands = call.args.into_iter().map(operand).collect::<Result<Vec<_>>>()?;
        let values = (self.0.run)(&operands, result)?;
        if values.data_type() != result {
            return internal_err!("{} gave {} for {result}", self.0.name, values.data_type());
        }
        Ok(match operands.iter().all(|it| it.is_constant) {
            true => ColumnarValue::Scalar(ScalarValue::try_from_array(&values, 0)?),
            false => ColumnarValue::Array(values),
        })
    }
}

fn is_infix(function: &ScalarUDF) -> bool {
    function.inner().downcast_ref::<Function>().is_some_and(|own| own.0.symbol.is_some())
}

/// Marks a value of VALUES, so that a cast which the SQL planner puts around it can be told from one
/// that was written.
pub(crate) static AS_WRITTEN: Operation = Operation {
    name: "as_written",
    symbol: None,
    types: |operands| {
        take_function_args("VALUES", operands).map(|[it]| (vec![it.clone()], it.clone()))
    },
    nulls: Nulls::WithAnyOperand,
    run: |operands, _| Ok(operands[0].values.clone()),
};

/// What [`AS_WRITTEN`] marks, without the SQL planner's cast.
pub(crate) fn as_written(value: &Expr) -> Option<&Expr> {
    let value = if let Expr::Cast(cast) = value { &cast.expr } else { value };
    AS_WRITTEN.operands(value)?.first()
}

/// Its argument, declared to be possibly NULL.
pub(crate) static NULLABLE: Operation =
    Operation { name: "nullable", nulls: Nulls::Anytime, ..AS_WRITTEN };

/// The first of two values that is not NULL. Unlike `coalesce`, it computes both.
pub(crate) static OR_ELSE: Operation = Operation {
    name: "or_else",
    symbol: None,
    types: |operands| {
        take_function_args("or_else", operands).map(|[it, _]| (vec![it.clone(); 2], it.clone()))
    },
    nulls: Nulls::Anytime,
    run: |operands, _| {
        let both = Operand::spread(operands)?;
        Ok(zip(&is_not_null(&both[0])?, &both[0], &both[1])?)
    },
};
