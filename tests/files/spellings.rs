//! Text as people and spreadsheets write it.

use super::Loader;

const CLEAN: &str =
    "zip,first_name,pay,day\n007,\"Zoë\nL\",1234.50,2024-02-29\n010,Al,-0.25,2024-03-01\n011,,,\n";

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

fn with(separator: &str, pay: [&str; 2], days: [&str; 2]) -> Vec<u8> {
    let text = CLEAN.replace(',', separator).replace("1234.50", pay[0]).replace("-0.25", pay[1]);
    text.replace("2024-02-29", days[0]).replace("2024-03-01", days[1]).into()
}

#[tokio::test]
async fn each_gives_the_table_that_a_clean_file_does() {
    let loader = Loader::new().await;
    loader.create(CLEAN, "").await.unwrap();
    let clean = loader.table().await;
    assert!(clean[0].contains(
        "zip TEXT SEALED,\n  first_name TEXT SEALED,\n  pay DECIMAL(18,2) SEALED,\n  day DATE"
    ));
    assert_eq!(
        clean[1..],
        ["007|Zoë\nL|1234.50|2024-02-29", "010|Al|-0.25|2024-03-01", "011|NULL|NULL|NULL"]
    );

    let (pay, iso) = (["1234.50", "-0.25"], ["2024-02-29", "2024-03-01"]);
    let marked = format!("\u{feff}{CLEAN}");
    let ends = |end: &str| CLEAN.replace('\n', end).replace(&format!("ë{end}"), "ë\n").into_bytes();
    let above = |lines: &str| format!("{lines}{CLEAN}").into_bytes();
    let cases: Vec<(&str, Vec<u8>, &str)> = vec![
        ("no last line end", CLEAN.trim_end().into(), ""),
        ("BOM", marked.clone().into(), ""),
        ("UTF-16", utf16(&marked, u16::to_le_bytes), ""),
        ("UTF-16, big-endian", utf16(&marked, u16::to_be_bytes), ""),
        ("CRLF", ends("\r\n"), ""),
        ("CR", ends("\r"), ""),
        ("blank lines", ends("\n\n \n"), ""),
        ("blank rows", ends("\n,,,\n"), "every field empty; skipped: 4"),
        ("trailing separators", ends(",,\n"), ""),
        ("semicolons", with(";", pay, iso), ""),
        ("tabs", with("\t", pay, iso), ""),
        ("bars", with("|", pay, iso), ""),
        ("spaces", with(", ", pay, iso), ""),
        ("sep=", [b"sep=:\n".to_vec(), with(":", pay, iso)].concat(), ""),
        ("title", above("Staff, March\n\n"), "header on line 3"),
        ("padded title", above("Staff,,,\nMade:,2024-04-01,,\n,,,\n"), "header on line 4"),
        ("comments", above("# one; two; three\n# four\n"), "header on line 3"),
        (
            "repeated header",
            CLEAN.replace("010", "zip,first_name,pay,day\n010").into(),
            "repeat its header",
        ),
        ("header", CLEAN.replace("zip,first_name,pay", "ZIP, First  Name ,Pay").into(), ""),
        ("empty first column", format!(",{}", CLEAN.replace("\n0", "\n,0")).into(), ""),
        ("NA", CLEAN.replace("011,,,", "011,,NA,N/A").into(), "\"NA\" stands among numbers"),
        ("dashes", CLEAN.replace("011,,,", "011,,-,?").into(), "read as NULL there"),
        (
            "all quoted",
            format!(
                "\"{}\"",
                CLEAN.trim_end().replace('"', "").replace(',', "\",\"").replace("\n0", "\"\n\"0")
            )
            .into(),
            "",
        ),
        ("decimal commas", with(";", ["1234,50", "-0,25"], iso), "\"1234,50\" is read as 1234.50"),
        ("quoted decimal commas", with(",", ["\"1234,50\"", "\"-0,25\""], iso), ""),
        ("thousands", with(",", ["\"1,234.50\"", "(0.25)"], iso), ""),
        ("German", with(";", ["1.234,50 €", "0,25-"], ["29.02.2024", "1.3.2024"]), ""),
        ("French", with(";", ["1\u{202f}234,50", "−0,25"], ["29/02/2024", "01/03/2024"]), ""),
        ("American", with("\t", ["$1,234.50", "-$0.25"], ["2/29/2024", "3/1/2024"]), ""),
        ("month names", with(";", pay, ["29-Feb-2024", "March 1, 2024"]), ""),
        ("year first", with(",", pay, ["2024/02/29", "2024/3/1"]), ""),
        (
            "JSON Lines",
            r#"{"zip":"007","First Name":"Zoë\nL","pay":1234.50,"day":"2024-02-29"}
            {"day":"2024-03-01","pay":-0.25,"first_name":"Al","zip":"010"}

            {"zip":"011","pay":null}"#
                .into(),
            "",
        ),
    ];
    for (name, contents, notice) in cases {
        let notices =
            loader.create(&contents, "").await.unwrap_or_else(|error| panic!("{name}: {error}"));
        assert!(notices.contains(notice), "{name}: {notices}");
        assert_eq!(loader.table().await, clean, "{name}");
        loader.rows("TRUNCATE t").await;
        loader.append(&contents, "").await.unwrap_or_else(|error| panic!("{name}: {error}"));
        assert_eq!(loader.table().await, clean, "{name}, appended");
    }
}

#[tokio::test]
async fn an_ambiguous_file_is_refused_with_the_option_that_settles_it() {
    let loader = Loader::new().await;
    for (contents, message, flag, row) in [
        (
            &b"day\n01/02/2024\n"[..],
            "column day: \"01/02/2024\" on line 2 could be 2024-01-02 or 2024-02-01: give option `date_format` mdy or",
            "date_format=dmy",
            "2024-02-01",
        ),
        (b"day\n01/02/2024\n", "option `date_format`", "date_format=mdy", "2024-01-02"),
        (b"day\n01/02/2024\n", "option `date_format`", "text=Day", "01/02/2024"),
        (
            b"a;n\nx;1.234\n",
            "could be 1.234 or 1234: give option `decimal` point or option `decimal` comma",
            "decimal=comma",
            "x|1234",
        ),
        (b"a,n\nx,\"1,234\"\n", "option `decimal`", "decimal=point", "x|1234"),
        (b"a\tn\n1,5\t1.234\n", "column n: \"1.234\"", "decimal=point", "1,5|1.234"),
        (
            b"a;b,c\nx;y,z\n",
            "could separate its fields: give option `delimiter`",
            "delimiter=;",
            "x|y,z",
        ),
        (b"name\nLee, Ann\n", "option `delimiter` and option `skip`", "delimiter=tab", "Lee, Ann"),
        (b"People\nname,town\nAnn,Oslo\n", "option `skip`", "skip=1", "Ann|Oslo"),
        (b"Al,30\nBo,40\n", "line 1 has the value \"30\", and must be a header", "skip=0", "Bo|40"),
        (b"Account,12345\nIn,EUR\n\nday,n\nx,1\n", "option `skip`", "skip=3", "x|1"),
        (b"name,n\nLee, Ann,NA\nLi, Bo,5\n", "line 2 has 3 fields", "skip=1", "Li| Bo|5"),
        (b"a,b\nx,1\ny,2\n\nc,d,e\nz,z,3\n", "line 5 has 3 fields", "skip=4", "z|z|3"),
        (b"a\0\n\0x\0", "needs option `encoding` such as utf-16le", "encoding=utf-16le", "x"),
        (b"1,2\n", "must be a header: option `columns`", "columns=a,b", "1|2"),
        (
            b"name\n\xcf\xb8\xf2\xf0\n",
            "line 2 is not UTF-8: give option `encoding`",
            "encoding=windows-1251",
            "Пётр",
        ),
        (
            b"name,n\nTotal,5\n",
            "line 2 looks like a row of totals: option `skip_footer` leaves out the last lines; if it is data, give option `text` name",
            "text=name",
            "Total|5",
        ),
    ] {
        let error = loader.create(contents, "").await.unwrap_err();
        assert!(error.contains(message), "{message}: {error}");
        loader.create(contents, flag).await.unwrap();
        assert_eq!(loader.table().await[1..], [row], "{flag}");
    }
}

#[tokio::test]
async fn nothing_is_silently_misread() {
    let loader = Loader::new().await;
    let late = format!("a,b,c\n{}0.125,unknown,1e-3\n", "1,2,3\n".repeat(20_000));
    let notices = loader.create(late, "").await.unwrap();
    assert!(notices.contains("column b: it is text, because line 20002"), "{notices}");
    assert!(
        notices.contains("column c: it is DOUBLE, and not exact, because line 20002"),
        "{notices}"
    );
    assert_eq!(loader.rows("SELECT min(a), max(b) FROM t").await, ["0.125|unknown"]);

    for (contents, flags, expected, notice) in [
        ("code,note\nNA,\"\"\nNO,\n", "", &["NA|", "NO|NULL"][..], ""),
        ("n,word\n1,None\nNone,-\n", "", &["1|None", "NULL|-"], ""),
        ("n,code\n1,NA\n.,x\n", "null=.", &["1|NA", "NULL|x"], ""),
        (
            "a,b\n9223372036854775807,9999999999999999999\n",
            "",
            &["9223372036854775807|9999999999999999999"],
            "",
        ),
        (
            "{\"a\":9999999999999999999,\"b\":0.10,\"c\":\"12\",\"d\":[1, 2]}",
            "",
            &["9999999999999999999|0.10|12|[1, 2]"],
            "c  TEXT",
        ),
        ("pay\n90071992547409.93\n0.10\n", "", &["90071992547409.93", "0.10"], ""),
        ("pay\n1,50\n2,25\n", "", &["1.50", "2.25"], ""),
        ("phone,ip\n+15551234,192.168.100.200\n", "", &["+15551234|192.168.100.200"], ""),
        ("pay\n$5\n€5\n", "", &["$5", "€5"], "line 3"),
        ("a;b\n1.234;2,5\n", "", &["1234|2.5"], "\"1.234\" is read as 1234"),
        ("a,b\n01/02/2024,13/02/2024\n", "", &["2024-02-01|2024-02-13"], ""),
        ("day\n13/02/2024\n02/13/2024\n", "", &["13/02/2024", "02/13/2024"], "line 3"),
        ("day\n29/02/24\n", "", &["29/02/24"], "option `date_format` such as %d/%m/%y"),
        ("day,id\n29/02/24,5\n", "date_format=%d/%m/%y century=2000", &["2024-02-29|5"], ""),
        (
            "day,id\n20240229,20240229\n20240301,5\n",
            "date_format=%Y%m%d",
            &["2024-02-29|20240229", "2024-03-01|5"],
            "",
        ),
        ("at\n2/29/2024 1:05 PM\n", "", &["2024-02-29T13:05:00"], ""),
        ("mass\nkg\n1.5\n", "", &["kg", "1.5"], "line 2"),
        ("id,note\n1, indented\n", "", &["1| indented"], ""),
        ("land,2020,2021\nx,1,2\n\x1a", "", &["x|1|2"], ""),
        ("pay,n\n\"$1,234\",1\n", "", &["1234|1"], ""),
        ("code,n\nNA,NA\nx,1\n", "text=code", &["NA|NULL", "x|1"], ""),
        ("n\n1200101\n", "date_format=%Y%m%d", &["1200101"], ""),
        ("at\n29/02/24_10\n", "date_format=%d/%m/%y_%H century=2000", &["2024-02-29T10:00:00"], ""),
        (",a\n0,x\n", "", &["0|x"], "column1"),
        ("name\nAnn\n\nBo\n", "", &["Ann", "Bo"], "skipped: 1"),
    ] {
        let notices = loader
            .create(contents, flags)
            .await
            .unwrap_or_else(|error| panic!("{contents}: {error}"));
        assert!(notices.contains(notice), "{contents}: {notices}");
        assert_eq!(loader.table().await[1..], *expected, "{contents}");
    }
}
