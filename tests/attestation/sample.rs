//! A quote from real hardware, under Intel's root. It comes with the `dcap-qvl` package.

use std::time::Duration;

use serde_json::{Value, json};
use veilql_protocol::stage::Quote;

use crate::support::package_folder;

/// 1 July 2025, when its collateral was current.
pub const THEN: Duration = Duration::from_secs(1_751_328_000);
pub const MEASUREMENT: std::ops::Range<usize> = 112..144;
pub const REPORT_DATA: std::ops::Range<usize> = 368..432;

pub fn sample() -> Quote {
    let folder = package_folder("dcap-qvl").join("sample");
    Quote {
        bytes: std::fs::read(folder.join("sgx_quote")).unwrap(),
        collateral: std::fs::read_to_string(folder.join("sgx_quote_collateral.json")).unwrap(),
    }
}

pub fn policy_that_accepts(quote: &Quote) -> Value {
    json!({
        "measurements": [hex::encode(&quote.bytes[MEASUREMENT])],
        "tcb_statuses": ["ConfigurationAndSWHardeningNeeded"],
        "advisories": ["INTEL-SA-00289", "INTEL-SA-00615"],
    })
}
