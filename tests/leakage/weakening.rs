//! Writes that would show the host more of a column than its protection does.

use veilql::{ErrorKind, Integrity, LoadMode, LoadOptions, Placement};

use crate::support::{Scratch, refused, rows};

#[tokio::test]
async fn a_write_weakens_a_protection_only_if_asked() {
    let scratch = Scratch::new();
    let database = scratch.create(Placement::Client).await;
    rows(&database, "CREATE TABLE t (hidden INT, ordered INT ENCRYPTED WITH OPE, open INT PLAIN); INSERT INTO t VALUES (1, 2, 3)").await;
    for weakening in [
        "hidden, hidden, open",
        "hidden, ordered, ordered + 0",
        "hidden, ordered, (SELECT max(hidden) FROM t)",
    ] {
        let error = database
            .sql(&format!(
                "INSERT INTO t (hidden, ordered, open) SELECT * FROM (SELECT {} FROM t)",
                named(weakening)
            ))
            .await
            .unwrap_err();
        assert!(error.to_string().contains("would show the host more"), "{weakening}: {error}");
    }
    let copy = database
        .sql("INSERT INTO t SELECT ordered, open, open + 1 FROM t WHERE open = 3")
        .await
        .unwrap();
    assert_eq!((copy.rows_written, copy.receipt.integrity), (Some(1), Integrity::Verified));

    let setup = "CREATE VIEW w AS SELECT hidden + 1 AS x FROM t;
        CREATE TABLE names (folded TEXT ENCRYPTED WITH DET LOWER, exact TEXT ENCRYPTED WITH DET)";
    rows(&database, setup).await;
    let weakenings = [
        "UPDATE t SET open = CASE WHEN hidden > 1 THEN 1 END",
        "UPDATE t SET open = (SELECT max(u.open + t.hidden) FROM t u)",
        "UPDATE names SET exact = folded",
        "MERGE INTO t USING (SELECT max(x) AS x FROM w) s ON open = 0 WHEN MATCHED THEN DELETE
            WHEN NOT MATCHED THEN INSERT (ordered) VALUES (x)",
        "CREATE TABLE a (x INT PLAIN) AS SELECT open FROM t UNION SELECT hidden FROM t",
        "CREATE TABLE b (x INT PLAIN) AS SELECT rank() OVER (ORDER BY hidden) FROM t",
        "CREATE TABLE c (x INT PLAIN) AS SELECT y FROM t, LATERAL (SELECT t.hidden AS y) s",
        "INSERT INTO t (open) SELECT hidden FROM (SELECT 1 AS hidden) g JOIN t USING (hidden)",
        "INSERT INTO t (open) SELECT 1 INTERSECT SELECT hidden FROM t",
        "CREATE TABLE d (x INT PLAIN) AS SELECT unnest([hidden]) FROM t",
        "CREATE TABLE e (x INT PLAIN) AS WITH RECURSIVE r(n, m) AS
            (SELECT 0, hidden FROM t UNION ALL SELECT m, 0 FROM r WHERE m > 0) SELECT n FROM r",
    ];
    for weakening in weakenings {
        refused(database.sql(weakening).await, ErrorKind::Invalid, "veilql.allow_weakening");
    }
    rows(&database, "SET veilql.allow_weakening = true").await;
    rows(&database, weakenings[4]).await;
}

fn named(columns: &str) -> String {
    columns
        .split(", ")
        .zip(["a", "b", "c"])
        .map(|(column, name)| format!("{column} AS {name}"))
        .collect::<Vec<_>>()
        .join(", ")
}

const PATIENTS: &str = "
    CREATE TABLE p (id INT PLAIN, dx TEXT, pay INT, flag INT PLAIN, ward INT ENCRYPTED WITH DET)
        AS VALUES (1, 'flu', 5, 0, 1), (2, 'cold', 3, 0, 2);
    CREATE TABLE codes (code TEXT PLAIN) AS VALUES ('flu');
    CREATE TABLE o (id INT PLAIN);
    CREATE VIEW sick AS SELECT id FROM p WHERE dx = 'flu'";

#[tokio::test]
async fn a_choice_of_rows_counts_as_a_copy() {
    let scratch = Scratch::new();
    let database = scratch.create_with(10, PATIENTS).await;
    let before = scratch.objects();
    let queries = [
        ("SELECT id FROM p WHERE EXISTS (SELECT 1 FROM codes WHERE code = dx)", "p.dx"),
        ("SELECT id FROM p WHERE NOT EXISTS (SELECT 1 FROM codes WHERE code = dx)", "p.dx"),
        ("SELECT id FROM p WHERE dx IN (SELECT code FROM codes)", "p.dx"),
        ("SELECT id FROM p LEFT JOIN codes ON dx = code", "p.dx"),
        ("SELECT id FROM sick", "p.dx"),
        ("SELECT id FROM p EXCEPT SELECT id FROM sick", "p.dx"),
        ("SELECT count(*) FROM p GROUP BY dx", "p.dx"),
        ("SELECT count(*) FILTER (WHERE dx = 'flu') FROM p", "p.dx"),
        ("SELECT (SELECT count(*) FROM sick)", "p.dx"),
        ("SELECT DISTINCT ON (dx) id FROM p", "p.dx"),
        ("SELECT id FROM (SELECT DISTINCT flag AS id, dx FROM p)", "p.dx"),
        ("SELECT id FROM p ORDER BY pay LIMIT 1", "p.pay"),
        ("SELECT id FROM p ORDER BY pay", "p.pay"),
        ("SELECT id FROM p GROUP BY id HAVING max(pay) > 4", "p.pay"),
        ("SELECT id FROM p QUALIFY rank() OVER (ORDER BY pay) = 1", "p.pay"),
        ("SELECT id FROM (SELECT id, unnest(range(pay)) FROM p)", "p.pay"),
        ("SELECT id FROM p WHERE ward > 1", "p.ward"),
        ("SELECT id FROM p WHERE ward % 2 = 1", "p.ward"),
    ];
    let others = [
        "CREATE TABLE q (id INT PLAIN, code TEXT PLAIN) AS SELECT id, code FROM p JOIN codes ON dx = code",
        "UPDATE p SET flag = 1 WHERE dx = 'flu'",
        "UPDATE p SET ward = 1 FROM codes WHERE dx = code",
        "MERGE INTO p USING codes ON dx = code WHEN MATCHED THEN UPDATE SET flag = 1",
        "MERGE INTO p USING codes ON dx = code WHEN MATCHED THEN UPDATE SET flag = 1
            WHEN NOT MATCHED THEN INSERT VALUES (0, code, 0, 0, 0)",
    ];
    let inserts = queries.map(|(query, column)| (format!("INSERT INTO o {query}"), column));
    for (write, column) in inserts.into_iter().chain(others.map(|it| (it.to_owned(), "p.dx"))) {
        let error = database.sql(&write).await.expect_err(&write).to_string();
        assert!(
            error.contains(column) && error.contains("veilql.allow_weakening"),
            "{write}: {error}"
        );
    }
    assert_eq!(scratch.objects(), before);
    let allowed =
        format!("SET veilql.allow_weakening = true; {}; SELECT sum(flag) FROM p", others[1]);
    assert_eq!(rows(&database, &allowed).await, ["1"]);
}

#[tokio::test]
async fn whole_rows_and_choices_that_the_host_could_make_need_no_consent() {
    let scratch = Scratch::new();
    let database = scratch.create_with(10, PATIENTS).await;
    let script = "
        UPDATE p SET pay = 9 WHERE dx = 'flu';
        UPDATE p SET flag = 1 WHERE ward = 2 AND id > 0;
        INSERT INTO p (dx) SELECT 'new' FROM sick;
        DELETE FROM p WHERE dx = 'new';
        CREATE TABLE news (id INT PLAIN, dx TEXT) AS VALUES (3, 'cold'), (4, 'gout');
        MERGE INTO p USING news n ON p.dx = n.dx
            WHEN MATCHED THEN UPDATE SET id = n.id, pay = 0, flag = 0, ward = 0
            WHEN NOT MATCHED THEN INSERT VALUES (n.id, n.dx, 0, 0, 0)";
    rows(&database, script).await;
    let upsert = LoadOptions::new().mode(LoadMode::Upsert).key("dx");
    database
        .load("p", &[scratch.write("p.csv", "id,dx,pay,flag,ward\n5,gout,0,0,0\n")], &upsert)
        .await
        .unwrap();
    assert_eq!(
        rows(&database, "SELECT id, dx FROM p ORDER BY 1").await,
        ["1|flu", "3|cold", "5|gout"]
    );
}
