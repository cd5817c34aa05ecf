//! `now`, in microseconds and with a zone.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue, exec_err};
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, lit,
};

use crate::functions::kinds::zoned_timestamp;
use crate::types::UTC;

pub(in crate::functions) fn now() -> Arc<ScalarUDF> {
    Arc::new(Now(Signature::nullary(Volatility::Stable), ["current_timestamp".to_owned()]).into())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Now(Signature, [String; 1]);

impl ScalarUDFImpl for Now {
    fn name(&self) -> &str {
        "now"
    }

    fn aliases(&self) -> &[String] {
        &self.1
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(zoned_timestamp())
    }

    fn simplify(&self, none: Vec<Expr>, context: &SimplifyContext) -> Result<ExprSimplifyResult> {
        let Some(start) = context.query_execution_start_time() else {
            return Ok(ExprSimplifyResult::Original(none));
        };
        let start =
            ScalarValue::TimestampMicrosecond(Some(start.timestamp_micros()), Some(UTC.into()));
        Ok(ExprSimplifyResult::Simplified(lit(start)))
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        exec_err!("now() is not known here: it is fixed when a statement is planned")
    }
}
