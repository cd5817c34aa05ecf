//! Many clients at once.

use futures::future::join_all;

use super::{Client, numbers};
use crate::server::table_of;
use crate::support::{GATEWAY_TOKEN, Scratch, Server};

const CLIENTS: i64 = 32;
const WARM_UP_ROUNDS: i64 = 3;
const ROUNDS: i64 = 6;
/// Each round of each client returns this much, so results that were kept would take 192 MiB.
const RESULT_BYTES: usize = 1 << 20;

struct Member {
    client: Client,
    number: i64,
    loads: i64,
}

impl Member {
    async fn round(&mut self) {
        let (client, number, k) = (&mut self.client, self.number, self.number % 9 + 1);
        let sum = client.rows(&format!("SELECT sum(v) FROM t WHERE k = {k}")).await;
        assert_eq!(sum, [(49_500 + 100 * k).to_string()]);
        let wide = format!("SELECT repeat(CAST(k AS TEXT), {RESULT_BYTES}) FROM t WHERE v = {k}");
        assert!(client.rows(&wide).await == [k.to_string().repeat(RESULT_BYTES)]);

        let own = format!("own{number}");
        assert_eq!(client.ingest(&own, numbers([number; 10])).await.unwrap(), 10);
        self.loads += 1;
        let total = client.rows(&format!("SELECT sum(v) FROM {own}")).await;
        assert_eq!(total, [(self.loads * 10 * number).to_string()]);
    }
}

#[tokio::test]
async fn queries_and_loads_at_once_give_right_answers_in_flat_memory() {
    let scratch = Scratch::new();
    let host = Server::start(&scratch, &["--enclave", "emulated"]);
    scratch.run(&["init", &host.url]).succeeded();
    scratch.sql(&table_of(1000)).succeeded();
    let stage = ["--enclave", "emulated", "--danger-trust-emulated"];
    let gateway = Server::gateway(&scratch, &host.url, &stage);
    let member = async |number| Member {
        client: Client::of(&gateway, GATEWAY_TOKEN).await,
        number,
        loads: 0,
    };
    let mut members = join_all((0..CLIENTS).map(member)).await;
    let resident = || [&gateway, &host].map(|server| server.usage().resident_mib());

    for _ in 0..WARM_UP_ROUNDS {
        join_all(members.iter_mut().map(Member::round)).await;
    }
    let warm = resident();
    let keep_on = async |member: &mut Member| {
        for _ in 0..ROUNDS {
            member.round().await;
        }
    };
    join_all(members.iter_mut().map(keep_on)).await;
    let after = resident();
    assert!(warm.iter().zip(&after).all(|(warm, after)| *after < warm + 64), "{warm:?}, {after:?}");

    // No load was lost or committed twice, and the log has two entries for each of a round's calls.
    let rounds = usize::try_from(CLIENTS * (WARM_UP_ROUNDS + ROUNDS)).unwrap();
    let history = scratch.open().await.history().await.unwrap();
    assert_eq!(history.iter().filter(|commit| commit.rows == Some(10)).count(), rounds);
    assert_eq!(scratch.run(&["audit", "db"]).succeeded().out.lines().count(), 8 * rounds);
}
