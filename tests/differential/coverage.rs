//! That the grammar leaves out no function whose answers could be compared.

use std::collections::BTreeSet;

use veilql_dialect::syntax::macro_names;

use super::generator::grammar::RULES;
use super::oracles::Oracles;
use super::value::Value;

/// Which functions are VeilQL's alone is not listed anywhere: the oracles' catalogs tell.
#[test]
fn the_grammar_calls_every_function_that_an_oracle_has_too() {
    let catalogs = ["SELECT function_name FROM duckdb_functions()", "SELECT proname FROM pg_proc"];
    let theirs = Oracles::start().ask_each(catalogs).map(Result::unwrap).concat().concat();
    let is_word = |it: char| it.is_alphanumeric() || it == '_';
    let lines = RULES.values().flatten();
    let written: BTreeSet<_> = lines.flat_map(|line| line.split(|it| !is_word(it))).collect();

    let session = veilql_dialect::running_session(veilql_dialect::config());
    let names = session.scalar_functions().keys().chain(session.higher_order_functions().keys());
    let names = names.chain(session.aggregate_functions().keys());
    let names = names.chain(session.window_functions().keys());
    let names = names.map(String::as_str).chain(macro_names().map(|name| -> &str { name }));
    let shared: BTreeSet<_> =
        names.filter(|&name| theirs.contains(&Value::Text(name.into()))).collect();
    let missing: Vec<_> = shared.iter().filter(|name| !written.contains(*name)).collect();
    assert!(shared.len() > 150 && missing.is_empty(), "add these to grammar/: {missing:?}");
}
