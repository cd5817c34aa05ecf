//! Reads and expands the templates in `grammar/`. The top of `values.txt` describes their notation.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use rand::prelude::*;

use crate::differential::statement::{shrinkable, unmarked};
use crate::support::repository;

const FILES: [&str; 5] = ["values", "operators", "functions", "aggregates", "statements"];

/// Read when the test runs, so that a new line needs no build.
pub static RULES: LazyLock<BTreeMap<&str, Vec<&str>>> = LazyLock::new(|| {
    let mut rules = BTreeMap::<_, Vec<_>>::new();
    for file in FILES {
        let path = repository().join(format!("tests/differential/grammar/{file}.txt"));
        let text: &str = std::fs::read_to_string(path).unwrap().leak();
        let mut name = "";
        for line in text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
            match line.strip_suffix(':') {
                Some(heading) => name = heading,
                None => rules.entry(name).or_default().push(line.trim()),
            }
        }
    }
    rules
});

/// Writes an operand, given its type and the rule for its values.
pub type Operands<'a> = &'a mut dyn FnMut(&mut StdRng, &'static str, &'static str) -> String;

/// The making of one statement.
pub struct Expansion<'a> {
    random: &'a mut StdRng,
    operands: Operands<'a>,
    /// The line that each `{$rule}` stands for.
    fixed: BTreeMap<&'static str, &'static str>,
    /// The rules that are being expanded.
    open: Vec<&'static str>,
}

/// Expands a template whose operands are all constants.
pub fn expand(random: &mut StdRng, template: &'static str) -> String {
    Expansion::new(random, &mut constant).of(template)
}

/// A value of a type, from a rule's, or NULL.
pub fn constant(random: &mut StdRng, kind: &'static str, values: &'static str) -> String {
    let value = match random.random_bool(0.08) {
        true => "NULL".to_owned(),
        false => unmarked(&Expansion::new(random, &mut constant).rule(values)),
    };
    format!("CAST({value} AS {kind})")
}

impl<'a> Expansion<'a> {
    pub fn new(random: &'a mut StdRng, operands: Operands<'a>) -> Self {
        Self { random, operands, fixed: BTreeMap::new(), open: Vec::new() }
    }

    pub fn of(&mut self, mut template: &'static str) -> String {
        let mut text = String::new();
        while let Some((before, rest)) = template.split_once('{') {
            let (choices, after) = split_hole(rest);
            text += before;
            text += &self.hole(&choices);
            template = after;
        }
        text + template
    }

    fn hole(&mut self, choices: &[&'static str]) -> String {
        let &[name] = choices else {
            let choice = *choices.choose(self.random).unwrap();
            let text = self.of(choice);
            return if choices[0].is_empty() { shrinkable(&text, "") } else { text };
        };
        if let Some(name) = name.strip_prefix('$') {
            let line = *lines(name).choose(self.random).unwrap();
            let line = *self.fixed.entry(name).or_insert(line);
            self.of(line)
        } else if name.starts_with(char::is_uppercase) {
            let (kind, values) = name.split_once(':').unwrap_or((name, name));
            (self.operands)(self.random, kind, values)
        } else if name.starts_with(char::is_lowercase) {
            self.rule(name)
        } else {
            format!("{{{name}}}")
        }
    }

    /// Inside itself a rule mostly takes its first line, so that statements stay small.
    pub fn rule(&mut self, name: &'static str) -> String {
        let depth = self.open.iter().filter(|open| **open == name).count();
        let is_leaf = self.random.random_bool([0.0, 0.65, 0.95, 1.0][depth.min(3)]);
        let line = if is_leaf { lines(name)[0] } else { lines(name).choose(self.random).unwrap() };
        self.open.push(name);
        let text = self.of(line);
        self.open.pop();
        text
    }
}

pub fn lines(rule: &str) -> &'static [&'static str] {
    RULES.get(rule).unwrap_or_else(|| panic!("the grammar has no rule {rule:?}"))
}

/// Given what follows an opening brace, returns the hole's choices and what follows the hole.
fn split_hole(text: &str) -> (Vec<&str>, &str) {
    let (mut choices, mut start, mut depth) = (Vec::new(), 0, 0);
    for (at, symbol) in text.match_indices(['{', '|', '}']) {
        match (symbol, depth) {
            ("{", _) => depth += 1,
            ("|", 0) => {
                choices.push(&text[start..at]);
                start = at + 1;
            }
            ("}", 0) => {
                choices.push(&text[start..at]);
                return (choices, &text[at + 1..]);
            }
            ("}", _) => depth -= 1,
            _ => {}
        }
    }
    panic!("a brace is not closed in {text:?}")
}
