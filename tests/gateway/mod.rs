//! `veilql serve`, and its Flight SQL clients.

mod audit;
mod crowd;
mod failures;
mod roles;
mod stock_clients;
mod transactions;
mod views;

use arrow::array::RecordBatch;
use arrow_flight::FlightInfo;
use arrow_flight::error::FlightError;
use arrow_flight::sql::client::FlightSqlServiceClient;
use arrow_flight::sql::{
    CommandGetXdbcTypeInfo, CommandStatementIngest, TableDefinitionOptions, TableExistsOption,
    TableNotExistOption,
};
use futures::TryStreamExt;
use tonic::transport::Channel;
use tonic::{Code, Status};

use crate::support::{GATEWAY_TOKEN, Scratch, Server, cells};

pub struct Client(FlightSqlServiceClient<Channel>);

impl Client {
    pub async fn without_token(gateway: &Server) -> Self {
        let endpoint = Channel::from_shared(format!("http://{}", gateway.address())).unwrap();
        Self(FlightSqlServiceClient::new(endpoint.connect().await.unwrap()))
    }

    /// It carries no connection id.
    pub async fn without_id(gateway: &Server) -> Self {
        let mut client = Self::without_token(gateway).await;
        client.0.set_token(GATEWAY_TOKEN.to_owned());
        client
    }

    pub async fn of(gateway: &Server, token: &str) -> Self {
        let mut client = Self::without_token(gateway).await;
        client.0.handshake("", token).await.unwrap();
        client
    }

    async fn start(&mut self, sql: &str) -> Result<FlightInfo, Status> {
        self.0.execute(sql.to_owned(), None).await.map_err(status)
    }

    async fn fetch(&mut self, info: &FlightInfo) -> Result<Vec<RecordBatch>, Status> {
        let ticket = info.endpoint[0].ticket.clone().unwrap();
        self.0.do_get(ticket).await.map_err(status)?.try_collect().await.map_err(status)
    }

    pub async fn rows(&mut self, sql: &str) -> Vec<String> {
        let info = self.start(sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"));
        cells(&self.fetch(&info).await.unwrap()).iter().map(|row| row.join("|")).collect()
    }

    pub async fn refused(&mut self, sql: &str, code: Code, reason: &str) {
        let refusal = self.start(sql).await.expect_err(sql);
        assert!(refusal.code() == code && refusal.message().contains(reason), "{sql}: {refusal}");
    }

    async fn ingest(&mut self, table: &str, batch: RecordBatch) -> Result<i64, Status> {
        let batches = futures::stream::iter([Ok(batch)]);
        self.0.execute_ingest(append_to(table), batches).await.map_err(status)
    }
}

fn append_to(table: &str) -> CommandStatementIngest {
    let options = TableDefinitionOptions {
        if_not_exist: TableNotExistOption::Create.into(),
        if_exists: TableExistsOption::Append.into(),
    };
    CommandStatementIngest {
        table: table.to_owned(),
        table_definition_options: Some(options),
        ..CommandStatementIngest::default()
    }
}

/// A batch with one column, `v`.
fn numbers(values: impl IntoIterator<Item = i64>) -> RecordBatch {
    let values = arrow::array::Int64Array::from_iter_values(values);
    RecordBatch::try_from_iter([("v", std::sync::Arc::new(values) as _)]).unwrap()
}

fn status(error: FlightError) -> Status {
    match error {
        FlightError::Tonic(status) => *status,
        other => panic!("{other}"),
    }
}

/// A folder `db`, on which `script` has run.
fn database(script: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.run(&["init", "db"]).succeeded();
    scratch.sql(script).succeeded();
    scratch
}

#[tokio::test]
async fn every_listed_type_can_be_declared() {
    let scratch = database("SELECT 1");
    let gateway = Server::gateway(&scratch, "db", &[]);
    let mut client = Client::without_id(&gateway).await;
    let info = client.0.get_xdbc_type_info(CommandGetXdbcTypeInfo::default()).await.unwrap();
    let types = cells(&client.fetch(&info).await.unwrap());
    let columns: Vec<_> = types.iter().map(|row| format!("of_{0} {0}", row[0])).collect();
    client.rows(&format!("CREATE TABLE t ({})", columns.join(", "))).await;
    assert_eq!(client.rows("DESCRIBE t").await.len(), 13);
}
