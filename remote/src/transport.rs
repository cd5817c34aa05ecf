//! Serves a Flight service on a guarded socket, and drains it.

use std::sync::Arc;
use std::time::Duration;

use arrow_flight::flight_service_server::{FlightService, FlightServiceServer};
use futures::FutureExt;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Server;
use tonic::{Request, Status};
use veilql_protocol::{Fault, with_causes};

use crate::Listener;
use crate::wire::{
    CALLS_PER_CONNECTION, CONNECTION_WINDOW_BYTES, HTTP_FRAME_BYTES, PING_INTERVAL,
    STREAM_WINDOW_BYTES,
};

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
    let server = Server::builder()
        .max_concurrent_streams(CALLS_PER_CONNECTION)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_frame_size(HTTP_FRAME_BYTES)
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .http2_keepalive_timeout(Some(PING_INTERVAL));
    let (server, connections) = listener.attach(server)?;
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
