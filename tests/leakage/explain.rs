//! `EXPLAIN LEAKAGE`, against what the query then does.

use veilql::{Database, Placement};

use crate::differential::Generator;
use crate::support::{ALWAYS_SELECT, Call, Message, Scratch, TRUST_HOST, cells, rows, seeds};

const SETUP: &str = "
    CREATE TABLE staff (id INT ENCRYPTED WITH DET(p), dept TEXT ENCRYPTED WITH DET, age INT ENCRYPTED WITH OPE,
        pay INT, site TEXT PLAIN) AS VALUES (1, 'lab', 28, 5, 'x'), (2, 'law', 41, 7, 'y');
    CREATE TABLE visits (person INT ENCRYPTED WITH DET(p), cost INT) AS VALUES (1, 3)";

async fn report(database: &Database, query: &str) -> Vec<Vec<String>> {
    let output = database.sql(&format!("EXPLAIN LEAKAGE {query}")).await;
    cells(&output.unwrap_or_else(|error| panic!("{query}: {error}")).batches)
}

#[tokio::test]
async fn it_names_each_column_and_operator_and_sends_nothing() {
    let scratch = Scratch::new();
    let (database, host) = scratch.create_watched(Placement::Client).await;
    rows(&database, SETUP).await;
    host.cheat(|message| assert!(!matches!(message, Message::Before(Call::Execute, _))));
    let brief = async |query: &str| {
        let mut report = report(&database, query).await;
        report.retain(|row| row[1] != "stored" && row[1] != "size" && row[1] != "cheating");
        let start = |row: &Vec<String>| {
            row[2].split(if row[1] == "receipt" { ';' } else { ',' }).next().unwrap().to_owned()
        };
        let line = |row: &Vec<String>| match row[2]
            .split_once("each row: ")
            .or(row[2].split_once(" to find "))
        {
            Some((_, clear)) => {
                format!("{} | {} | {}", row[0], row[1], clear.split(';').next().unwrap())
            }
            None => format!("{} | {} | {}", row[0], row[1], start(row)),
        };
        report.iter().map(line).collect::<Vec<_>>().join("\n") + "\n\n"
    };
    let mut all = String::new();
    let queries = [
        "SELECT pay FROM staff WHERE age < 30 AND dept IN ('a', 'b', 'c', 'd') AND site = 'x' AND pay > 1",
        "SELECT dept, max(age) FROM staff GROUP BY dept HAVING count(*) > 3",
        "SELECT cost FROM staff JOIN visits ON id = person WHERE dept = 'lab'",
        "SELECT pay FROM staff WHERE id NOT IN (1, 2)",
        "SELECT pay FROM staff ORDER BY age DESC LIMIT 3",
        "SELECT sum(cost) FROM visits JOIN staff ON cost = pay",
        "SELECT sum(cost) FROM visits JOIN staff ON cost = pay WHERE id = 1",
        "SELECT dept, count(CASE WHEN (length(site) + 1) * 2 > 7 THEN 1 END) FROM staff GROUP BY dept",
    ];
    for setting in [ALWAYS_SELECT, TRUST_HOST] {
        rows(&database, setting).await;
        all += &format!("{setting}\n\n");
        for query in queries {
            all += &format!("{query}\n{}", brief(query).await);
        }
    }
    for setting in ["integrity = 'strict'", "pruning = false"] {
        rows(&database, &format!("SET veilql.{setting}")).await;
        all += &format!("{setting}\n{}", brief("SELECT pay FROM staff WHERE age < 30").await);
    }
    insta::assert_snapshot!(all);

    let whole =
        rows(&database, "EXPLAIN LEAKAGE SELECT pay FROM staff WHERE age < 30").await.join("\n");
    for expected in [
        "staff.id|stored|DET(p): which rows are equal, so each value's frequency; NULLs, also across its domain (not read",
        "staff.age|stored|OPE: order, equality",
        "staff.site|stored|PLAIN: every value",
        "staff.pay|stored|SEALED: only sizes",
        "staff|size|rows: 2; splits: 1",
    ] {
        assert!(whole.contains(expected), "{expected}: {whole}");
    }
}

#[tokio::test]
async fn on_random_queries_it_misses_no_column_and_foretells_the_receipt() {
    let scratch = Scratch::new();
    let (database, mut hosted) = (scratch.create(Placement::Client).await, 0);
    for seed in seeds(0..9) {
        let mut generator =
            if seed % 3 == 2 { Generator::searchable(seed) } else { Generator::new(seed) };
        let integrity = if seed % 2 == 0 { "trust-host" } else { "default" };
        let settings = format!("SET veilql.integrity = '{integrity}'; {ALWAYS_SELECT}");
        rows(&database, &format!("DROP TABLE IF EXISTS a, b, c; {settings}")).await;
        for statement in generator.setup() {
            rows(&database, &statement).await;
        }
        for query in (0..40).map(|_| generator.query().sql()) {
            let Ok(ran) = database.sql(&query).await else { continue };
            let (report, receipt) = (report(&database, &query).await, ran.receipt);
            // Which selections are made is settled only as the query runs.
            let mut foretold = receipt.clone();
            for checked in foretold.host_operators.extract_if(.., |it| it.contains(':')) {
                let operator = format!("host {}", checked.split(':').next().unwrap());
                assert!(report.iter().any(|row| row[1] == operator), "{query}: {report:?}");
            }
            assert!(foretold.to_string().starts_with(&report.last().unwrap()[2]), "{query}");
            let names = |column: &str, operator: &str| {
                let mut rows = report.iter().filter(|row| row[1].starts_with(operator));
                rows.any(|row| row[0].split(", ").any(|subject| subject == column))
            };
            for column in &receipt.columns_read {
                let is_used =
                    ["host ", "open rows", "sealed scan"].iter().any(|it| names(column, it));
                assert!(names(column, "stored") && is_used, "{column}: {query}: {report:?}");
            }
            let plan = rows(&database, &format!("EXPLAIN {query}")).await.remove(0);
            for scan in plan.lines().filter_map(|line| line.split_once("TokenScan: [")) {
                let columns = scan.1.split(", ").filter_map(|it| it.split(['(', ')']).nth(1));
                for column in columns.filter(|column| column.contains('.')) {
                    assert!(names(column, "host "), "{column}: {plan}\n{report:?}");
                }
            }
            for column in plan.split("KEYWORDS(").skip(1).filter_map(|it| it.split(')').next()) {
                assert!(names(column, "index search"), "{column}: {plan}\n{report:?}");
            }
            hosted += usize::from(!receipt.host_operators.is_empty());
        }
    }
    assert!(hosted > 40, "{hosted}");
}

#[tokio::test]
async fn it_tells_what_searches_and_comparisons_show() {
    let script = "CREATE TABLE t (body TEXT ENCRYPTED WITH KEYWORDS, n INT ENCRYPTED WITH ORE) AS VALUES ('a', 1)";
    let scratch = Scratch::new();
    let database = scratch.create_with(10, script).await;
    let lines = async |test| {
        rows(&database, &format!("EXPLAIN LEAKAGE SELECT n FROM t WHERE {test}")).await.join("\n")
    };
    let (searched, compared) =
        (lines("matches(body, 'a b A')").await, lines("n BETWEEN 1 AND 5").await);
    for (report, expected) in [
        (&searched, "t.body|stored|KEYWORDS: only sizes"),
        (&searched, "t.body|index search|for 2 keywords, which parts of the index are read"),
        (&searched, "query|receipt|verified"),
        (&compared, "t.n|stored|ORE: only sizes"),
        (
            &compared,
            "t.n|host filter|for 2 constants, whether each row is less, equal, greater or NULL",
        ),
        (&compared, "t.n|counts|which cells of the sealed counts are read"),
    ] {
        assert!(report.contains(expected), "{expected}: {report}");
    }
    rows(&database, "SET veilql.pruning = false").await;
    assert!(!lines("matches(body, 'a')").await.contains("index search"));
}
