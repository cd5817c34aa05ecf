//! Holds a recipient's values to the agreement. They come as text, so that the enclave parses no Arrow
//! data of a recipient's making.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, StringViewArray};
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use veilql_exec::fault_of;
use veilql_protocol::agreement::Parameter;
use veilql_protocol::{Fault, FaultKind};

/// One for each of `parameters`.
pub fn values(
    parameters: &[Parameter],
    given: &BTreeMap<String, String>,
) -> Result<Vec<ScalarValue>, Fault> {
    let refused = |why: String| Fault::new(FaultKind::Query, why);
    if let Some(name) = given.keys().find(|name| parameters.iter().all(|it| it.name != **name)) {
        return Err(refused(format!("the agreement has no parameter ${name}")));
    }
    let value = |Parameter { name, data_type, one_of }: &Parameter| {
        let data_type: DataType = data_type.parse().map_err(Fault::internal)?;
        let typed = |text: &String| {
            let text = Arc::new(StringViewArray::from_iter_values([text])) as ArrayRef;
            let value = veilql_dialect::cast(&text, &data_type);
            let value = value.and_then(|it| ScalarValue::try_from_array(&it, 0));
            value.map_err(|error| refused(format!("${name}: {}", fault_of(&error))))
        };
        let value =
            typed(given.get(name).ok_or_else(|| refused(format!("${name} has no value")))?)?;
        match one_of {
            Some(allowed) if !allowed.iter().any(|it| typed(it).as_ref() == Ok(&value)) => Err(
                refused(format!("the agreement allows ${name} only these: {}", allowed.join(", "))),
            ),
            _ => Ok(value),
        }
    };
    parameters.iter().map(value).collect()
}
