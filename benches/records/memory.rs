//! The command's peak memory on a table of ten times its limit, and what a change to one row of it stores.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::{create_in, stored_bytes};

const LIMIT_MIB: u64 = 256;
/// A row has 128 bytes of values.
const ROWS: u64 = 10 * (LIMIT_MIB << 20) / 128;

pub async fn compare() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, database) = (folder.path(), create_in(folder.path()).await);
    let table = format!(
        "CREATE TABLE t AS SELECT v AS id, v * 7919 % {ROWS} AS other, v % 1000 AS plan, v % 977 AS paid,
        md5(v::TEXT) AS member, lpad(v::TEXT, 64, 'a note on the claim ') AS note FROM range({ROWS}) r(v)"
    );
    database.sql(&table).await.unwrap();
    let before = stored_bytes(folder);
    database.sql("UPDATE t SET paid = 1 WHERE id = 1000").await.unwrap();
    println!(
        "\nThe table takes {before} bytes, and an UPDATE of one row stores {}.",
        stored_bytes(folder) - before
    );
    // It opens without Argon2, whose memory would count as idle.
    let key = database.add_recovery_key("quick").await.unwrap();
    drop(database);

    let idle = peak_mib(folder, &key, "SELECT count(*) FROM t");
    println!(
        "An idle process peaks at {idle} MiB.\n\n| | Peak above idle | Ratio to the limit | Time |\n|---|---|---|---|"
    );
    for (name, statement) in [
        ("an export", "COPY t TO 'out.parquet'"),
        ("a sort", "COPY (SELECT * FROM t ORDER BY member) TO 'out.parquet'"),
        (
            "a window",
            "SELECT max(n), max(note) FROM (SELECT note, sum(paid) OVER (PARTITION BY plan ORDER BY member) AS n FROM t)",
        ),
        (
            "a self-join",
            "SELECT max(a.note), max(b.note), max(a.member || b.member) FROM t a JOIN t b ON a.id = b.other",
        ),
        ("`CREATE TABLE AS`", "CREATE TABLE u AS SELECT * FROM t"),
        ("an UPDATE of every row", "UPDATE t SET note = upper(note)"),
    ] {
        let start = Instant::now();
        let peak = peak_mib(folder, &key, statement) - idle;
        let (ratio, seconds) = (peak as f64 / LIMIT_MIB as f64, start.elapsed().as_secs());
        println!("| {name} | {peak} MiB | {ratio:.2} | {seconds} s |");
    }
}

fn peak_mib(folder: &Path, key: &str, statement: &str) -> u64 {
    let script = format!("SET veilql.memory_limit = '{LIMIT_MIB}M'; {statement}");
    let mut command = Command::new(env!("CARGO_BIN_EXE_veilql"));
    command.args(["sql", "db", "--format", "csv", "-c", &script]).current_dir(folder);
    command.envs([
        ("VEILQL_PASSPHRASE", key),
        ("VEILQL_KEYRING", "keys"),
        ("VEILQL_STATE", "pins"),
    ]);
    let (mut process, mut peak_kib) = (command.stdout(Stdio::null()).spawn().unwrap(), 0);
    while process.try_wait().unwrap().is_none() {
        let status = fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
        peak_kib = line.map_or(peak_kib, |kib| kib.trim().parse().unwrap());
        std::thread::sleep(Duration::from_millis(2));
    }
    assert!(process.wait().unwrap().success(), "{statement}");
    peak_kib >> 10
}
