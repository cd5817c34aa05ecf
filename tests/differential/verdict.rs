//! The rule: DuckDB's answer, PostgreSQL's answer, or a clear error.

use std::fmt;

use veilql::ErrorKind;

use super::oracles::Answer;
use super::spelling::{Engine, spell};
use super::statement::{Kind, Statement};
use super::value::{Row, joined};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Agreed,
    /// By VeilQL, and by one oracle or both.
    BothRefused,
    OnlyWeRefused,
    /// Both oracles failed, maybe on a row that VeilQL had no need to look at.
    NotJudged,
    Wrong,
}

/// A statement and its three answers. It prints as a script for `veilql sql`.
pub struct Outcome {
    pub statement: Statement,
    pub ours: Result<Vec<Row>, (ErrorKind, String)>,
    pub theirs: [Answer; 2],
    pub host_operators: Vec<String>,
}

impl Outcome {
    pub fn verdict(&self) -> Verdict {
        let answered = self.theirs.iter().flatten().count();
        let may_spare = matches!(self.statement.kind, Kind::Partial | Kind::Relational);
        match &self.ours {
            Err((ErrorKind::Invalid, _)) if answered == 2 => Verdict::OnlyWeRefused,
            Err((ErrorKind::Invalid, _)) => Verdict::BothRefused,
            Ok(_) if self.agreeing() > 0 => Verdict::Agreed,
            Ok(_) if answered == 0 && may_spare => Verdict::NotJudged,
            _ => Verdict::Wrong,
        }
    }

    /// How many oracles gave our rows.
    pub fn agreeing(&self) -> usize {
        let Ok(ours) = &self.ours else { return 0 };
        self.theirs.iter().flatten().filter(|it| self.statement.leeway.same_rows(ours, it)).count()
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        for setup in &self.statement.setup {
            writeln!(out, "{};", spell(setup, Engine::Ours))?;
        }
        match &self.statement.kind {
            Kind::Upsert { key } => writeln!(
                out,
                "COPY ({}) TO 'new.parquet';\n-- then: veilql load DB t new.parquet --mode upsert --key {}",
                self.statement.sql(),
                key.join(",")
            )?,
            _ => writeln!(out, "{};", self.statement.sql())?,
        }
        let ours = self.ours.clone().map_err(|(kind, message)| format!("{kind:?}: {message}"));
        let answers = [&ours, &self.theirs[0], &self.theirs[1]];
        for (engine, answer) in ["VeilQL:", "DuckDB:", "PostgreSQL:"].into_iter().zip(answers) {
            let text = match answer {
                Ok(rows) => {
                    let mut lines: Vec<_> = rows.iter().map(|row| joined(row, "|")).collect();
                    if !self.statement.leeway.is_ordered {
                        lines.sort();
                    }
                    format!("({}) {}", lines.len(), lines.join("; "))
                }
                Err(error) => format!("error: {}", error.replace('\n', " ")),
            };
            writeln!(out, "-- {engine:11} {}", text.chars().take(600).collect::<String>())?;
        }
        Ok(())
    }
}

/// How many statements had each verdict.
#[derive(Default)]
pub struct Totals([usize; 5]);

impl Totals {
    pub fn add(&mut self, verdict: Verdict) {
        self.0[verdict as usize] += 1;
    }

    pub fn of(&self, verdict: Verdict) -> usize {
        self.0[verdict as usize]
    }

    pub fn statements(&self) -> usize {
        self.0.iter().sum()
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let [agreed, both, only_we, not_judged, wrong] = self.0;
        write!(
            out,
            "{} statements: {agreed} agreed, {both} both refused, {only_we} only we refused, \
             {not_judged} not judged, {wrong} wrong",
            self.statements()
        )
    }
}

#[test]
fn only_an_oracles_rows_or_a_clear_error_pass() {
    let rows = |digits| vec![vec![super::value::Value::exact(digits)]];
    let failed = || Err(String::new());
    let refused = |kind| Err((kind, String::new()));
    for (kind, ours, theirs, verdict) in [
        (Kind::Total, Ok(rows("2")), [Ok(rows("1")), Ok(rows("2"))], Verdict::Agreed),
        (Kind::Partial, Ok(rows("3")), [Ok(rows("1")), failed()], Verdict::Wrong),
        (Kind::Total, Ok(rows("1")), [failed(), failed()], Verdict::Wrong),
        (Kind::Partial, Ok(rows("1")), [failed(), failed()], Verdict::NotJudged),
        (Kind::Total, refused(ErrorKind::Invalid), [failed(), Ok(vec![])], Verdict::BothRefused),
        (
            Kind::Total,
            refused(ErrorKind::Invalid),
            [Ok(vec![]), Ok(vec![])],
            Verdict::OnlyWeRefused,
        ),
        (Kind::Partial, refused(ErrorKind::Internal), [failed(), failed()], Verdict::Wrong),
    ] {
        let statement = Statement { kind, ..Statement::default() };
        let outcome = Outcome { statement, ours, theirs, host_operators: Vec::new() };
        assert_eq!(outcome.verdict(), verdict, "{outcome}");
    }
}
