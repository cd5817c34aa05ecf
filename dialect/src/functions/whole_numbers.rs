//! `gcd`, `lcm` and `factorial`. DataFusion's `lcm` of decimals loses digits.

use arrow::array::{ArrayRef, ArrowNativeTypeOp, AsArray};
use arrow::datatypes::{ArrowPrimitiveType, DataType, Decimal128Type, DecimalType, Int64Type};
use datafusion::common::{Result, exec_datafusion_err};

use super::call::Call;
use super::define::Function;
use super::kinds::{integer, number};

pub(super) fn all() -> Vec<Function> {
    let of_two = |name| {
        let function = Function::named(name).takes_if(one_exact_type).runs(divide);
        function.gives_by(|call| Ok(call.arg_fields[0].data_type().clone()))
    };
    vec![of_two("gcd"), of_two("lcm"), Function::named("factorial").takes(&[integer])]
}

fn one_exact_type(types: &[DataType]) -> Option<Vec<DataType>> {
    let [left, right] = types else { return None };
    // `None` for an integer.
    let scale = |given| match number(given)? {
        DataType::Decimal128(_, scale) => Some(Some(scale)),
        _ => integer(given).map(|_| None),
    };
    let decimal = |scale: i8| DataType::Decimal128(Decimal128Type::MAX_PRECISION, scale.max(0));
    Some(vec![scale(left)?.max(scale(right)?).map_or(DataType::Int64, decimal); 2])
}

fn divide(call: &Call) -> Result<ArrayRef> {
    if *call.result_type() == DataType::Int64 {
        return euclid::<Int64Type>(call);
    }
    let result = euclid::<Decimal128Type>(call)?;
    let decimals = result.as_primitive::<Decimal128Type>();
    decimals.validate_decimal_precision(Decimal128Type::MAX_PRECISION)?;
    Ok(result)
}

fn euclid<T: ArrowPrimitiveType>(call: &Call) -> Result<ArrayRef> {
    let (left, right) = (call.values::<T>(0)?, call.values::<T>(1)?);
    call.each_value::<T>(|row| {
        let (left, right) = (left(row)?, right(row)?);
        let (mut divisor, mut rest) = (left, right);
        while !rest.is_zero() {
            (divisor, rest) = (rest, divisor.mod_wrapping(rest));
        }
        let signed = match call.name == "gcd" || divisor.is_zero() {
            true => Ok(divisor),
            false => left.div_checked(divisor).and_then(|it| it.mul_checked(right)),
        };
        let result =
            signed.and_then(|it| if it.is_lt(T::Native::ZERO) { it.neg_checked() } else { Ok(it) });
        Some(result.map_err(|_| exec_datafusion_err!("the result of {} overflows", call.name)))
    })
}
