//! Where operators run if the host is trusted.

use veilql::{Database, Integrity, Placement};

use crate::support::{Scratch, TRUST_HOST, cells, rows};

const SCHEMA: &str = "
    CREATE TABLE staff (id BIGINT ENCRYPTED WITH DET(person), dept TEXT ENCRYPTED WITH DET,
        email TEXT ENCRYPTED WITH DET LOWER, age INT ENCRYPTED WITH OPE, salary DECIMAL(12,2), site TEXT PLAIN);
    CREATE TABLE badges (owner INT ENCRYPTED WITH DET(person), code BIGINT ENCRYPTED WITH DET);
    INSERT INTO staff VALUES (1, 'law', 'Ann@Example.org', 28, 10, 'north'), (2, 'law', 'ann@example.ORG', 40, 20, 'south');
    INSERT INTO badges VALUES (1, 2)";

async fn database(scratch: &Scratch, placement: Placement) -> Database {
    let database = scratch.create(placement).await;
    rows(&database, &format!("{SCHEMA}; {TRUST_HOST}")).await;
    database
}

/// Tokens differ with the keys.
fn without_tokens(plan: &str) -> String {
    let masked = |word: &str| match word.split_once("...") {
        Some((_, after)) => format!("<token>{after}"),
        None => word.to_owned(),
    };
    plan.split(' ').map(masked).collect::<Vec<_>>().join(" ")
}

#[tokio::test]
async fn the_filter_runs_on_the_host_and_the_average_in_the_enclave() {
    let scratch = Scratch::new();
    let database = database(&scratch, Placement::Emulated).await;
    let query = "SELECT dept, avg(salary) FROM staff WHERE age BETWEEN 25 AND 30 GROUP BY dept";
    let plans = rows(&database, &format!("EXPLAIN {query}"))
        .await
        .into_iter()
        .map(|row| row.replacen('|', ":\n", 1));
    insta::assert_snapshot!(
        "staff_average",
        without_tokens(&plans.collect::<Vec<_>>().join("\n\n"))
    );
    assert_eq!(rows(&database, query).await, ["law|10.0"]);
}

#[tokio::test]
async fn each_operator_runs_where_its_protections_allow() {
    let scratch = Scratch::new();
    let database = database(&scratch, Placement::Client).await;
    for (query, on_host) in [
        ("SELECT salary FROM staff WHERE dept IN ('a', 'b', 'c', 'law')", "filter"),
        ("SELECT salary FROM staff WHERE age > 27.5 AND age < 3000000000 AND salary > 1", "filter"),
        ("SELECT salary FROM staff WHERE upper(site) LIKE 'N%' OR dept = 'law'", "filter"),
        ("SELECT salary FROM staff WHERE lower(email) = 'ann@example.org'", "filter"),
        ("SELECT salary FROM staff JOIN badges ON id = owner", "join"),
        (
            "SELECT salary FROM staff WHERE NOT EXISTS (SELECT 1 FROM badges WHERE owner = staff.id)",
            "join",
        ),
        ("SELECT DISTINCT dept FROM staff", "aggregate"),
        ("SELECT min(age), max(age) FROM staff", "aggregate"),
        ("SELECT lower(email) FROM staff GROUP BY 1 HAVING count(*) > 1", "aggregate filter"),
        ("SELECT salary FROM staff ORDER BY age", "sort"),
        ("SELECT salary + 1 FROM staff ORDER BY age DESC LIMIT 1", "top-k"),
        ("SELECT salary FROM staff JOIN badges ON id = code", ""),
        ("SELECT 1 FROM staff JOIN badges a ON id = a.owner JOIN badges b ON id + 1 = b.code", ""),
        ("SELECT salary FROM staff JOIN badges ON id = owner AND salary > code", ""),
        ("SELECT salary FROM staff WHERE upper(dept) = 'LAW'", ""),
        ("SELECT salary FROM staff WHERE dept > 'a'", ""),
        ("SELECT salary FROM staff WHERE email = 'Ann@Example.org'", ""),
        ("SELECT dept FROM staff GROUP BY dept ORDER BY sum(salary)", ""),
        // Whether the two 2s are equal would decide what the host is asked of the sites.
        (
            "SELECT 1 FROM badges JOIN (SELECT (SELECT 2 FROM staff t WHERE t.site = s.site
                HAVING max(t.site) > 'a') AS z FROM staff s) ON code = z WHERE code = 2",
            "filter",
        ),
        ("SELECT count(*) FROM staff", ""),
        ("SELECT * FROM staff", ""),
    ] {
        let output = database.sql(query).await.unwrap();
        let operators: Vec<_> =
            output.receipt.host_operators.iter().filter(|name| *name != "scan").cloned().collect();
        assert_eq!(operators.join(" "), on_host, "{query}");
        assert_eq!(output.receipt.integrity == Integrity::Verified, on_host.is_empty(), "{query}");
        assert!(!output.batches.is_empty(), "{query}");
    }
}

#[tokio::test]
async fn lower_tokens_match_without_case_and_values_keep_theirs() {
    let scratch = Scratch::new();
    let database = database(&scratch, Placement::Client).await;
    let both = rows(
        &database,
        "SELECT email FROM staff WHERE lower(email) = 'ann@example.org' ORDER BY id",
    )
    .await;
    assert_eq!(both, ["Ann@Example.org", "ann@example.ORG"]);
    assert_eq!(
        rows(&database, "SELECT id FROM staff WHERE email = 'Ann@Example.org'").await,
        ["1"]
    );
    assert_eq!(
        rows(&database, "SELECT lower(email), count(*) FROM staff GROUP BY 1").await,
        ["ann@example.org|2"]
    );
    assert_eq!(rows(&database, "SELECT count(DISTINCT email) FROM staff").await, ["2"]);
}

#[tokio::test]
async fn the_hosts_sort_is_checked_and_not_repeated() {
    let scratch = Scratch::new();
    let database = database(&scratch, Placement::Client).await;
    let plans = rows(&database, "EXPLAIN ANALYZE SELECT salary FROM staff ORDER BY age").await;
    assert!(
        plans[1].contains("SortExec")
            && plans[2].contains("HostInputExec")
            && !plans[2].contains("SortExec"),
        "{plans:?}"
    );
}

#[tokio::test]
async fn the_receipt_accounts_for_every_split() {
    let scratch = Scratch::new();
    let database =
        scratch.create_with(10, "CREATE TABLE t (x INT, unread INT) CLUSTER BY (x)").await;
    for x in 0..20 {
        rows(&database, &format!("INSERT INTO t VALUES ({x}0, 0), ({x}1, 1)")).await;
    }
    let fates = async |query| {
        let receipt = database.sql(query).await.unwrap().receipt;
        assert_eq!(receipt.columns_read, ["t.x"]);
        (receipt.splits_read, receipt.splits_pruned, receipt.splits_abandoned)
    };
    assert_eq!(fates("SELECT sum(x) FROM t").await, (20, 0, 0));
    assert_eq!(fates("SELECT sum(x) FROM t WHERE x < 30").await, (3, 17, 0));
    let (read, pruned, abandoned) = fates("SELECT x FROM t LIMIT 1").await;
    assert!(abandoned > 0 && pruned == 0 && read + abandoned == 20);
    rows(&database, "SET veilql.pruning = false").await;
    assert_eq!(fates("SELECT sum(x) FROM t WHERE x < 30").await, (20, 0, 0));
    assert_eq!(fates("SELECT x FROM t ORDER BY x LIMIT 1").await, (20, 0, 0));
}

#[tokio::test]
async fn host_filters_can_be_turned_off_and_joins_stay() {
    let scratch = Scratch::new();
    let database = database(&scratch, Placement::Client).await;
    rows(&database, "SET veilql.host_filters = false").await;
    for (query, on_host) in [
        ("SELECT salary FROM staff WHERE dept = 'law'", ""),
        ("SELECT count(*) FILTER (WHERE age > 30) FROM staff GROUP BY dept", ""),
        ("SELECT salary FROM staff LEFT JOIN badges ON id = owner AND age > 30", ""),
        ("SELECT count(*) FROM staff GROUP BY site = 'north'", ""),
        ("SELECT dept FROM staff GROUP BY dept HAVING count(*) > 1", "aggregate scan"),
        ("SELECT salary FROM staff JOIN badges ON id = owner", "join scan"),
    ] {
        let receipt = database.sql(query).await.unwrap().receipt;
        assert_eq!(receipt.host_operators.join(" "), on_host, "{query}");
    }
}

#[tokio::test]
async fn keys_are_coded_unless_their_tokens_are_needed() {
    let scratch = Scratch::new();
    let database = database(&scratch, Placement::Client).await;
    for (condition, coded) in [("id = owner", 2), ("id = owner AND (id = 1 OR code = 3)", 0)] {
        let query = format!("SELECT salary FROM staff JOIN badges ON {condition}");
        let plans = rows(&database, &format!("EXPLAIN {query}")).await;
        assert_eq!(plans[1].matches("CodeExec: columns=[s").count(), coded, "{plans:?}");
        assert_eq!(rows(&database, &query).await, ["10.00"]);
    }
}

#[tokio::test]
async fn a_join_builds_on_the_small_side_that_takes_less_reading() {
    let scratch = Scratch::new();
    let database = scratch.create(Placement::Client).await;
    rows(&database, TRUST_HOST).await;
    for (table, count) in [("few", 100), ("many", 140_000), ("more", 150_000)] {
        let script = format!(
            "CREATE TABLE {table} (k INT ENCRYPTED WITH DET(k), v INT ENCRYPTED WITH DET);
            INSERT INTO {table} SELECT value, value % 1000 FROM generate_series(1, {count})"
        );
        rows(&database, &script).await;
    }
    // The build side comes first, and only `more` is filtered.
    for (other, builds_on_more, count) in [("few", false, "2"), ("many", true, "280")] {
        let query =
            format!("SELECT count(*) FROM {other} JOIN more USING (k) WHERE more.v IN (1, 2)");
        let plan = rows(&database, &format!("EXPLAIN {query}")).await.remove(1);
        assert_eq!(plan.find("FilterExec") < plan.find("DataSourceExec"), builds_on_more, "{plan}");
        assert_eq!(rows(&database, &query).await, [count]);
    }
}

#[tokio::test]
async fn the_host_skips_just_the_splits_that_cannot_match() {
    let scratch = Scratch::new();
    let database = scratch.create(Placement::Client).await;
    rows(&database, TRUST_HOST).await;
    let script = "
        CREATE TABLE days (day INT ENCRYPTED WITH DET(d));
        INSERT INTO days VALUES (1);
        CREATE TABLE t (day INT ENCRYPTED WITH DET(d), hour INT ENCRYPTED WITH OPE, unique_id INT ENCRYPTED WITH DET);
        INSERT INTO t SELECT 2, value % 3 + 10, value FROM generate_series(1, 60)";
    rows(&database, script).await;
    let largest = |path: &std::path::PathBuf| path.metadata().unwrap().len();
    let second_day = scratch.objects_of_kind("tokens").into_iter().max_by_key(largest).unwrap();
    rows(
        &database,
        "INSERT INTO t SELECT nullif(value % 2, 0), value % 3, value FROM generate_series(61, 90)",
    )
    .await;

    // Damage to the tokens of `unique_id` shows whether the second day's rows are read.
    let mut bytes = std::fs::read(&second_day).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    std::fs::write(second_day, bytes).unwrap();
    for (rest, count) in [
        ("WHERE day = 1", Some(15)),
        ("WHERE hour < 2", Some(20)),
        ("JOIN days USING (day)", Some(15)),
        ("WHERE hour < 11", None),
        ("WHERE day = 2 OR hour = 0", None),
        ("LEFT JOIN days USING (day)", None),
    ] {
        let counted =
            database.sql(&format!("SELECT count(DISTINCT unique_id) FROM t {rest}")).await;
        let counted = counted.ok().map(|output| cells(&output.batches)[0][0].parse().unwrap());
        assert_eq!(counted, count, "{rest}");
    }
}

#[tokio::test]
async fn bytes_to_client_count_the_tokens_that_it_reads_from_a_folder() {
    let scratch = Scratch::new();
    let table = "CREATE TABLE t (k BIGINT ENCRYPTED WITH DET) AS SELECT * FROM range(20000)";
    let database = scratch.create_with(20_000, &format!("{table}; {TRUST_HOST}")).await;
    let receipt = database.sql("SELECT count(*) FROM t WHERE k = 7").await.unwrap().receipt;
    let tokens = scratch.objects_of_kind("tokens")[0].metadata().unwrap().len();
    assert!((tokens * 9 / 10..=tokens).contains(&receipt.bytes_to_client), "{receipt}: {tokens}");
}
