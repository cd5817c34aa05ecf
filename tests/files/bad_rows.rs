//! Rows that a table cannot take as they are.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::Loader;

const CREATE: &str = "CREATE TABLE t (id INT NOT NULL, pay DECIMAL(5,2), day DATE, note VARCHAR(5),
    big BIGINT, ratio DOUBLE, at TIMESTAMP(0), r REAL, ns TIMESTAMP(9))";

#[tokio::test]
async fn a_bad_file_is_refused_by_line_and_column_and_nothing_is_stored() {
    let loader = Loader::new().await;
    loader.rows(CREATE).await;
    for (contents, reason) in [
        (&b"id,pay\n1,2\n\n2,x\n"[..], "input: line 4, column pay: \"x\" does not fit"),
        (b"id,pay\r1,2\r2,x\r", "line 3, column pay"),
        (b"Title line,\n\nid,pay\n1,2\n3,4\n2,x\n", "line 6, column pay"),
        (b"id,pay\n1,x\nx,1\n", "line 2, column pay"),
        (b"id,pay\n1,2.005\n", "line 2, column pay"),
        (b"id,pay\n1,1000\n", "line 2, column pay"),
        (b"id,pay\n1,1e-3\n", "line 2, column pay"),
        (b"id;pay\n1;1,5\n2;2,5\n3;2.5\n", "line 4, column pay"),
        (b"id,pay\n1,$5\n2,\xc2\xa35\n", "line 3, column pay"),
        (b"id\n3000000000\n", "line 2, column id"),
        (b"id\n1.5\n", "line 2, column id"),
        (b"id\n007\n", "would drop its leading zero"),
        (b"id,big\n1,1.23457E+18\n", "a spreadsheet may have rounded it"),
        (b"id,ratio\n1,1234567890123456789\n", "line 2, column ratio"),
        (b"id,day\n1,2024-01-01 10:00:00\n", "line 2, column day"),
        (b"id,ratio\n1,1e-400\n", "line 2, column ratio"),
        (b"id,r\n1,0.1\n1,1234567.89\n", "line 3, column r:"),
        (b"id,ns\n1,9999-12-31\n", "declare a TIMESTAMP(6)"),
        (b"id,day\n1,20240229\n", "its type, DATE: see option `date_format`"),
        (b"note,id\nTotal,1\nNote,\n", "line 2 looks like a row of totals"),
        (b"id,day\n1,2023-02-29\n", "line 2, column day"),
        (b"id,at\n1,2024-01-01 10:00:00.5\n", "line 2, column at"),
        (b"id,at\n1,2024-01-01T10:00:00+02:00\n", "which has no time zone"),
        (b"id,pay\n,1\n", "line 2, column id: it is NOT NULL"),
        (b"id,note\n1,longer\n", "line 2, column note: it holds 5 characters"),
        (b"id,note\r\n1,\"a\r\nb\"\r\n2,c,d\r\n", "line 4 has 3 fields"),
        (b"id,note\n1,a\n2\n", "line 3 has 1 fields"),
        (b"id,note\n1,\"open\n2,b\n", "line 2: a quote is not closed"),
        (b"id,note\n1,\"5\" in\n", "line 2 is misquoted"),
        (b"id,note\n1,\"\\\"a\\\"\"\n", "line 2 is misquoted"),
        (b"id,note\n1,caf\xc3\xa9\n2,caf\xe9\n", "line 3 is not UTF-8"),
        (b"\xff\xfei\0d\0\n\x001\0\n\0\x00\xd8", "line 3 is not UTF-16LE"),
        (b"id,note,\n1,a,stray\n", "line 2 has 3 fields"),
        (b"{\"id\":1}\n{\"id\":2,\"id\":3}\n", "line 2 has two values for \"id\""),
        (b"{\"id\":1}\n{\"id\":2", "line 2 is not a JSON object"),
        (b"{\"id\":[1]}\n", "line 1, column id"),
        (b"id,other\n1,2\n", "no column \"other\""),
        (b"id,ID\n1,2\n", "two columns named"),
        (b"pay\n1\n", "column id is NOT NULL"),
        (b"", "the file is empty"),
        (b"PAR1 cut short", "Parquet"),
        (b"PK\x03\x04", "a ZIP archive"),
    ] {
        let error = loader.append(contents, "").await.unwrap_err();
        assert!(error.contains(reason), "{reason}: {error}");
    }
    assert_eq!(loader.database.verify().await.unwrap().snapshot, 1);

    let exact = "Note,id,pay,big,day\nx,1.0,2.500,1E3,2024-02-29 00:00:00\ny,+2,-1.25e1,.0,\n";
    assert!(loader.append(exact, "").await.unwrap().contains("has no column ratio"));
    let expected =
        ["1|2.50|2024-02-29|x|1000|NULL|NULL|NULL|NULL", "2|-12.50|NULL|y|0|NULL|NULL|NULL|NULL"];
    assert_eq!(loader.table().await[1..], expected);

    loader.rows("DROP TABLE t; CREATE TABLE t (id INT, tags INT[])").await;
    loader.append("id,tags\n1,\n", "").await.unwrap();
    let error = loader.append("{\"tags\":[1,2]}", "").await.unwrap_err();
    assert!(error.contains("only Parquet and Arrow files can fill"), "{error}");
}

#[tokio::test]
async fn rejects_are_set_aside_whole_and_the_rest_is_loaded() {
    let loader = Loader::new().await;
    loader.rows(CREATE).await;
    let good = "1,2\n".repeat(9000);
    let contents = format!("id,pay\n=cmd,1\n{good}2,\"x\ny\"\n3\n{good}Total,36000\n");
    let notices = loader.append(contents, "rejects=bad.csv").await.unwrap();
    assert!(notices.ends_with("bad.csv: 4"), "{notices}");
    assert_eq!(loader.rows("SELECT count(*), sum(pay) FROM t").await, ["18000|36000.00"]);

    let bad = loader.scratch.path("bad.csv");
    assert_eq!(fs::metadata(&bad).unwrap().permissions().mode() & 0o777, 0o600);
    let listed =
        format!("SELECT file LIKE '%/input', line, \"column\", \"row\" FROM '{}'", bad.display());
    let expected = [
        "true|2|id|'=cmd,1",
        "true|9003|pay|2,\"x\ny\"",
        "true|9005|NULL|3",
        "true|18006|NULL|Total,36000",
    ];
    assert_eq!(loader.rows(&listed).await, expected);

    for (contents, file, reason) in [
        ("id\nx\n", "bad.csv", "every row is bad"),
        ("id,note\n1,\"open\n2,b\n", "bad.csv", "a quote is not closed"),
        ("id\n1\n", "input", "one of the files to be read"),
        ("id\n1\n", "db/bad.csv", "where the host would read it"),
        ("id\n1\n", "keyring", "is the keyring"),
    ] {
        let error = loader.append(contents, &format!("rejects={file}")).await.unwrap_err();
        assert!(error.contains(reason), "{error}");
    }
    assert_eq!(loader.database.verify().await.unwrap().rows, 18000);
}
