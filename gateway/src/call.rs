//! One call: whose it is, its session, its reply's headers, and its line in the log.

use std::net::SocketAddr;
use std::time::Instant;

use arrow::array::RecordBatch;
use tokio::sync::SemaphorePermit;
use tonic::{Code, Request, Response, Status};
use veilql::service::Session;
use veilql::{ErrorKind, Output};

use crate::Gateway;
use crate::callers::Admitted;
use crate::connections::{COOKIE, Key};

/// gRPC carries an error's text in a header, and clients drop the connection at a long one.
const LONGEST_ERROR: usize = 1500;

pub(crate) struct Call<'a> {
    pub gateway: &'a Gateway,
    pub session: Session,
    pub admitted: Admitted,
    /// `None` on a client's first call, and on all of one that carries no id.
    pub connection: Option<Key>,
    kind: &'static str,
    peer: Option<SocketAddr>,
    start: Instant,
    outcome: Code,
}

impl<'a> Call<'a> {
    pub fn begin<T>(
        gateway: &'a Gateway,
        kind: &'static str,
        request: &Request<T>,
    ) -> Result<Self, Status> {
        let admitted = request.extensions().get::<Admitted>().cloned();
        let admitted = admitted.ok_or_else(|| Status::internal("the call was not admitted"))?;
        let found = admitted.connection.as_ref();
        let found = found.map(|id| gateway.connections.find(id, admitted.caller)).transpose()?;
        let (connection, session) = found.unzip();
        let session = session.flatten().unwrap_or_else(|| {
            veilql::service::session(&gateway.database, admitted.role.clone(), gateway.log.clone())
        });
        let (peer, start) = (request.remote_addr(), Instant::now());
        Ok(Self {
            gateway,
            session,
            admitted,
            connection,
            kind,
            peer,
            start,
            outcome: Code::Cancelled,
        })
    }

    pub async fn turn(&self) -> Result<SemaphorePermit<'a>, Status> {
        self.gateway.turns.acquire().await.map_err(internal)
    }

    pub async fn sql(&self, text: &str, parameters: Option<RecordBatch>) -> Result<Output, Status> {
        let output = self.session.sql(text, parameters).await.map_err(status)?;
        if self.session.has_settings() {
            let key = self.connection.ok_or_else(|| {
                Status::failed_precondition(
                    "SET would not last: the client must return the gateway's cookie, or its authorization header",
                )
            })?;
            self.gateway.connections.keep(key, self.session.clone())?;
        }
        Ok(output)
    }

    /// Offers a new client its connection's id in both ways: JDBC keeps cookies, and ADBC takes up
    /// an authorization header.
    pub fn finish<T>(mut self, outcome: Result<T, Status>) -> Result<Response<T>, Status> {
        self.outcome = outcome.as_ref().map_or_else(Status::code, |_| Code::Ok);
        let mut response = Response::new(outcome?);
        if self.connection.is_none() {
            let id = self.gateway.connections.open();
            let bearer = format!("Bearer {} {id}", self.admitted.token);
            for (name, value) in
                [("set-cookie", format!("{COOKIE}={id}")), ("authorization", bearer)]
            {
                response.metadata_mut().insert(name, value.parse().map_err(internal)?);
            }
        }
        Ok(response)
    }
}

/// The log has an error's code and not its text, which may quote values.
impl Drop for Call<'_> {
    fn drop(&mut self) {
        let peer = self.peer.map(tracing::field::display);
        let (who, ms) = (self.admitted.role.name.as_str(), self.start.elapsed().as_millis());
        tracing::info!(peer, who, ms, outcome = ?self.outcome, "{}", self.kind);
    }
}

pub(crate) fn status(error: veilql::Error) -> Status {
    let (code, prefix) = match error.kind() {
        ErrorKind::Invalid => (Code::InvalidArgument, ""),
        ErrorKind::Integrity => (Code::DataLoss, "integrity check failed: "),
        ErrorKind::Denied => (Code::PermissionDenied, ""),
        ErrorKind::Conflict => (Code::Aborted, ""),
        ErrorKind::Memory => (Code::ResourceExhausted, ""),
        ErrorKind::Unavailable => (Code::Unavailable, ""),
        _ => (Code::Internal, ""),
    };
    let mut message = format!("{prefix}{error}");
    if message.len() > LONGEST_ERROR {
        message.truncate(message.floor_char_boundary(LONGEST_ERROR));
        message.push_str("...");
    }
    Status::new(code, message)
}

pub(crate) fn internal(error: impl ToString) -> Status {
    Status::internal(error.to_string())
}

pub(crate) fn malformed(error: impl std::fmt::Display) -> Status {
    Status::invalid_argument(format!("the request is malformed: {error}"))
}
