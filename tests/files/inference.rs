//! The types that new columns get lose nothing, in a load and in a query.

use super::Loader;

/// Each case has a file, flags, the rows, and words of a notice.
async fn check(cases: &[(&str, &str, &[&str], &str)]) {
    let loader = Loader::new().await;
    for &(contents, flags, expected, notice) in cases {
        let notices = loader.create(contents, flags).await;
        let notices = notices.unwrap_or_else(|error| panic!("{contents}: {error}"));
        assert!(notices.contains(notice), "{contents}: {notices}");
        assert_eq!(loader.rows("SELECT * FROM t").await, expected, "{contents}");

        let options = flags.split_whitespace().map(|it| format!(", {}'", it.replace('=', " = '")));
        let (path, options) = (loader.scratch.path("input"), options.collect::<String>());
        let query = format!("SELECT * FROM read_file('{}'{options})", path.display());
        assert_eq!(loader.rows(&query).await, expected, "{contents}, in a query");
    }
}

#[tokio::test]
async fn codes_stay_apart_and_amounts_stay_numbers() {
    check(&[
        (
            "dx\n250.0\n250.00\n",
            "",
            &["250.0", "250.00"],
            "would merge with \"250.0\"; option `number` dx",
        ),
        ("dx\n250\n-1\n250.0\n", "", &["250", "-1", "250.0"], "dx  TEXT"),
        ("v;n\n1,10;1\n1,1;2\n", "", &["1,10|1", "1,1|2"], "v  TEXT"),
        ("{\"v\":\"1.1\"}\n{\"v\":\"1.10\"}\n{\"v\":2}", "", &["1.1", "1.10", "2"], "v  TEXT"),
        ("{\"v\":5}\n{\"v\":5.0}", "", &["5.0", "5.0"], "v  DECIMAL"),
        ("Net Amount\n5.5\n5.25\n5.50\n", "", &["5.50", "5.25", "5.50"], "DECIMAL(18,2)"),
        ("x\n$5.5\n$5.50\n", "", &["5.50", "5.50"], "DECIMAL(18,2)"),
        ("x\n5.5\n5.50\n", "number=x", &["5.50", "5.50"], "DECIMAL(18,2)"),
        ("x\n0\n0.00\n7.5\n1.20\n", "", &["0.00", "0.00", "7.50", "1.20"], "option `text` x does"),
        ("id\n1.23457E+11\n123457000000\n", "", &["1.23457E+11", "123457000000"], "a spreadsheet"),
        ("id;n\n1,23457E+11;1\n", "", &["1,23457E+11|1"], "a spreadsheet"),
        ("{\"id\":1.23457e+17}", "", &["1.23457e+17"], "a spreadsheet"),
        ("x\n1.5E+12\n", "number=x", &["1500000000000.0"], "x  DOUBLE"),
        (
            "x\n0.12345678901234567\n0.12345678901234568\n",
            "",
            &["0.12345678901234567", "0.12345678901234568"],
            "DECIMAL(38,17)",
        ),
        ("x\n+1\n1\n", "", &["+1", "1"], "x  TEXT"),
    ])
    .await;

    let loader = Loader::new().await;
    let files = [("a", "dx\n250.0\n"), ("b", "dx\n250.00\n")];
    let files = files.map(|(name, contents)| loader.scratch.write(name, contents));
    loader.database.load("t", &files, &Default::default()).await.unwrap();
    assert_eq!(loader.rows("SELECT count(DISTINCT dx) FROM t").await, ["2"]);
}

#[tokio::test]
async fn a_word_for_null_is_text_in_a_text_column() {
    let file = "land,n,day\nNA,NA,NULL\nNULL,1,2024-02-29\n";
    check(&[
        (file, "", &["NA|NULL|NULL", "NULL|1|2024-02-29"], "and not in text columns"),
        ("land,n\nNA,NA\n\"NA\",1\n", "null=NA", &["NULL|NULL", "NA|1"], ""),
        ("{\"land\":\"NA\",\"n\":\"NA\"}\n{\"n\":1}", "", &["NA|NULL", "NULL|1"], ""),
    ])
    .await;

    let loader = Loader::new().await;
    loader.rows("CREATE TABLE t (land TEXT NOT NULL, n INT, day DATE)").await;
    loader.append(file, "").await.unwrap();
    assert_eq!(loader.rows("SELECT count(land), count(n), count(day) FROM t").await, ["2|1|1"]);
}

#[tokio::test]
async fn a_year_is_never_guessed() {
    let births = "born\n08/05/45\n01/02/05\n";
    check(&[
        (births, "", &["08/05/45", "01/02/05"], "with option `century`"),
        (births, "date_format=dmy", &["08/05/45", "01/02/05"], "with option `century`"),
        (births, "date_format=%d/%m/%y century=1900", &["1945-05-08", "1905-02-01"], ""),
        (births, "date_format=%D century=1930", &["1945-08-05", "2005-01-02"], ""),
        (births, "date_format=%d/%m/%Y", &["08/05/45", "01/02/05"], ""),
        ("born\n450508\n", "date_format=%y%m%d century=1900", &["1945-05-08"], ""),
        ("until\n9999-12-31 00:00:00\n", "", &["9999-12-31T00:00:00"], ""),
    ])
    .await;

    let loader = Loader::new().await;
    for flags in ["date_format=%d/%m/%y", "date_format=%D", "date_format=%x", "century=1900"] {
        let error = loader.create(births, flags).await.unwrap_err();
        assert!(error.contains("option `century`"), "{flags}: {error}");
    }
}

#[tokio::test]
async fn an_encoding_is_never_guessed() {
    let loader = Loader::new().await;
    for contents in [
        &b"town\nOslo\n\xa3\xf3d\x9f\n"[..],
        b"{\"town\":\"Oslo\"}\n\n{\"town\":\"\xa3\xf3d\x9f\"}",
    ] {
        for flags in ["", "rejects=bad.csv"] {
            let error = loader.create(contents, flags).await.unwrap_err();
            assert!(error.contains("line 3 is not UTF-8: give option `encoding`"), "{error}");
            assert!(error.contains("windows-1252"), "{error}");
        }
        loader.create(contents, "encoding=windows-1250").await.unwrap();
        assert_eq!(loader.rows("SELECT * FROM t").await, ["Oslo", "Łódź"]);
    }
}
