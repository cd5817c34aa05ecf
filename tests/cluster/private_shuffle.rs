//! What the host sees of a shuffle.

use veilql::{Database, ErrorKind};

use crate::support::{MARK, PlayedCluster, Run, Scratch, cells, leak, refused, rows};

/// Of equal size. One key has 15% of `skewed`, all in its first split, and the whole of `lopsided`.
/// That split has a statement to itself, since a write need not keep its rows' order.
const TABLES: &str = "
    CREATE TABLE uniform AS SELECT v AS k, v FROM range(40000) r(v);
    CREATE TABLE skewed AS SELECT greatest(v, 5999) AS k, v FROM range(10000) r(v);
    INSERT INTO skewed SELECT v, v FROM range(10000, 40000) r(v);
    CREATE TABLE lopsided AS SELECT v / 39999 AS k, v FROM range(40000) r(v)";

/// One shuffles its rows, and one what its combiners leave. Each finds the commonest key's rows.
const QUERIES: [&str; 2] = [
    "SELECT max(n) FROM (SELECT count(v) OVER (PARTITION BY k) AS n FROM TABLE)",
    "SELECT max(n) FROM (SELECT count(v) AS n FROM TABLE GROUP BY k)",
];

type Watched = (Scratch, Database, std::sync::Arc<PlayedCluster>);

async fn watched(shuffle: &str) -> Watched {
    watched_with(shuffle, 10_000, TABLES).await
}

async fn watched_with(shuffle: &str, split_rows: usize, tables: &str) -> Watched {
    let scratch = Scratch::new();
    scratch.create_with(split_rows, tables).await;
    let (database, cluster) = PlayedCluster::open(&scratch).await;
    rows(&database, &format!("SET veilql.shuffle = '{shuffle}'")).await;
    (scratch, database, cluster)
}

/// The host's record of the query on the uniform table and on the skewed one.
async fn records(database: &Database, cluster: &PlayedCluster, query: &str) -> [Run; 2] {
    for (table, commonest) in [("uniform", "1"), ("skewed", "6000")] {
        assert_eq!(rows(database, &query.replace("TABLE", table)).await, [commonest]);
    }
    cluster.runs().try_into().unwrap()
}

/// By stage, the size of every message, in order, with each frame's receiver.
fn view(run: &Run) -> Vec<impl PartialEq + std::fmt::Debug> {
    let stages = run.attempts.iter().map(|tasks| {
        Vec::from_iter(tasks.iter().map(|task| {
            (
                Vec::from_iter(task.frames.iter().map(|(to, frame)| (*to, frame.len()))),
                task.report.len(),
            )
        }))
    });
    Vec::from_iter(stages)
}

/// A host's test for skew: whether any mapper's stream is twice as long as another.
fn looks_skewed(run: &Run) -> bool {
    let streams = run.attempts[0].iter().flat_map(|mapper| {
        let bytes =
            |reducer| mapper.frames.iter().filter(move |it| it.0 == reducer).map(|it| it.1.len());
        (0..4).map(move |reducer| bytes(reducer).sum::<usize>())
    });
    streams.clone().max().unwrap() > 2 * streams.min().unwrap()
}

#[tokio::test]
async fn the_ordinary_shuffle_tells_skewed_from_uniform() {
    let (_scratch, database, cluster) = watched("ordinary").await;
    for query in QUERIES {
        let runs = records(&database, &cluster, query).await;
        assert_eq!(runs.each_ref().map(looks_skewed), [false, true], "{query}");
    }
}

#[tokio::test]
async fn the_private_shuffle_does_not() {
    let (_scratch, database, cluster) = watched("private").await;
    for query in QUERIES {
        let [uniform, skewed] = records(&database, &cluster, query).await;
        assert_eq!(view(&uniform), view(&skewed), "{query}");
        assert_eq!(uniform.job_bytes, skewed.job_bytes);
        assert_eq!(Vec::from_iter(skewed.attempts.iter().map(Vec::len)), [4, 4, 4, 1]);
    }
}

#[tokio::test]
async fn skew_beyond_the_bound_is_run_again_and_the_receipt_says_so() {
    let (_scratch, database, cluster) = watched("private").await;
    let [uniform, _] = records(&database, &cluster, QUERIES[0]).await;
    let query = QUERIES[0].replace("TABLE", "lopsided");
    for reruns in [1, 0] {
        let output = database.sql(&query).await.unwrap();
        assert_eq!(cells(&output.batches), [["39999"]]);
        assert_eq!(output.receipt.to_string().contains("with larger bounds: 1"), reruns == 1);
        assert_eq!(output.receipt.cluster.unwrap().reruns_for_skew, reruns);
    }
    let [overflowed, larger, remembered] = cluster.runs().try_into().unwrap();
    // The host is not shown which task overflowed.
    assert_eq!(view(&overflowed)[..3], view(&uniform)[..3]);
    assert_ne!(view(&larger), view(&uniform));
    assert_eq!(view(&remembered), view(&larger));
}

#[tokio::test]
async fn groups_up_to_the_declared_number_are_hidden_and_cost_no_rerun() {
    let (_scratch, database, cluster) = watched("private").await;
    let reruns = async |groups, table| {
        rows(&database, &format!("SET veilql.shuffle_groups = {groups}")).await;
        let query = format!("SELECT count(*) OVER () FROM {table} GROUP BY k LIMIT 1");
        database.sql(&query).await.unwrap().receipt.cluster.unwrap().reruns_for_skew
    };
    assert_eq!([reruns(40_000, "uniform").await, reruns(40_000, "lopsided").await], [0, 0]);
    let [many, two] = cluster.runs().try_into().unwrap();
    assert_eq!(view(&many), view(&two));

    assert_eq!(reruns(100, "lopsided").await, 0);
    assert_ne!(view(&cluster.runs()[0]), view(&two));
    assert!(reruns(100, "uniform").await > 0);
}

#[tokio::test]
async fn a_text_of_32_bytes_is_within_the_first_bound() {
    let table = "CREATE TABLE t AS SELECT md5(v::TEXT) AS text FROM range(20000) r(v)";
    let (_scratch, database, _cluster) = watched_with("private", 5_000, table).await;
    let output = database.sql("SELECT text FROM t").await.unwrap();
    assert_eq!(output.receipt.cluster.unwrap().reruns_for_skew, 0);
}

#[tokio::test]
async fn padding_does_not_multiply_along_a_chain_of_joins() {
    let table = "CREATE TABLE t AS SELECT v FROM range(20000) r(v)";
    let (_scratch, database, cluster) = watched_with("private", 5_000, table).await;
    let bytes_sent = async |joins: usize| {
        let joined: String =
            (1..=joins).map(|it| format!(" JOIN t t{it} ON t{}.v + 1 = t{it}.v", it - 1)).collect();
        let count = rows(&database, &format!("SELECT count(*) FROM t t0{joined}")).await;
        assert_eq!(count, [(20_000 - joins).to_string()]);
        let tasks = cluster.runs().into_iter().flat_map(|run| run.attempts).flatten();
        tasks.flat_map(|task| task.frames).map(|(_, frame)| frame.len()).sum::<usize>()
    };
    let (one, five) = (bytes_sent(1).await, bytes_sent(5).await);
    assert!(five < 10 * one, "{one} and {five}");
}

#[tokio::test]
async fn only_the_ordinary_shuffle_shows_how_long_texts_are() {
    let table = "CREATE TABLE t AS SELECT v FROM range(20000) r(v)";
    for (shuffle, is_shown) in [("ordinary", true), ("private", false)] {
        let (_scratch, database, cluster) = watched_with(shuffle, 5_000, table).await;
        for length in [6, 30] {
            let texts = format!("SELECT DISTINCT lpad(v::TEXT, {length}, '0') AS text FROM t");
            let query = format!("SELECT max(length(text)) FROM ({texts})");
            assert_eq!(rows(&database, &query).await, [length.to_string()]);
        }
        let runs: [Run; 2] = cluster.runs().try_into().unwrap();
        let [short, long] = runs.each_ref().map(|run| {
            let frames = run.attempts[0].iter().flat_map(|mapper| &mapper.frames);
            frames.map(|it| it.1.len()).sum::<usize>()
        });
        assert_eq!(long > 2 * short, is_shown, "{short} and {long}");
        assert_eq!(view(&runs[0]) != view(&runs[1]), is_shown);
    }
}

#[tokio::test]
async fn nothing_is_shuffled_or_reported_in_the_clear() {
    let scratch = Scratch::new();
    scratch
        .create_with(
            50,
            &format!("CREATE TABLE t AS SELECT '{MARK}' || v AS {MARK} FROM range(200) r(v)"),
        )
        .await;
    let (database, cluster) = PlayedCluster::open(&scratch).await;
    for shuffle in ["ordinary", "private"] {
        let script = format!("SET veilql.shuffle = '{shuffle}'; SELECT DISTINCT {MARK} FROM t");
        assert_eq!(rows(&database, &script).await.len(), 200);
        let error = database.sql(&format!("SELECT DISTINCT {MARK}::INT FROM t")).await.unwrap_err();
        assert!(error.to_string().contains(MARK), "{error}");
    }
    let runs = cluster.runs();
    assert_eq!(runs.len(), 4);
    for task in runs.iter().flat_map(|run| run.attempts.iter().flatten()) {
        let messages = task.frames.iter().map(|it| &it.1).chain([&task.report]);
        assert_eq!(messages.filter_map(|bytes| leak(bytes)).next(), None);
    }
}

#[tokio::test]
async fn a_run_that_overflowed_gives_the_host_nothing_to_compare() {
    let (_scratch, database, cluster) = watched("private").await;
    let query = "SELECT v, count(v) OVER (PARTITION BY k % 2 + v / 30000 * v) FROM lopsided";
    assert_eq!(rows(&database, query).await.len(), 40_000);
    let result = |run: &Run| -> usize {
        run.attempts.last().unwrap()[0].frames.iter().map(|it| it.1.len()).sum()
    };
    let runs = cluster.runs();
    assert!(result(&runs[0]) < 1000 && result(runs.last().unwrap()) > 40_000);
}

#[tokio::test]
async fn an_overflow_counts_only_with_all_the_reports_of_its_stage() {
    let table = "CREATE TABLE t AS SELECT v, repeat('x', CASE WHEN v < 500 THEN 900 END) AS text FROM range(2000) r(v)";
    let (_scratch, database, cluster) = watched_with("private", 500, table).await;
    let query = "SELECT DISTINCT v, text FROM t";
    // A rerun with a larger bound would show that the withheld task was not the one.
    for withheld in 0..4 {
        cluster.cheat(move |mappers, _| mappers[withheld].report.clear());
        refused(database.sql(query).await, ErrorKind::Integrity, "missing for a task");
        let runs = cluster.runs();
        assert_eq!(view(&runs[0]), view(&runs[2]));
    }
    cluster.cheat(|_, _| {});
    assert!(database.sql(query).await.unwrap().receipt.cluster.unwrap().reruns_for_skew > 0);
}
