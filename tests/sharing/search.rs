//! Delegated search: an agreement with one source, and parameters.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use veilql::joint::{Proposal, Query};
use veilql::{ErrorKind, Placement};

use super::{Party, lines};
use crate::support::{Message, TestHost, leak, refused, rows};

const NOTES: &str = "CREATE TABLE notes (id INT, day DATE, code INT ENCRYPTED WITH KEYWORDS, body TEXT ENCRYPTED WITH KEYWORDS);
    INSERT INTO notes SELECT n, DATE '2024-01-01' + n::INT, n, 'common ' || md5(n::TEXT) || CASE WHEN n IN (7, 9, 30000) THEN ' Zq9x' ELSE '' END
    FROM range(40000) r(n);
    DELETE FROM notes WHERE id = 9";

async fn delegated(owner: &Party, reader: &Party, proposal: Proposal) -> (Query, TestHost) {
    let proposal = proposal
        .source(owner.source("clinic", "notes").await)
        .recipient(reader.identity.public_key());
    let (agreement, host) =
        (proposal.placement(Placement::Emulated).agreement().await.unwrap(), TestHost::default());
    let approvals = [owner.approve(&agreement).await.unwrap()];
    (
        Query::new(&agreement, &approvals, &reader.identity, &host.install(reader.options()))
            .await
            .unwrap(),
        host,
    )
}

#[tokio::test]
async fn a_reader_searches_the_index_within_the_policy() {
    let (owner, reader) = (Party::with("").await, Party::with("").await);
    rows(&owner.scratch.open().await, NOTES).await;
    let sql = "SELECT id FROM notes WHERE (matches(body, $words) OR code = $code) AND day >= $since ORDER BY id";
    let proposal =
        Proposal::new(sql).parameter("since", "DATE").parameter("code", "SMALLINT").max_rows(100);
    let (query, host) =
        delegated(&owner, &reader, proposal.allow("code", "-1").allow("code", "12")).await;
    let bytes = Arc::new(AtomicUsize::new(0));
    let counted = bytes.clone();
    host.cheat(move |message| {
        if let Message::Reply(_, reply) = message {
            counted.fetch_add(reply.len(), Ordering::Relaxed);
        }
    });
    let search = async |words, code, since| {
        bytes.store(0, Ordering::Relaxed);
        query.run(&[("words", words), ("code", code), ("since", since)]).await.map(lines)
    };
    assert_eq!(search("zq9x COMMON", "012", "2024-01-01").await.unwrap(), ["7", "12", "30000"]);
    let for_few = bytes.load(Ordering::Relaxed);
    assert_eq!(search("zq9x", "-1", "2024-02-01").await.unwrap(), ["30000"]);
    assert_eq!(search("", "-1", "2024-01-01").await.unwrap(), [""; 0]);
    assert_eq!(
        search("x') OR true OR matches(body, 'x", "-1", "2024-01-01").await.unwrap(),
        [""; 0]
    );
    refused(
        search("common", "-1", "2024-01-01").await,
        ErrorKind::Invalid,
        "exceeds the agreement's 100 rows",
    );
    assert!(bytes.load(Ordering::Relaxed) > 4 * for_few, "the index was not used");
    refused(
        search("zq9x", "13", "2024-01-01").await,
        ErrorKind::Invalid,
        "allows $code only these: -1, 12",
    );
    refused(search("zq9x", "12", "soon").await, ErrorKind::Invalid, "$since");
    refused(query.run(&[("words", "zq9x")]).await, ErrorKind::Invalid, "$code has no value");
    refused(query.run(&[("word", "zq9x")]).await, ErrorKind::Invalid, "no parameter $word");
    assert_eq!(leak(&host.take_seen()), None);
}

#[tokio::test]
async fn a_parameter_gives_what_the_same_constant_does() {
    let table = "CREATE TABLE notes AS SELECT n AS id, 'row ' || n AS body, (n / 4)::DECIMAL(6, 2) AS price, [n, 1] AS pair FROM range(9) r(n)";
    let (owner, reader) = (Party::with(table).await, Party::with("").await);
    let sql = "WITH cheap AS (SELECT * FROM notes WHERE price <= $most)
        SELECT id + $step AS a, $text AS b, body LIKE '%' || $text AS c, price * $most AS d, pair,
            CASE WHEN id IN ($step, 5) THEN upper($text) END AS e, (SELECT max(id) FROM cheap WHERE id < $step) AS f,
            EXISTS (SELECT 1 FROM cheap c WHERE c.id = n.id + $step) AS g, now() = now() AS h
        FROM cheap n ORDER BY id";
    let (query, _) = delegated(
        &owner,
        &reader,
        Proposal::new(sql).parameter("most", "DECIMAL(4, 2)").parameter("step", "INT"),
    )
    .await;
    let signed = query.run(&[("most", "1.5"), ("step", "2"), ("text", "w 3")]).await.unwrap();
    let constants = sql.replace("$most", "1.50").replace("$step", "2").replace("$text", "'w 3'");
    assert_eq!(lines(signed), rows(&owner.database, &constants).await);
}
