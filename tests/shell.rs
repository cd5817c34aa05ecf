//! The shell, in a pseudo-terminal.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use vt100::Color;

use crate::support::{Scratch, Terminal, contains, eventually, leak};

const SETUP: &str = "
    CREATE TABLE staff (department TEXT ENCRYPTED WITH DET, age INT ENCRYPTED WITH OPE, \"Pay Day\" DATE);
    INSERT INTO staff VALUES ('lab', 28, NULL), ('law', 41, NULL);
    CREATE VIEW young AS SELECT age FROM staff WHERE age < 30";
const UP: &str = "\x1b[A";
const CTRL_C: &str = "\x03";
const CTRL_D: &str = "\x04";

fn scratch() -> Scratch {
    let scratch = Scratch::initialised();
    scratch.sql(SETUP).succeeded();
    scratch
}

fn shell(scratch: &Scratch) -> Terminal {
    Terminal::shell(&scratch.command(&["sql", "db"]))
}

#[track_caller]
fn assert_shows(screen: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(screen.contains(part), "{part:?} is not in:\n{screen}"));
}

#[test]
fn a_statement_spans_lines_is_completed_and_gets_a_receipt() {
    let scratch = scratch();
    let mut terminal = shell(&scratch);
    let screen = terminal.enter("sel\t dep\t, ';\r' AS s, pay\t -- ;\rFROM st\t WHERE age < 30;");
    assert_shows(
        &screen,
        &["select department", "\"Pay Day\" --", "FROM staff", "| lab ", "1 row\n"],
    );
    assert_eq!(screen.matches("receipt: verified;").count(), 1);

    // An earlier line of a statement that is not finished can still be edited.
    let screen = terminal.enter(&format!("SELECT 40\r+ 2 AS sum{UP}\x050\x1b[B\x05;"));
    assert_shows(&screen, &["| 402 |"]);

    terminal.press("SELECT 'typed' || ' ahead';\rSELECT 'and' || ' again'\r");
    assert_shows(&terminal.wait_for("-- go on"), &["| typed ahead "]);
    terminal.press(";\r");
    terminal.wait_for("| and again ");
    terminal.wait_for_prompt();

    let screen = terminal.enter("SELECT age FROM staf;");
    assert_shows(
        &screen,
        &["line 1: SELECT age FROM staf;\n                        ^^^^", "staff?"],
    );
    terminal.press(CTRL_D);
    assert_eq!(terminal.status(), Some(0));
}

#[test]
fn each_command_does_what_the_help_says() {
    let scratch = scratch();
    scratch.write("inner.sql", ".mode csv\nSELECT max(age) AS oldest FROM staff;");
    scratch.write("loop.sql", ".read loop.sql");
    let mut terminal = shell(&scratch);
    for (input, shown) in [
        (".help", &[".tables", ".read FILE", "EXPLAIN LEAKAGE"][..]),
        (".ta\t", &["| staff ", "department DET, age OPE, 1 SEALED", "| young ", "view"]),
        (".schema", &["age INT ENCRYPTED WITH OPE,", "\"Pay Day\" DATE SEALED", "VIEW young AS"]),
        ("DESCRIBE staff;", &["| age ", "| OPE "]),
        (".timer on", &[]),
        (".mode l\t", &[]),
        ("SELECT * FROM young;", &["age = 28", "receipt: ", "time: "]),
        (".read inn\t", &["oldest\n41\n"]),
        (".read loop.sql", &["nests to a limit"]),
        (".mode html", &["error: write .mode FORMAT"]),
        (".what", &["error: .what is no command"]),
    ] {
        assert_shows(&terminal.enter(input), shown);
    }
    terminal.press("exit\r");
    assert_eq!(terminal.status(), Some(0));
}

#[test]
fn ctrl_c_stops_the_statement_and_nothing_else() {
    let endless = "SELECT max(a.value * b.value) FROM range(200000) a, range(200000) b;\r";
    for enclave in ["client", "emulated"] {
        let scratch = scratch();
        let terminal = Terminal::shell(&scratch.command(&["sql", "db", "--enclave", enclave]));
        terminal.enter("SET veilql.integrity = 'strict'; SELECT * FROM young;");
        let (usage, runner) = (terminal.usage(), terminal.usage().enclave());
        assert_eq!(runner.is_some(), enclave == "emulated");

        for statement in [endless.to_owned(), format!("INSERT INTO staff (age) {endless}")] {
            let before = usage.ticks();
            terminal.clear();
            terminal.press(&statement);
            eventually(|| usage.ticks() > before + 150);
            terminal.press(CTRL_C);
            assert_shows(&terminal.wait_for_prompt(), &["cancelled"]);
            usage.wait_until_idle();
        }
        terminal.clear();
        terminal.press("DROP TABLE staff CASCADE");
        terminal.wait_for("CASCADE");
        terminal.press(CTRL_C);
        terminal.wait_for_prompt();

        let screen =
            terminal.enter("SELECT count(*) AS n FROM staff WHERE age IS NULL OR age > 0;");
        assert_shows(&screen, &["| 2 |", "receipt: verified"]);
        assert_eq!(usage.enclave(), runner);
        drop(terminal);
        // It has a process group of its own, and must not outlive the shell.
        let is_running =
            |id: &String| fs::read(format!("/proc/{id}/cmdline")).is_ok_and(|it| !it.is_empty());
        eventually(|| !runner.iter().any(is_running));
    }
}

#[test]
fn the_history_is_sealed_and_outlives_the_shell_and_a_rotation() {
    let scratch = scratch();
    shell(&scratch).enter("SELECT 'zq9x' || ' again' AS c\rFROM young;");
    let file = scratch.path("state.history");
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    let stored: serde_json::Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    let sealed = stored["databases"].as_object().unwrap().values().next().unwrap();
    assert_eq!(leak(&hex::decode(sealed.as_str().unwrap()).unwrap()), None);
    assert_eq!(scratch.shell("grep -rl zq9x . || true").out, "");

    scratch.run(&["keys", "rotate", "db"]).succeeded();
    assert_shows(&shell(&scratch).enter(UP), &["| zq9x again |"]);

    scratch.write("state.history", "damaged");
    let terminal = shell(&scratch);
    terminal.wait_for("warning: no history is kept");
    assert_shows(&terminal.enter("SELECT 1 AS n;"), &["| 1 |"]);
}

#[test]
fn wide_and_long_results_fit() {
    let scratch = scratch();
    let terminal = shell(&scratch);
    let columns: Vec<_> = (1..=30).map(|n| format!("value + {n}000000 AS c{n}")).collect();
    let (wide, long) =
        (columns.join(", "), "SELECT value, repeat('日本 ', 99) AS t FROM range(1000);");
    scratch.write("wide.sql", format!("SELECT {wide} FROM range(2)"));
    for (input, shown) in [
        (
            long,
            &[
                "veilql> SELECT",
                "|     0 | 日本",
                "|     … | …",
                "|   999 |",
                "1000 rows, 15 shown",
            ][..],
        ),
        (".read wide.sql", &["|      c1 |", "| … |", "| 30000001 |", "30 columns, 7 shown"]),
        ("SELECT repeat('word ', 40) || 'end' AS t;", &["| word word", " end "]),
        ("EXPLAIN LEAKAGE SELECT * FROM young;", &["host filter"]),
    ] {
        assert_shows(&terminal.enter(input), shown);
        let is_wrapped =
            |screen: &vt100::Screen| (0..Terminal::ROWS).any(|row| screen.row_wrapped(row));
        assert!(!terminal.with_screen(is_wrapped), "{input}");
    }
    terminal.enter(".maxrows 0");
    assert_shows(&terminal.enter(long), &["|   998 |", "1000 rows\n"]);
    assert_eq!(scratch.run(&["sql", "db", "-c", long]).out.matches("日本").count(), 99_000);
}

#[test]
fn data_cannot_drive_the_terminal() {
    let scratch = scratch();
    let evil = "\x1b]0;owned\x07\x1b[2J\u{9b}31m\r\u{202e}";
    scratch.write("evil.csv", format!("a,\"b\x1b]0;owned\x07\"\n1,x\n\"{evil}\",y\n"));
    let terminal = shell(&scratch);
    let mut screens = terminal.enter("CREATE TABLE evil AS SELECT * FROM 'evil.csv';");
    for mode in ["table", "line", "csv", "json"] {
        terminal.enter(&format!(".mode {mode}"));
        screens += &terminal.enter("SELECT * FROM evil;");
    }
    for input in [".schema evil", "SELECT CAST(a AS INT) FROM evil;", "SELECT b\t FROM evil;"] {
        screens += &terminal.enter(input);
    }
    assert_shows(&screens, &["\\u{1b}]0;owned\\u{7}", "\\u{9b}31m\\r\\u{202e}"]);
    for driving in ["\x1b]0", "\x1b[2J\u{9b}", "\u{9b}", "\u{202e}"] {
        assert!(!contains(&terminal.bytes(), driving.as_bytes()), "{driving:?}");
    }
    assert!(scratch.sql("SELECT a FROM evil").out.contains(evil));
}

#[test]
fn colours_are_used_unless_no_color_is_set() {
    let scratch = scratch();
    for (no_color, keyword, text) in
        [(false, Color::Idx(2), Color::Idx(3)), (true, Color::Default, Color::Default)]
    {
        let mut command = scratch.command(&["sql", "db"]);
        let terminal = Terminal::shell(command.envs(no_color.then_some(("NO_COLOR", "1"))));
        terminal.enter("select 'a', NULL; wrong;");
        let colour =
            |column| terminal.with_screen(|screen| screen.cell(0, column).unwrap().fgcolor());
        assert_eq!((colour(8), colour(16)), (keyword, text));
        assert_eq!(contains(&terminal.bytes(), b"\x1b[0m"), !no_color);
    }
    assert!(!scratch.run(&["sql", "db", "-c", "SELECT NULL; wrong"]).err.contains('\x1b'));
}

#[test]
fn a_load_shows_its_progress_and_rate() {
    let scratch = scratch();
    scratch.shell("mkfifo pipe").succeeded();
    let mut terminal = Terminal::start(&scratch.command(&["load", "db", "t", "pipe"]));
    terminal.wait_for("0%  reading");
    scratch.write("pipe", format!("n\n{}", "1\n".repeat(50_000)));
    let screen = terminal.wait_for("time: ");
    assert_shows(&terminal.wait_for(" rows/s"), &["50000 rows written"]);
    assert!(!screen.contains('%'), "{screen}");
    assert_eq!(terminal.status(), Some(0));
}
