//! What the owner is told of what the host learns, and can rule out.

mod advice;
mod consent;
mod explain;
mod policy;
mod reads;
mod weakening;

use std::collections::BTreeSet;

use crate::support::Scratch;

/// 2,000 made-up people: a unique id, a skewed flag, dense ages, and pay that seldom repeats.
fn staff(scratch: &Scratch) {
    let row = |id: u64| {
        let (age, pay) = (20 + id * 7 % 40, 100_000 + id * id * 7919 % 899_981);
        format!(
            "p{id},{},{age},{}.{:02},P{id}@example.org\n",
            id.is_multiple_of(5),
            pay / 100,
            pay % 100
        )
    };
    scratch.write(
        "staff.csv",
        format!("id,smoker,age,pay,email\n{}", (0..2000).map(row).collect::<String>()),
    );
}

#[test]
fn a_load_warns_of_each_column_that_is_given_away_and_of_no_other() {
    let scratch = Scratch::initialised();
    staff(&scratch);
    let warnings = |table, protections| {
        let ran =
            scratch.run(&["load", "db", table, "staff.csv", "--protect", protections]).succeeded();
        let warnings = ran.err.lines().filter_map(|line| line.strip_prefix("warning: "));
        warnings.map(|line| line.split(';').next().unwrap().to_owned()).collect::<Vec<_>>()
    };
    let expected = [
        "DET gives column smoker away: frequency analysis recovers 100% of its 2000 values",
        "OPE gives column age away: the sorting attack recovers 100% of its 2000 values",
    ];
    assert_eq!(warnings("a", "id=det,smoker=det,age=ope,pay=ope"), expected);
    // Every age is as common as the next, so equality alone says little.
    assert_eq!(warnings("b", "age=det,email=det lower"), [""; 0]);

    for statement in [
        "ALTER TABLE b ALTER COLUMN age SET ENCRYPTED WITH OPE",
        "CREATE TABLE c (age INT ENCRYPTED WITH OPE, same INT ENCRYPTED WITH DET) AS SELECT age, 1 FROM 'staff.csv'",
    ] {
        let said = scratch.sql(statement).succeeded().err;
        assert!(said.contains(expected[1]) && said.matches("warning").count() == 1, "{said}");
    }
    let many = "CREATE TABLE d (id INT ENCRYPTED WITH DET) AS SELECT * FROM range(90000)";
    assert!(scratch.sql(many).succeeded().err.contains("so only its first"));
}

#[test]
fn inspect_shows_the_stored_tokens_and_they_fall_to_the_sorting_attack() {
    let scratch = Scratch::initialised();
    staff(&scratch);
    scratch
        .run(&["load", "db", "staff", "staff.csv", "--protect", "smoker=det,age=ope,id=plain"])
        .succeeded();
    let out = scratch
        .run(&["inspect", "db", "staff", "--rows", "9999", "--format", "csv"])
        .succeeded()
        .out;
    let (header, rows) = out.split_once('\n').unwrap();
    assert!(
        header.starts_with(
            "id,host: c0 PLAIN,smoker,host: c1 DET,age,host: c2 OPE,pay,host: c3 SEALED"
        )
    );
    let rows: Vec<Vec<_>> = rows.lines().map(|line| line.split(',').collect()).collect();
    assert_eq!((rows.len(), rows[0][1], rows[0][7]), (2000, "p0", "(sealed)"));

    assert_eq!(rows.iter().map(|row| (row[2], row[3])).collect::<BTreeSet<_>>().len(), 2);
    let tokens: Vec<_> =
        rows.iter().map(|row| row[5]).collect::<BTreeSet<_>>().into_iter().collect();
    for row in &rows {
        assert_eq!((20 + tokens.binary_search(&row[5]).unwrap()).to_string(), row[4]);
    }
    let table = scratch.run(&["inspect", "db", "staff", "--rows", "1"]).succeeded().out;
    assert!(table.contains(&format!("| {}… ", &rows[0][3][..12])), "{table}");

    let file = &scratch.objects_of_kind("tokens")[0];
    let mut bytes = std::fs::read(file).unwrap();
    bytes[100] ^= 1;
    std::fs::write(file, bytes).unwrap();
    scratch.run(&["inspect", "db", "staff"]).failed(3, ".tokens is altered");
    scratch.run(&["inspect", "db", "staf"]).failed(1, "did you mean staff?");
}
