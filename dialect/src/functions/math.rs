//! Functions of real numbers work in DOUBLE, whatever they are given. DataFusion's keep a REAL's
//! few digits, and simplify `log` and `power` by identities that fail for NULL, 0 and 1.

use std::sync::Arc;

use arrow::array::{Float64Array, Int64Array, downcast_integer_array};
use arrow::compute::kernels::bitwise::bitwise_not;
use arrow::datatypes::{DataType, Float64Type};
use datafusion::common::exec_err;

use super::define::Function;
use super::kinds::double;

const OF_ONE_DOUBLE: [&str; 19] = [
    "acos", "asin", "atan", "atanh", "cbrt", "cos", "cosh", "cot", "degrees", "exp", "ln", "log10",
    "log2", "radians", "sin", "sinh", "sqrt", "tan", "tanh",
];

pub(super) fn all() -> Vec<Function> {
    let mut all = Vec::from(OF_ONE_DOUBLE.map(|name| Function::named(name).takes(&[double])));
    all.extend([
        Function::named("atan2").takes(&[double, double]),
        power(),
        log(),
        sign(),
        bit_not(),
    ]);
    all.extend([hyperbolic("acosh", f64::acosh), hyperbolic("asinh", f64::asinh)]);
    all
}

fn power() -> Function {
    Function::named("power").takes(&[double, double]).gives(DataType::Float64).runs(|call| {
        let (base, exponent) = (call.values::<Float64Type>(0)?, call.values::<Float64Type>(1)?);
        call.each::<Float64Array, _>(|row| {
            let (base, exponent) = (base(row)?, exponent(row)?);
            Some(match base == 0.0 && exponent < 0.0 {
                true => exec_err!("zero raised to a negative power is undefined"),
                false => Ok(base.powf(exponent)),
            })
        })
    })
}

/// Through `log10`, so that `log(1000)` is 3 and not just under it.
fn log() -> Function {
    let log = Function::named("log").takes_optional(&[double], &[double]);
    log.gives(DataType::Float64).runs(|call| {
        let value = call.values::<Float64Type>(call.count() - 1)?;
        let base = (call.count() == 2).then(|| call.values::<Float64Type>(0)).transpose()?;
        call.each::<Float64Array, _>(|row| {
            let divisor = base.as_ref().map_or(Some(1.0), |base| base(row).map(f64::log10))?;
            Some(Ok(value(row)?.log10() / divisor))
        })
    })
}

/// Rust's overflow near the greatest float, where these differ from `ln(2x)` by nothing.
fn hyperbolic(name: &'static str, inverse: fn(f64) -> f64) -> Function {
    Function::named(name).takes(&[double]).runs(move |call| {
        let value = call.values::<Float64Type>(0)?;
        call.each::<Float64Array, _>(|row| {
            Some(Ok(match value(row)? {
                huge if huge.abs() > 1e300 => inverse(huge / 4.0) + 4_f64.ln().copysign(huge),
                other => inverse(other),
            }))
        })
    })
}

fn sign() -> Function {
    Function::named("sign").takes(&[double]).gives(DataType::Int64).runs(|call| {
        let value = call.values::<Float64Type>(0)?;
        let sign = |value: f64| Ok(i64::from(value > 0.0) - i64::from(value < 0.0));
        call.each::<Int64Array, _>(|row| value(row).map(sign))
    })
}

/// What `~` calls.
fn bit_not() -> Function {
    let whole = |given: &DataType| {
        given.is_integer().then(|| given.clone()).or(given.is_null().then_some(DataType::Int64))
    };
    let not = Function::named("bit_not")
        .takes(&[whole])
        .gives_by(|call| Ok(call.arg_fields[0].data_type().clone()));
    not.runs(|call| {
        let values = call.array(0)?;
        let values = values.as_ref();
        downcast_integer_array!(
            values => Ok(Arc::new(bitwise_not(values)?)),
            other => exec_err!("~ does not take {other}"),
        )
    })
}
