//! The check of a quote from real hardware.

use std::time::{Duration, UNIX_EPOCH};

use serde_json::{Value, json};
use veilql_cryptoboxes::attestation::{Appraiser, Policy};
use veilql_protocol::stage::Quote;

use super::sample::{MEASUREMENT, REPORT_DATA, THEN, policy_that_accepts, sample};

const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

#[test]
fn a_real_quote_passes_only_whole_in_date_and_within_the_policy() {
    let real = sample();
    let measurement = hex::encode(&real.bytes[MEASUREMENT]);
    let lenient = policy_that_accepts(&real);
    let appraise = |quote: &Quote, policy: &Value, time| {
        let appraiser = Appraiser::new(
            Policy::parse(policy.to_string().as_bytes()).unwrap().for_this_machine(),
        );
        let data = real.bytes[REPORT_DATA].try_into().unwrap();
        appraiser.appraise(quote, &data, false, UNIX_EPOCH + time).map_err(|fault| fault.message)
    };
    let attested = appraise(&real, &lenient, THEN).unwrap();
    assert_eq!(attested.advisories, ["INTEL-SA-00289", "INTEL-SA-00615"]);

    let mut altered = real.clone();
    altered.bytes[MEASUREMENT.start - 1] ^= 1;
    let improved = real.collateral.replace("ConfigurationAndSWHardeningNeeded", "UpToDate");
    let improved = Quote { collateral: improved, ..real.clone() };
    for (quote, policy, time, reason) in [
        (&real, &lenient, THEN + YEAR, "collateral has expired"),
        (&altered, &lenient, THEN, "does not verify"),
        (&improved, &lenient, THEN, "does not verify"),
        (&real, &json!({"measurements": [measurement]}), THEN, "TCB status"),
    ] {
        let refusal = appraise(quote, policy, time).unwrap_err();
        assert!(refusal.contains(reason), "{refusal}");
    }
}
