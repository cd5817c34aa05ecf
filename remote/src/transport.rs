//! Serves a Flight service on a guarded socket, and drains it.

use std::sync::Arc;
use std::time::Duration;

use arrow_flight::flight_service_server::{FlightService, FlightServiceServer};
use futures::FutureExt;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Identity, Server, ServerTlsConfig};
use tonic::{Request, Status};
use veilql_protocol::{Fault, with_causes};

use crate::wire::{
    CALLS_PER_CONNECTION, CONNECTION_WINDOW_BYTES, HTTP_FRAME_BYTES, PING_INTERVAL,
    STREAM_WINDOW_BYTES,
};
use crate::{Listener, TlsIdentity};

/// A Flight service that decides whom it serves.
pub trait Guarded: FlightService {
    /// Sees each call's headers before any of its body is read.
    fn admit(&self, call: Request<()>) -> Result<Request<()>, Status>;

    fn largest_grpc_message(&self) -> usize;
}

/// Gives `ready` the server's address, and serves until `stop`. Then it takes no new call, and
/// gives those under way `grace` to finish.
pub async fn serve(
    listener: Listener,
    service: impl Guarded,
    ready: impl FnOnce(&str),
    stop: impl Future<Output = ()>,
    grace: Duration,
) -> Result<(), Fault> {
    let url = listener.url();
    let Listener { socket, access, .. } = listener;
    let mut server = Server::builder()
        .max_concurrent_streams(CALLS_PER_CONNECTION)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_frame_size(HTTP_FRAME_BYTES)
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .http2_keepalive_timeout(Some(PING_INTERVAL));
    if let Some(TlsIdentity { certificate, key }) = access.tls {
        let tls = ServerTlsConfig::new().identity(Identity::from_pem(certificate, key));
        server = server.tls_config(tls.timeout(PING_INTERVAL)).map_err(|error| {
            let why = with_causes(&error);
            Fault::unavailable(format!("cannot use the TLS certificate and key: {why}"))
        })?;
    }
    let service = Arc::new(service);
    let flight = FlightServiceServer::from_arc(service.clone())
        .max_decoding_message_size(service.largest_grpc_message());
    let endpoint = InterceptedService::new(flight, move |call: Request<()>| {
        let peer = call.remote_addr().map(tracing::field::display);
        service.admit(call).inspect_err(|refusal| {
            if refusal.code() == tonic::Code::Unauthenticated {
                tracing::warn!(peer, "token refused");
            }
        })
    });

    let stop = stop.inspect(|()| tracing::info!("draining")).shared();
    let connections = TcpIncoming::from(socket).with_nodelay(Some(true));
    let serving = server.serve_with_incoming_shutdown(endpoint, connections, stop.clone());
    tracing::info!("listening on {url}");
    ready(&url);
    tokio::select! {
        served = serving => served.map_err(|error| Fault::unavailable(with_causes(&error))),
        () = stop.then(|()| tokio::time::sleep(grace)) => {
            Err(Fault::unavailable("calls were still under way when the time to drain ran out"))
        }
    }
}
