//! Each format, from each kind of place, through the command.

use crate::support::Scratch;

const ROWS: &str = "zip,pay,day,at,note\n007,1234567890123456.78,2024-02-29,2024-02-29T08:00:00Z,\"a,\"\"b\"\"\"\n010,,,,\"\"\n";

#[test]
fn each_format_comes_back_from_a_file_a_gzip_and_a_pipe() {
    let scratch = Scratch::initialised();
    scratch.write("first.csv", ROWS);
    scratch.run(&["load", "db", "first", "first.csv"]).succeeded();
    let formats = ["csv", "tsv", "jsonl", "parquet", "arrow"];
    let copies =
        formats.map(|it| format!("COPY first TO 'out.{it}'; COPY first TO 'out.{it}.gz';"));
    scratch.sql(&copies.concat()).succeeded();
    for format in formats {
        let script = format!(
            "gzip -dc out.{format}.gz | cmp - out.{format}
            cat out.{format} | veilql load db {format} - out.{format} 'o*.{format}.gz' <(cat out.{format}.gz)"
        );
        scratch.shell(&script).succeeded();
        let query = format!(
            "SELECT DISTINCT * FROM {format} ORDER BY zip; SELECT count(*) AS n FROM {format}"
        );
        assert_eq!(scratch.sql(&query).out, format!("{ROWS}n\n8\n"), "{format}");
    }
    scratch.run(&["load", "db", "t", "out.csv", "out.arrow"]).failed(1, "load them separately");
    scratch.write("empty.jsonl", "\n");
    scratch.run(&["load", "db", "csv", "empty.jsonl", "--mode=replace"]).failed(1, "is empty");
    scratch.run(&["load", "db", "t", "*.absent"]).failed(1, "no file matches *.absent");
    scratch.run(&["load", "db", "t", "db"]).failed(1, "give a pattern");
    scratch.run(&["load", "db", "t", "out.csv", "--decimal=dot"]).failed(2, "point or comma");
    for cut in ["out.csv.gz", "out.parquet", "out.arrow"] {
        scratch
            .shell(&format!("head -c -9 {cut} | veilql load db t -"))
            .failed(1, "standard input");
    }
}

#[test]
fn files_are_joined_by_column_name_and_settle_each_others_dates() {
    let scratch = Scratch::initialised();
    scratch.write("day1.csv", "Day,n\n01/02/2024,1\n");
    scratch.write("day2.csv", "extra;N;day\nx;2,5;13/02/2024\n");
    scratch.write("day[3].csv", "n,day\n3,2024-02-14\n");
    let ran = scratch.run(&["load", "db", "t", "day?.csv", "day[3].csv"]).succeeded();
    assert!(ran.err.contains("day1.csv has no column extra"), "{ran:?}");
    let all = "day,n,extra\n2024-02-01,1.0,\n2024-02-13,2.5,x\n2024-02-14,3.0,\n";
    assert_eq!(scratch.sql("SELECT * FROM t ORDER BY n").out, all);

    scratch
        .sql("CREATE TABLE u (day DATE, n INT); COPY u FROM 'day1.csv'")
        .failed(1, "--date-format");
    scratch.sql("COPY t FROM 'day1.csv' (FORMAT csv, HEADER, date_format 'mdy')").succeeded();
    assert_eq!(scratch.sql("SELECT min(day) AS d FROM t").out, "d\n2024-01-02\n");
}

#[test]
fn a_pipe_is_spooled_with_nothing_in_the_clear() {
    let scratch = Scratch::initialised();
    let script = "mkdir tmp; (echo word; yes zq9x | head -n 30000) |
        TMPDIR=tmp strace -f -o trace -y -s 99999 -e trace=write,pwrite64 veilql load db t -
        grep -c '<.*/tmp/#' trace; grep -c zq9x trace || true";
    let ran = scratch.shell(script).succeeded();
    assert_eq!(ran.out, "3\n0\n", "{ran:?}");
    assert_eq!(scratch.sql("SELECT count(*) AS n, min(word) AS w FROM t").out, "n,w\n30000,zq9x\n");
}

#[test]
fn typed_files_widen_numbers_and_never_take_one_for_a_date() {
    let scratch = Scratch::initialised();
    let setup = "COPY (SELECT 20240229 AS x, NULL AS y) TO 'm1.parquet';
        COPY (SELECT 1.5e0 AS x, 2 AS y) TO 'm2.arrow'; CREATE TABLE days (x DATE, y INT)";
    scratch.sql(setup).succeeded();
    scratch.run(&["load", "db", "t", "m?.*"]).succeeded();
    assert_eq!(scratch.sql("SELECT min(x) AS x, sum(y) AS y FROM t").out, "x,y\n1.5,2\n");
    scratch.run(&["load", "db", "days", "m1.parquet"]).failed(1, "Int64 here, and Date32");
}
