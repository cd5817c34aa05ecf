//! The client's side of each call.

use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arrow_flight::flight_service_client::FlightServiceClient;
use async_trait::async_trait;
use bytes::Bytes;
use serde::de::DeserializeOwned;
use tonic::metadata::{AsciiMetadataValue, MetadataMap};
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Uri};
use tonic::{Code, Extensions, Request, Status};
use veilql_protocol::encoding::from_cbor;
use veilql_protocol::host::{Executed, Host, Listed, Output};
use veilql_protocol::name::{Directory, ObjectName};
use veilql_protocol::stage::{Offer, Owner, TrustedStage};
use veilql_protocol::{Fault, FaultKind, Id, PROTOCOL_VERSION, lock, with_causes};

use crate::remote_port::run_here;
use crate::wire::{
    CONNECTION_WINDOW_BYTES, Call, Down, HTTP_FRAME_BYTES, Incoming, Outgoing, PING_INTERVAL,
    STREAM_WINDOW_BYTES, Up, VERSION_HEADER, describe, out_of_turn,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// The most that a client takes in one message, whatever the server's own limit.
const MESSAGE_BYTES: usize = 2 << 30;

#[derive(Default)]
pub struct Credentials<'a> {
    pub token: Option<&'a str>,
    /// Lets the token travel beyond loopback without TLS.
    pub danger_plain_token: bool,
    /// The authorities to trust, in PEM, in place of the system's.
    pub authorities: Option<Vec<u8>>,
}

/// A host at a `grpc://` or `grpc+tls://` address. It connects when first used, and again after it
/// has lost the connection.
pub struct RemoteHost {
    url: String,
    flight: FlightServiceClient<Channel>,
    headers: MetadataMap,
}

impl RemoteHost {
    /// Must be called inside a Tokio runtime.
    pub fn at(url: &str, credentials: Credentials) -> Result<Self, Fault> {
        let address = Address::parse(url).ok_or_else(|| {
            let form = "a host's address is grpc://NAME:PORT or grpc+tls://NAME:PORT";
            Fault::new(FaultKind::Query, form)
        })?;
        let mut headers = MetadataMap::new();
        headers.insert(VERSION_HEADER, PROTOCOL_VERSION.into());
        if let Some(token) = credentials.token {
            if !(address.tls || address.is_loopback() || credentials.danger_plain_token) {
                let why = "over grpc:// anyone on the way could read your token: use grpc+tls://, or give option `danger_plain_token`";
                return Err(Fault::new(FaultKind::Query, why));
            }
            let mut bearer: AsciiMetadataValue = (format!("Bearer {}", token.trim()).parse())
                .map_err(|_| Fault::new(FaultKind::Query, "a token is one line of ASCII"))?;
            bearer.set_sensitive(true);
            headers.insert("authorization", bearer);
        }
        let endpoint = address.endpoint(credentials.authorities).map_err(|error| {
            Fault::unavailable(format!("cannot set up TLS: {}", with_causes(&error)))
        })?;
        let flight = FlightServiceClient::new(endpoint.connect_lazy());
        Ok(Self { url: address.url(), flight, headers })
    }

    /// The address, spelled in one way.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Asks the server's enclave to invite one job. Nothing in the offer has been checked.
    pub async fn offer(&self, owner: Owner, nonce: Id) -> Result<Offer, Fault> {
        only(self.call(Call::Offer { owner, nonce }, &[]).await?)
    }

    async fn call(&self, call: Call, uploads: &[Bytes]) -> Result<Vec<Bytes>, Fault> {
        let frames = Mutex::new(Vec::new());
        self.call_into(call, uploads, &frames).await?;
        Ok(std::mem::take(&mut lock(&frames)))
    }

    async fn call_into(
        &self,
        call: Call,
        uploads: &[Bytes],
        output: &dyn Output,
    ) -> Result<(), Fault> {
        let (outgoing, mut incoming) = self.start(call, uploads).await?;
        drop(outgoing);
        loop {
            match incoming.expect().await? {
                (Down::Frame, frame) => output.emit(frame).await?,
                (Down::End(fault), _) => return fault.map_or(Ok(()), Err),
                _ => return Err(out_of_turn()),
            }
        }
    }

    async fn start(
        &self,
        call: Call,
        uploads: &[Bytes],
    ) -> Result<(Outgoing<Up>, Incoming<Down>), Fault> {
        let (outgoing, sent) = Outgoing::new();
        outgoing.send(Up::Call(call), Bytes::new()).await?;
        let request = Request::from_parts(self.headers.clone(), Extensions::new(), sent);
        let response = self.flight.clone().do_exchange(request).await;
        let response = response.map_err(|status| self.refusal(&status))?;
        let mut incoming = Incoming::new(response.into_inner(), MESSAGE_BYTES);
        if !uploads.is_empty() {
            match incoming.expect().await? {
                (Down::Ready, _) => {}
                (Down::End(Some(fault)), _) => return Err(fault),
                _ => return Err(out_of_turn()),
            }
        }
        for upload in uploads {
            outgoing.send(Up::Upload, upload.clone()).await?;
        }
        Ok((outgoing, incoming))
    }

    fn refusal(&self, status: &Status) -> Fault {
        let (url, why) = (&self.url, describe(status));
        Fault::unavailable(match status.code() {
            Code::Unauthenticated | Code::FailedPrecondition => {
                format!("the host at {url} refused: {why}")
            }
            _ => format!("cannot reach a VeilQL host at {url}: {why}"),
        })
    }
}

#[async_trait]
impl Host for RemoteHost {
    async fn newest(&self, least: u64) -> Result<Option<u64>, Fault> {
        only(self.call(Call::Newest { least }, &[]).await?)
    }

    async fn list(&self, directory: Directory) -> Result<Vec<Listed>, Fault> {
        only(self.call(Call::List(directory), &[]).await?)
    }

    async fn get(&self, name: ObjectName) -> Result<Option<Bytes>, Fault> {
        Ok(self.call(Call::Get(name), &[]).await?.pop())
    }

    async fn create(&self, name: ObjectName, bytes: Bytes) -> Result<bool, Fault> {
        only(self.call(Call::Create(name), &[bytes]).await?)
    }

    async fn delete(&self, name: ObjectName) -> Result<(), Fault> {
        self.call(Call::Delete(name), &[]).await.map(drop)
    }

    async fn execute(
        &self,
        plan: Bytes,
        job: Bytes,
        stage: Option<Arc<dyn TrustedStage>>,
        output: Arc<dyn Output>,
    ) -> Result<Executed, Fault> {
        match stage {
            None => self.call_into(Call::RunInEnclave, &[plan, job], output.as_ref()).await?,
            Some(stage) => {
                let (requests, answers) = self.start(Call::FeedCaller, &[plan]).await?;
                run_here(stage.as_ref(), job, requests, answers, output).await?
            }
        }
        Ok(Executed { bytes_fetched: None })
    }
}

fn only<T: DeserializeOwned>(frames: Vec<Bytes>) -> Result<T, Fault> {
    let [frame] = frames.try_into().map_err(|_| out_of_turn())?;
    from_cbor(&frame)
}

struct Address {
    tls: bool,
    uri: Uri,
    authority: String,
}

impl Address {
    fn parse(url: &str) -> Option<Self> {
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

    fn url(&self) -> String {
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

    /// The channel is lazy, so nothing is reached.
    #[tokio::test]
    async fn a_token_leaves_the_machine_in_the_clear_only_if_that_is_asked_for() {
        let is_taken = |url, danger_plain_token| {
            let credentials =
                Credentials { token: Some("t"), danger_plain_token, ..Default::default() };
            RemoteHost::at(url, credentials).is_ok()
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
