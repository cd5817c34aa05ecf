//! The client's side of each call.

use std::sync::{Arc, Mutex};

use arrow_flight::flight_service_client::FlightServiceClient;
use async_trait::async_trait;
use bytes::Bytes;
use serde::de::DeserializeOwned;
use tonic::metadata::MetadataMap;
use tonic::transport::Channel;
use tonic::{Code, Extensions, Request, Status};
use veilql_protocol::encoding::from_cbor;
use veilql_protocol::host::{Executed, Host, Listed, Output};
use veilql_protocol::name::{Directory, ObjectName};
use veilql_protocol::stage::{Offer, Owner, TrustedStage};
use veilql_protocol::{Fault, FaultKind, Id, PROTOCOL_VERSION, lock};

use crate::address::{Address, Credentials};
use crate::remote_port::run_here;
use crate::wire::{Call, Down, Incoming, Outgoing, Up, VERSION_HEADER, describe, out_of_turn};

/// The most that a client takes in one message, whatever the server's own limit.
const MESSAGE_BYTES: usize = 2 << 30;

/// A host at a `grpc://` or `grpc+tls://` address. It connects when first used, and again after it
/// has lost the connection.
pub struct RemoteHost {
    url: String,
    flight: FlightServiceClient<Channel>,
    headers: MetadataMap,
}

impl RemoteHost {
    /// Must be called inside a Tokio runtime.
    pub fn at(url: &str, credentials: &Credentials) -> Result<Self, Fault> {
        let address = Address::parse(url).ok_or_else(|| {
            let form = "a host's address is grpc://NAME:PORT or grpc+tls://NAME:PORT";
            Fault::new(FaultKind::Query, form)
        })?;
        let mut headers = MetadataMap::new();
        headers.insert(VERSION_HEADER, PROTOCOL_VERSION.into());
        if let Some(bearer) = credentials.bearer(&address)? {
            headers.insert("authorization", bearer);
        }
        let endpoint = credentials.endpoint(&address)?;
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
