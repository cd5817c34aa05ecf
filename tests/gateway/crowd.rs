//! Many clients at once, for a while.

use std::time::{Duration, Instant};

use futures::future::join_all;

use super::{Client, numbers};
use crate::server::table_of;
use crate::support::{GATEWAY_TOKEN, Scratch, Server};

const CLIENTS: i64 = 32;
const DURATION: Duration = Duration::from_secs(60);
/// Each round returns this much, so results that were kept would show within a few.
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
async fn a_minute_of_queries_and_loads_gives_right_answers_in_flat_memory() {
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

    for _ in 0..2 {
        join_all(members.iter_mut().map(Member::round)).await;
    }
    let (warm, start) = (resident(), Instant::now());
    let keep_on = async |member: &mut Member| {
        while start.elapsed() < DURATION || member.loads < 6 {
            member.round().await;
        }
    };
    join_all(members.iter_mut().map(keep_on)).await;

    let rounds: i64 = members.iter().map(|member| member.loads - 2).sum();
    let after = resident();
    println!("{rounds} rounds; MiB of gateway and host: {warm:?}, then {after:?}");
    for (warm, after) in warm.into_iter().zip(after) {
        let growth_mib = after.saturating_sub(warm).cast_signed();
        assert!(growth_mib < 64 + rounds / 4, "{warm} MiB, then {after}, after {rounds} rounds");
    }
}
