//! A database, an honest client, and a victim whose host cheats.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use arrow::array::AsArray;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use futures::FutureExt;
use futures::channel::oneshot;
use veilql::{Database, ErrorKind, Integrity, Output, Placement};
use veilql_edp_runner::{Isolation, Supervisor};
use veilql_host::{LocalHost, Store};
use veilql_protocol::Id;
use veilql_protocol::name::ObjectName;
use veilql_remote::{Access, Listener, ServerLimits, Service, Tokens, serve};

use super::cheats::Cheater;
use crate::support::{BINARY, HOST_TOKEN, IMAGE, Scratch, TRUST_HOST, TestHost, rows};

pub const SPLIT_ROWS: usize = 18_000;
/// Uncompressed, so that splits and columns are alike in size, and one could pass for another.
const SETUP: &str = "
    CREATE TABLE t (a BIGINT NOT NULL, b BIGINT NOT NULL, k BOOLEAN ENCRYPTED WITH DET) WITH (compression = false);
    INSERT INTO t SELECT value, value * 7919 % 100003, true FROM generate_series(1, 18000)";
const MORE: &str = "
    CREATE TABLE u (a BIGINT NOT NULL, b BIGINT NOT NULL, k BOOLEAN ENCRYPTED WITH DET) WITH (compression = false);
    INSERT INTO u SELECT a * 2, a, k FROM t;
    INSERT INTO t SELECT a + 18000, b + 1, k FROM t;
    UPDATE t SET a = -a WHERE a <= 5;
    SET veilql.allow_weakening = true;
    CREATE TABLE notes (a BIGINT, body TEXT ENCRYPTED WITH KEYWORDS)
        AS SELECT a, concat('w', a % 2, ' m', a % 100, ' r', a) FROM u WHERE b <= 1000;
    INSERT INTO notes SELECT a + 1, replace(body, 'w0', 'w1') FROM notes;
    CREATE TABLE counter AS SELECT 0 AS n";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Statement {
    Scan,
    Join,
    Spill,
    Search,
    Write,
}

impl Statement {
    /// Each value of a query's result has the counter added, so that a stale one is wrong.
    fn sql(self) -> &'static str {
        match self {
            Self::Scan => "SELECT a + n FROM t, counter",
            Self::Join => {
                "SELECT sum(t.b - u.b) + max(n) FROM t JOIN u USING (a), counter WHERE t.k"
            }
            Self::Spill => {
                "SELECT sum(a * place::BIGINT) + (SELECT n FROM counter) FROM
                (SELECT a, row_number() OVER (ORDER BY b, a) AS place FROM t)"
            }
            // It takes lists from each level of an index, and the absence of some.
            Self::Search => {
                "SELECT a + n FROM notes, counter
                WHERE matches(body, 'w0') OR matches(body, 'w1 m4') OR matches(body, 'r8')"
            }
            Self::Write => "UPDATE counter SET n = n + (SELECT count(*) FROM t WHERE k AND a < 0)",
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Site {
    /// The host is in the client's process, where it also handles jobs, spills and outputs.
    InProcess,
    Loopback(Placement),
}

pub struct World {
    /// Those of `t`, now and earlier, of `u`, of `notes`, of `counter`, and of another database.
    pub splits: Vec<Id>,
    honest: Database,
    victim: Database,
    cheater: Arc<Mutex<Cheater>>,
    counter: i64,
    integrity: Integrity,
    /// With the counter at zero.
    answers: Vec<Vec<i64>>,
    _stop: oneshot::Sender<()>,
    _scratch: Scratch,
}

impl World {
    pub async fn new(site: Site) -> Self {
        let (scratch, foreign) = (Scratch::new(), Scratch::new());
        let honest = scratch.create_with(SPLIT_ROWS, &format!("{SETUP}; {MORE}")).await;
        foreign.create_with(SPLIT_ROWS, SETUP).await;
        let stolen = &foreign.objects_of_kind("sealed")[0];
        std::fs::copy(stolen, scratch.path("db/data").join(stolen.file_name().unwrap())).unwrap();
        let splits = scratch.objects_of_kind("sealed").into_iter().map(|path| {
            let name = path.strip_prefix(scratch.store()).unwrap().to_str().unwrap();
            ObjectName::parse(name).unwrap().data_id().unwrap()
        });

        let (host, cheater) = (TestHost::default(), Arc::new(Mutex::new(Cheater::new())));
        let (handler, watched) = (cheater.clone(), host.clone());
        host.cheat(move |message| {
            watched.take_seen();
            handler.lock().unwrap().handle(message);
        });
        let (stop, stopped) = oneshot::channel();
        let victim = match site {
            Site::InProcess => {
                Database::open(scratch.store(), &host.install(scratch.options(Placement::Client)))
                    .await
            }
            Site::Loopback(placement) => {
                let url = listen(&scratch, &host, stopped).await;
                Database::open(
                    url,
                    &scratch.options(placement).danger_trust_emulated().without_cache(),
                )
                .await
            }
        };
        let victim = victim.unwrap();
        // The host now has a plan with operators in it, to put in the place of others.
        rows(&victim, &format!("{TRUST_HOST}; SELECT count(*) FROM u WHERE k = true; SET veilql.integrity = 'default'"))
            .await;

        let mut answers = Vec::new();
        for statement in [Statement::Scan, Statement::Join, Statement::Spill, Statement::Search] {
            answers.push(values(&honest.sql(statement.sql()).await.unwrap()));
        }
        let splits = splits.collect();
        Self {
            splits,
            honest,
            victim,
            cheater,
            counter: 0,
            integrity: match site {
                Site::Loopback(Placement::Emulated) => Integrity::HostTrusted,
                _ => Integrity::Verified,
            },
            answers,
            _stop: stop,
            _scratch: scratch,
        }
    }

    pub fn cheater(&self) -> MutexGuard<'_, Cheater> {
        self.cheater.lock().unwrap()
    }

    /// A commit that the victim is yet to fetch. The two clients share their pins.
    pub async fn advance(&mut self) {
        rows(&self.honest, "UPDATE counter SET n = n + 1").await;
        self.counter += 1;
    }

    /// Panics unless the statement has its right effect, or fails an integrity check, which is
    /// returned.
    pub async fn run(&mut self, statement: Statement, trial: &str) -> Option<String> {
        let limit = if statement == Statement::Spill { "'1M'" } else { "'1G'" };
        let outcome = async {
            self.victim.sql(&format!("SET veilql.memory_limit = {limit}")).await?;
            self.victim.sql(statement.sql()).await
        };
        let outcome = outcome.await;
        if statement == Statement::Write {
            let now = values(&self.honest.sql("SELECT n FROM counter").await.unwrap())[0];
            let allowed: &[i64] = match &outcome {
                Ok(_) => &[5],
                Err(error) if error.to_string().contains("may or may not") => &[0, 5],
                Err(_) => &[0],
            };
            assert!(allowed.contains(&(now - self.counter)), "{trial}: a wrong write");
            self.counter = now;
        }
        match outcome {
            Ok(output) => {
                assert_eq!(output.receipt.integrity, self.integrity);
                let expected = self.answers.get(statement as usize).into_iter().flatten();
                let is_right = expected.map(|value| value + self.counter).eq(values(&output));
                assert!(is_right, "{trial}: a wrong answer");
                None
            }
            Err(error) => {
                assert_eq!(error.kind(), ErrorKind::Integrity, "{trial}: {error}");
                Some(error.to_string())
            }
        }
    }
}

/// Of the first column, in order.
fn values(output: &Output) -> Vec<i64> {
    let columns = output.batches.iter().map(|it| cast(it.column(0), &DataType::Int64).unwrap());
    let mut values: Vec<_> =
        columns.flat_map(|column| column.as_primitive::<Int64Type>().values().to_vec()).collect();
    values.sort_unstable();
    values
}

/// Serves the store through `host` until `stop`, and returns the address.
async fn listen(scratch: &Scratch, host: &TestHost, stop: oneshot::Receiver<()>) -> String {
    let honest = LocalHost::new(Store::folder(&scratch.store()).unwrap(), None).unwrap();
    let (host, (ready, url)) = (host.wrap(Arc::new(honest)), oneshot::channel());
    let serving = async move {
        let enclave =
            Supervisor::new(BINARY.into(), IMAGE.clone(), 2, Isolation::Emulated).unwrap();
        let service = Service::new(
            host,
            Some(enclave),
            ServerLimits { message_bytes: 64 << 20, concurrency: 4 },
        );
        let tokens = Tokens::parse(HOST_TOKEN).unwrap();
        let access = Access { tls: None, danger_unprotected: false };
        let listener = Listener::bind(([127, 0, 0, 1], 0).into(), access).await.unwrap();
        let ready = |url: &str| ready.send(url.to_owned()).unwrap();
        serve(listener, service.endpoint(tokens), ready, stop.map(drop), Duration::ZERO).await
    };
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.enable_all().thread_stack_size(64 << 20).build().unwrap();
    std::thread::spawn(move || runtime.block_on(serving));
    url.await.unwrap()
}
