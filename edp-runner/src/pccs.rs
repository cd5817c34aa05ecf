//! Fetches a quote's collateral from a PCCS, which is a cache of Intel's certification service, or
//! from that service itself.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use bytes::Bytes;
use dcap_qvl::quote::Quote;
use dcap_qvl::{QuoteCollateralV3, intel};
use percent_encoding::percent_decode;
use reqwest::header::HeaderMap;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::Mutex;
use veilql_protocol::{Fault, with_causes};

const API: &str = "/sgx/certification/v4";
const INTEL_SERVICE: &str = "https://api.trustedservices.intel.com";
/// Where Intel's root certificate says that its revocation list is. Only a PCCS serves it in the API.
const INTEL_ROOT_CRL: &str = "https://certificates.trustedservices.intel.com/IntelSGXRootCA.der";
const ROOT_CRL: &str = "rootcacrl";
const TIMEOUT: Duration = Duration::from_secs(30);
/// Collateral lasts a month, but a revocation should be seen soon.
const KEPT_FOR: Duration = Duration::from_secs(600);

pub struct Pccs {
    base: String,
    http: reqwest::Client,
    kept: Mutex<HashMap<Platform, (Instant, String)>>,
}

/// A platform's family, and its certificate's issuer.
type Platform = (String, &'static str);

impl Pccs {
    /// At `VEILQL_PCCS`. Reaches nothing yet.
    pub fn from_environment() -> Result<Self, Fault> {
        let url = std::env::var("VEILQL_PCCS").map_err(|_| {
            Fault::unavailable("set VEILQL_PCCS to the address of a PCCS, which serves collateral")
        })?;
        // A PCCS usually signs its own certificate. All that it serves is signed by Intel, and is
        // checked by each client, so the connection is trusted for nothing.
        let http = reqwest::Client::builder().danger_accept_invalid_certs(true).timeout(TIMEOUT);
        Ok(Self {
            base: url.trim_end_matches('/').trim_end_matches(API).to_owned(),
            http: http.build().map_err(Fault::unavailable)?,
            kept: Mutex::default(),
        })
    }

    /// Fetches the collateral that is the same for every platform.
    pub async fn check(&self) -> Result<String, Fault> {
        self.get(ROOT_CRL).await?;
        self.get("qe/identity").await?.signed().map(|_| format!("the PCCS at {}", self.base))
    }

    pub(crate) async fn collateral(&self, quote: &[u8]) -> Result<String, Fault> {
        let platform = Quote::parse(quote).and_then(|quote| {
            let family = hex::encode_upper(intel::quote_fmspc(&quote)?);
            Ok((family, intel::quote_ca(&quote)?.as_id_str()))
        });
        let platform = platform.map_err(|error| {
            Fault::unavailable(format!(
                "the quote has no PCK certificate ({error}): AESM needs libsgx-dcap-default-qpl"
            ))
        })?;
        let mut kept = self.kept.lock().await;
        if let Some((_, fresh)) = kept.get(&platform).filter(|(at, _)| at.elapsed() < KEPT_FOR) {
            return Ok(fresh.clone());
        }
        let fetched = self.fetch(&platform.0, platform.1).await?;
        let fetched = serde_json::to_string(&fetched).map_err(Fault::internal)?;
        kept.insert(platform, (Instant::now(), fetched.clone()));
        Ok(fetched)
    }

    async fn fetch(&self, family: &str, issuer: &str) -> Result<QuoteCollateralV3, Fault> {
        let root_crl = self.get(ROOT_CRL).await?;
        let pck_crl = self.get(&format!("pckcrl?ca={issuer}&encoding=der")).await?;
        let tcb = self.get(&format!("tcb?fmspc={family}")).await?;
        let identity = self.get("qe/identity").await?;
        let (tcb_info, tcb_info_signature) = tcb.signed()?;
        let (qe_identity, qe_identity_signature) = identity.signed()?;
        Ok(QuoteCollateralV3 {
            root_ca_crl: root_crl.der(),
            pck_crl: pck_crl.der(),
            pck_crl_issuer_chain: pck_crl.issuer_chain()?,
            tcb_info,
            tcb_info_signature,
            tcb_info_issuer_chain: tcb.issuer_chain()?,
            qe_identity,
            qe_identity_signature,
            qe_identity_issuer_chain: identity.issuer_chain()?,
            pck_certificate_chain: None,
        })
    }

    async fn get(&self, resource: &str) -> Result<Reply, Fault> {
        let reply = async {
            let sent = self.http.get(address(&self.base, resource)).send().await?;
            let response = sent.error_for_status()?;
            Ok(Reply { headers: response.headers().clone(), body: response.bytes().await? })
        };
        reply.await.map_err(|error: reqwest::Error| {
            Fault::unavailable(format!("cannot use the PCCS: {}", with_causes(&error)))
        })
    }
}

fn address(base: &str, resource: &str) -> String {
    match (base, resource) {
        (INTEL_SERVICE, ROOT_CRL) => INTEL_ROOT_CRL.to_owned(),
        _ => format!("{base}{API}/{resource}"),
    }
}

struct Reply {
    headers: HeaderMap,
    body: Bytes,
}

impl Reply {
    /// Some servers send DER in hexadecimal.
    fn der(&self) -> Vec<u8> {
        hex::decode(self.body.trim_ascii()).unwrap_or_else(|_| self.body.to_vec())
    }

    /// Each resource has its own name for this header.
    fn issuer_chain(&self) -> Result<String, Fault> {
        let found = self.headers.iter().find(|(name, _)| name.as_str().ends_with("-issuer-chain"));
        let (_, chain) = found.ok_or_else(malformed)?;
        Ok(percent_decode(chain.as_bytes()).decode_utf8_lossy().into_owned())
    }

    /// A statement, byte for byte, and its signature.
    fn signed(&self) -> Result<(String, Vec<u8>), Fault> {
        #[derive(Deserialize)]
        struct Signed {
            #[serde(alias = "tcbInfo", alias = "enclaveIdentity")]
            statement: Box<RawValue>,
            signature: String,
        }
        let signed: Signed = serde_json::from_slice(&self.body).map_err(|_| malformed())?;
        let signature = hex::decode(signed.signature).map_err(|_| malformed())?;
        Ok((signed.statement.get().to_owned(), signature))
    }
}

fn malformed() -> Fault {
    Fault::unavailable("the server at VEILQL_PCCS does not answer as a PCCS does")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_intels_own_service_has_the_roots_list_elsewhere() {
        let cache = "https://pccs.example";
        assert_eq!(address(cache, ROOT_CRL), "https://pccs.example/sgx/certification/v4/rootcacrl");
        assert!(address(INTEL_SERVICE, ROOT_CRL).ends_with("/IntelSGXRootCA.der"));
        assert!(address(INTEL_SERVICE, "qe/identity").starts_with(INTEL_SERVICE));
    }
}
