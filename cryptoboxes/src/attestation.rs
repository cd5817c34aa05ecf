//! Decides whether an SGX quote is of an enclave that may have keys.
//!
//! `dcap-qvl` checks the signatures, the chain to Intel's root, revocation and dates, and finds the
//! platform's TCB level. What it then knows is held against a [`Policy`].

use std::time::{SystemTime, UNIX_EPOCH};

use dcap_qvl::verify::QuoteVerifier;
use dcap_qvl::{PckCertFlag, QuoteClaims, QuoteCollateralV3, QuotePolicy, TcbStatus};
use serde::{Deserialize, Deserializer};
use veilql_protocol::stage::Quote;
use veilql_protocol::{Fault, FaultKind};

/// Load value injection. The image's hardening answers it, and no policy waives it.
const LVI_ADVISORY: &str = "INTEL-SA-00334";
/// Stale data in MMIO and in the xAPIC. The standard library answers both, by the way in which it
/// copies to and from the host's memory.
const MITIGATED_ADVISORIES: [&str; 2] = ["INTEL-SA-00615", "INTEL-SA-00657"];
/// An enclave's attributes are 64 flags and then XFRM, the registers that it may use.
const DEBUG: u128 = 0b10;
/// INIT and MODE64BIT; x87, SSE and AVX.
const ATTRIBUTES: u128 = 0b101 | 0b111 << 64;
/// A loader may add these registers, which the image leaves alone.
const AVX_512: u128 = 0b1110_0000 << 64;
/// As in Intel's own appraisal. Where one of them matters, the TCB status says so.
const USUAL_CONFIGURATIONS: [&str; 3] = ["smt", "dynamic_platform", "cached_keys"];

/// Which enclaves and platforms a client accepts. `docs/sgx.md` describes each field.
#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    #[serde(deserialize_with = "present")]
    measurements: Option<Vec<Hex<32>>>,
    #[serde(deserialize_with = "present")]
    platforms: Option<Vec<Hex<16>>>,
    tcb_statuses: Vec<TcbStatus>,
    advisories: Vec<String>,
    configurations: Vec<String>,
    min_tcb_evaluation: u32,
    /// The platforms that pass if the policy lists none. `None` for any.
    #[serde(skip)]
    accepted: Option<Vec<String>>,
}

/// A null, as from a script that found no value, must not lift a restriction.
fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    field: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(field).map(Some)
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Hex<const N: usize>([u8; N]);

impl<const N: usize> TryFrom<String> for Hex<N> {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let mut bytes = [0; N];
        match hex::decode_to_slice(&text, &mut bytes) {
            Ok(()) => Ok(Self(bytes)),
            Err(_) => Err(format!("{text:?} is not {} hexadecimal digits", 2 * N)),
        }
    }
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            measurements: None,
            platforms: None,
            tcb_statuses: vec![TcbStatus::UpToDate, TcbStatus::SWHardeningNeeded],
            advisories: Vec::new(),
            configurations: USUAL_CONFIGURATIONS.map(str::to_owned).into(),
            min_tcb_evaluation: 0,
            accepted: Some(Vec::new()),
        }
    }
}

impl Policy {
    pub fn parse(json: &[u8]) -> Result<Self, Fault> {
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        // Serde would take a list as the fields in order.
        if !json.trim_ascii_start().starts_with(b"{") {
            return Err(Fault::new(FaultKind::Query, "a policy is a JSON object, in UTF-8"));
        }
        serde_json::from_slice(json).map_err(|error| Fault::new(FaultKind::Query, error))
    }

    pub fn names_images(&self) -> bool {
        self.measurements.is_some()
    }

    pub fn with_image(self, measurement: [u8; 32]) -> Self {
        Self { measurements: Some(vec![Hex(measurement)]), ..self }
    }

    /// With the PPIDs, in hexadecimal, of the platforms that the user has accepted.
    pub fn with_accepted(self, platforms: Vec<String>) -> Self {
        Self { accepted: Some(platforms), ..self }
    }

    /// For an enclave on the client's own machine, which is trusted.
    pub fn for_this_machine(self) -> Self {
        Self { accepted: None, ..self }
    }

    /// A genuine processor in an attacker's laboratory passes every other check.
    fn check_identity(&self, ppid: &[u8]) -> Result<(), Fault> {
        let name = hex::encode(ppid);
        match (&self.platforms, &self.accepted) {
            (Some(listed), _) if listed.iter().all(|id| ppid != id.0) => {
                Err(unlisted("the platform is", &[name], "platforms"))
            }
            (None, Some(accepted)) if !accepted.contains(&name) => Err(refusal(format!(
                "you have not accepted its platform; if the machine's operator confirms this PPID, run `veilql enclave accept {name}`"
            ))),
            _ => Ok(()),
        }
    }

    fn check_platform(&self, claims: &QuoteClaims, lvi_hardened: bool) -> Result<(), Fault> {
        let (tcb, pck) = (&claims.tcb, &claims.platform.pck);
        if tcb.eval_data_number < self.min_tcb_evaluation {
            return Err(refusal(format!(
                "the collateral is of TCB evaluation {}, and the policy asks for {} or later",
                tcb.eval_data_number, self.min_tcb_evaluation
            )));
        }
        if !self.tcb_statuses.contains(&tcb.status) {
            return Err(unlisted(
                "the platform's TCB status is",
                &[tcb.status.to_string()],
                "tcb_statuses",
            ));
        }
        if !lvi_hardened && tcb.advisory_ids.iter().any(|id| id == LVI_ADVISORY) {
            return Err(refusal(format!(
                "the platform is open to load value injection ({LVI_ADVISORY}), and the image is not hardened: build it with --lvi"
            )));
        }
        let is_answered = |id: &str| id == LVI_ADVISORY || MITIGATED_ADVISORIES.contains(&id);
        let open = |id: &&String| !is_answered(id) && !self.advisories.contains(id);
        let advisories: Vec<_> = tcb.advisory_ids.iter().filter(open).cloned().collect();
        if !advisories.is_empty() {
            return Err(unlisted("the platform is subject to", &advisories, "advisories"));
        }
        let flags = [
            ("smt", pck.smt_enabled),
            ("dynamic_platform", pck.dynamic_platform),
            ("cached_keys", pck.cached_keys),
        ];
        let configurations: Vec<_> = (flags.into_iter())
            .filter(|(_, flag)| *flag == PckCertFlag::True)
            .map(|(name, _)| name.to_owned())
            .filter(|name| !self.configurations.contains(name))
            .collect();
        if !configurations.is_empty() {
            return Err(unlisted("the platform has", &configurations, "configurations"));
        }
        self.check_identity(&pck.ppid)
    }
}

/// What an accepted quote showed.
#[derive(Debug)]
#[non_exhaustive]
pub struct Attested {
    pub measurement: [u8; 32],
    /// The PPID in the platform's certificate.
    pub platform: Vec<u8>,
    pub tcb_status: String,
    pub advisories: Vec<String>,
    pub lvi_hardened: bool,
}

pub struct Appraiser {
    policy: Policy,
    verifier: QuoteVerifier,
}

impl Appraiser {
    /// Trusts Intel's root certificate.
    pub fn new(policy: Policy) -> Self {
        Self::of(policy, QuoteVerifier::new_prod())
    }

    /// For tests. Whoever holds the root's key can forge any quote.
    #[cfg(feature = "test-hooks")]
    pub fn danger_with_root(policy: Policy, root: Vec<u8>) -> Self {
        Self::of(policy, QuoteVerifier::new(root))
    }

    fn of(policy: Policy, verifier: QuoteVerifier) -> Self {
        // `appraise` refuses a debug enclave, with a message of its own.
        Self { policy, verifier: verifier.allow_debug(true) }
    }

    /// `lvi_hardened` is the enclave's own word, which `report_data` must cover.
    pub fn appraise(
        &self,
        quote: &Quote,
        report_data: &[u8; 64],
        lvi_hardened: bool,
        now: SystemTime,
    ) -> Result<Attested, Fault> {
        let claims = self.authenticate(quote, now)?;
        let enclave = claims.report.as_sgx().ok_or_else(|| refusal("it is not of an enclave"))?;
        // The measurement does not cover these.
        let (attributes, miscselect) =
            (u128::from_le_bytes(enclave.attributes), enclave.misc_select);
        if attributes & DEBUG != 0 {
            return Err(refusal("the enclave is in debug mode, in which the host can read it"));
        }
        if attributes & !AVX_512 != ATTRIBUTES || miscselect != 0 {
            return Err(refusal(format!(
                "the enclave was loaded with other settings than its own: attributes {}, MISCSELECT {miscselect:#x}",
                hex::encode(enclave.attributes)
            )));
        }
        if !self.policy.measurements.iter().flatten().any(|known| known.0 == enclave.mr_enclave) {
            return Err(refusal(format!(
                "the enclave's measurement, {}, is not that of an expected image",
                hex::encode(enclave.mr_enclave)
            )));
        }
        if enclave.report_data != *report_data {
            return Err(refusal("it is replayed, or for another key than the one offered"));
        }
        self.policy.check_platform(&claims, lvi_hardened)?;
        Ok(Attested {
            measurement: enclave.mr_enclave,
            tcb_status: claims.tcb.status.to_string(),
            platform: claims.platform.pck.ppid,
            advisories: claims.tcb.advisory_ids,
            lvi_hardened,
        })
    }

    fn authenticate(&self, quote: &Quote, now: SystemTime) -> Result<QuoteClaims, Fault> {
        let collateral: QuoteCollateralV3 = serde_json::from_str(&quote.collateral)
            .map_err(|_| refusal("its collateral is malformed"))?;
        let now = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        let expired = || refusal("its collateral has expired: the host's PCCS must refresh it");
        let claims = (self.verifier)
            .verify_with_policy(&quote.bytes, collateral, now, &QuotePolicy::claims_only(now))
            .map_err(|error| match format!("{error:#}") {
                why if why.to_lowercase().contains("expired") => expired(),
                why => refusal(format!("it does not verify: {why}")),
            })?;
        if claims.earliest_expiration_date < now { Err(expired()) } else { Ok(claims) }
    }
}

fn unlisted(subject: &str, values: &[String], field: &str) -> Fault {
    refusal(format!("{subject} {}, which the policy's {field:?} does not list", values.join(", ")))
}

fn refusal(why: impl std::fmt::Display) -> Fault {
    Fault::integrity(format!("the SGX quote is refused: {why}"))
}
