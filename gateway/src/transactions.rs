//! Flight SQL's transactions. Each is a session beside its connection's, and has an id of the same kind.

use arrow_flight::sql::{
    ActionBeginTransactionResult, ActionEndTransactionRequest, EndTransaction,
};
use bytes::Bytes;
use tonic::Status;
use veilql::Answer;
use veilql::service::Session;

use crate::call::{Call, malformed, status};
use crate::connections::Key;

impl Call<'_> {
    pub async fn begin_transaction(&self) -> Result<ActionBeginTransactionResult, Status> {
        let (connections, session) = (&self.gateway.connections, self.session.beside());
        session.sql("BEGIN", None).await.map_err(status)?;
        let id = connections.open();
        connections.keep(
            connections.find(&id, self.admitted.caller)?.0,
            session,
            self.connection,
        )?;
        Ok(ActionBeginTransactionResult { transaction_id: id.into() })
    }

    pub async fn end_transaction(
        &self,
        asked: ActionEndTransactionRequest,
    ) -> Result<Answer, Status> {
        let statement = match asked.action() {
            EndTransaction::Commit => "COMMIT",
            EndTransaction::Rollback => "ROLLBACK",
            EndTransaction::Unspecified => {
                return Err(malformed("it says neither commit nor roll back"));
            }
        };
        let (key, session) = self.transaction(&asked.transaction_id).ok_or_else(ended)?;
        let _turn = self.turn().await?;
        self.gateway.connections.close(key);
        session.sql(statement, None).await.map_err(status)
    }

    /// Where a statement with this transaction id, which may be empty, is to run. A driver goes on using
    /// a statement that it prepared in one transaction in its connection's next.
    pub fn session_for(&self, id: &Bytes) -> Result<Session, Status> {
        if id.is_empty() {
            return Ok(self.session.clone());
        }
        let session =
            self.transaction(id).map(|(_, session)| session).or_else(|| self.open_transaction());
        session.filter(Session::is_in_transaction).ok_or_else(ended)
    }

    /// ADBC's driver names no transaction for an ingest, which would then outlast a rollback.
    pub fn session_for_ingest(&self, id: Option<Bytes>) -> Result<Session, Status> {
        let open = self.open_transaction().filter(|_| id.is_none());
        open.map_or_else(|| self.session_for(&id.unwrap_or_default()), Ok)
    }

    fn open_transaction(&self) -> Option<Session> {
        self.gateway.connections.only_child(self.connection?).map(|it| self.under_role(&it))
    }

    fn transaction(&self, id: &[u8]) -> Option<(Key, Session)> {
        let (key, session) =
            self.gateway.connections.find(str::from_utf8(id).ok()?, self.admitted.caller).ok()?;
        Some((key, self.under_role(&session?)))
    }
}

fn ended() -> Status {
    Status::failed_precondition("that transaction has ended, or the gateway has restarted")
}
