//! Where a server is, and what a client shows it.

use std::net::IpAddr;
use std::time::Duration;

use tonic::metadata::AsciiMetadataValue;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Uri};
use veilql_protocol::{Fault, FaultKind, with_causes};

use crate::wire::{CONNECTION_WINDOW_BYTES, HTTP_FRAME_BYTES, PING_INTERVAL, STREAM_WINDOW_BYTES};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone, Default)]
pub struct Credentials {
    pub token: Option<String>,
    /// Lets the token travel beyond loopback without TLS.
    pub danger_plain_token: bool,
    /// The authorities to trust, in PEM, in place of the system's.
    pub authorities: Option<Vec<u8>>,
}

impl Credentials {
    /// The token as a header's value, if it may be sent there.
    pub fn bearer(&self, address: &Address) -> Result<Option<AsciiMetadataValue>, Fault> {
        let Some(token) = &self.token else { return Ok(None) };
        if !(address.tls || address.is_loopback() || self.danger_plain_token) {
            let why = "over grpc:// anyone on the way could read your token: use grpc+tls://, or give option `danger_plain_token`";
            return Err(Fault::new(FaultKind::Query, why));
        }
        let mut bearer: AsciiMetadataValue = (format!("Bearer {}", token.trim()).parse())
            .map_err(|_| Fault::new(FaultKind::Query, "a token is one line of ASCII"))?;
        bearer.set_sensitive(true);
        Ok(Some(bearer))
    }

    pub fn endpoint(&self, address: &Address) -> Result<Endpoint, Fault> {
        let failed =
            |error| Fault::unavailable(format!("cannot set up TLS: {}", with_causes(&error)));
        address.endpoint(self.authorities.clone()).map_err(failed)
    }
}

#[derive(Clone)]
pub struct Address {
    pub tls: bool,
    uri: Uri,
    /// `NAME:PORT`.
    pub authority: String,
}

impl Address {
    pub fn parse(url: &str) -> Option<Self> {
        let (tls, rest) = match url.split_once("://")? {
            ("grpc", rest) => (false, rest),
            ("grpc+tls", rest) => (true, rest),
            _ => return None,
        };
        let uri: Uri = format!("{}://{rest}", if tls { "https" } else { "http" }).parse().ok()?;
        let authority = format!("{}:{}", uri.host()?, uri.port_u16()?);
        // Anything more, such as a path or a password, would be ignored.
        (authority == rest.trim_end_matches('/')).then(|| Self {
            tls,
            uri,
            authority: authority.to_ascii_lowercase(),
        })
    }

    fn host(&self) -> &str {
        self.uri.host().unwrap_or_default().trim_matches(['[', ']'])
    }

    /// No other name counts, since where it leads is up to whoever answers for it.
    fn is_loopback(&self) -> bool {
        self.host().eq_ignore_ascii_case("localhost")
            || self.host().parse().is_ok_and(|ip: IpAddr| ip.to_canonical().is_loopback())
    }

    pub fn url(&self) -> String {
        format!("{}://{}", if self.tls { "grpc+tls" } else { "grpc" }, self.authority)
    }

    fn endpoint(&self, authorities: Option<Vec<u8>>) -> Result<Endpoint, tonic::transport::Error> {
        let endpoint = Endpoint::from(self.uri.clone())
            .connect_timeout(CONNECT_TIMEOUT)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_frame_size(HTTP_FRAME_BYTES)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_INTERVAL);
        if !self.tls {
            return Ok(endpoint);
        }
        let tls = ClientTlsConfig::new().domain_name(self.host()).timeout(CONNECT_TIMEOUT);
        endpoint.tls_config(match authorities {
            Some(pem) => tls.ca_certificate(Certificate::from_pem(pem)),
            None => tls.with_native_roots(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_leaves_the_machine_in_the_clear_only_if_that_is_asked_for() {
        let is_taken = |url, danger_plain_token| {
            let credentials =
                Credentials { token: Some("t".into()), danger_plain_token, ..Default::default() };
            credentials.bearer(&Address::parse(url).unwrap()).is_ok()
        };
        for near in ["grpc://127.0.0.2:1", "grpc://[::1]:1", "grpc://LocalHost:1"] {
            assert!(is_taken(near, false), "{near}");
        }
        for far in ["grpc://192.0.2.1:1", "grpc://localhost.example:1", "grpc://0.0.0.0:1"] {
            assert!(!is_taken(far, false) && is_taken(far, true), "{far}");
        }
    }

    #[test]
    fn an_address_is_a_name_and_a_port_and_no_more() {
        let url = |text| Address::parse(text).map(|address| address.url());
        assert_eq!(url("grpc://Host.Example:70/").unwrap(), "grpc://host.example:70");
        assert_eq!(url("grpc+tls://[::1]:70").unwrap(), "grpc+tls://[::1]:70");
        for wrong in [
            "grpc://h",
            "grpc://h:70/db",
            "grpc://u:p@h:70",
            "grpc://h:70?a",
            "grpc://",
            "http://h:70",
        ] {
            assert_eq!(url(wrong), None, "{wrong}");
        }
    }
}
