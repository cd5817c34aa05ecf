//! One call: whose it is, its session, its reply's headers, and its line in the log.

use std::net::SocketAddr;
use std::time::Instant;

use tokio::sync::SemaphorePermit;
use tonic::{Code, Request, Response, Status};
use veilql::service::Session;
use veilql::{Answer, ErrorKind};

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
        let (role, log) = (admitted.role.clone(), gateway.log.clone());
        let session = match session.flatten() {
            Some(kept) => kept.under(role, log),
            None => veilql::service::session(&gateway.database, role, log),
        };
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

    /// The token file may have changed since the session was kept.
    pub fn under_role(&self, session: &Session) -> Session {
        session.under(self.admitted.role.clone(), self.gateway.log.clone())
    }

    /// Keeps the connection's session, if the work has left anything in it.
    pub async fn run(
        &self,
        work: impl Future<Output = veilql::Result<Answer>>,
    ) -> Result<Answer, Status> {
        let (answer, session) = (work.await.map_err(status)?, &self.session);
        if session.has_settings() || session.has_temporary_tables() || session.is_in_transaction() {
            let key = self.connection.ok_or_else(|| {
                Status::failed_precondition(
                    "SET, BEGIN or a temporary table would not last: the client must return the gateway's cookie, or its authorization header",
                )
            })?;
            self.gateway.connections.keep(key, session.clone(), None)?;
        }
        Ok(answer)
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
