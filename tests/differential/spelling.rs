//! Every way in which the three engines are not given the same text.
//!
//! VeilQL follows PostgreSQL on some points and DuckDB on others, and one statement may touch both.
//! So each oracle is told VeilQL's choice, where it can be.

#[derive(Clone, Copy)]
pub enum Engine {
    Ours,
    DuckDb,
    Postgres,
}

/// What the generator writes, then what VeilQL, DuckDB and PostgreSQL get. Applied in this order.
const SPELLINGS: &[(&str, [&str; 3])] = &[
    // A whole-number constant is a BIGINT.
    ("::WHOLE", ["", "::BIGINT", "::BIGINT"]),
    // Division of integers truncates.
    (" // ", [" / ", " // ", " / "]),
    // PostgreSQL has a wider type for each that it lacks.
    ("BIGINT UNSIGNED", ["BIGINT UNSIGNED", "UBIGINT", "NUMERIC(20)"]),
    ("INT UNSIGNED", ["INT UNSIGNED", "UINTEGER", "BIGINT"]),
    ("TINYINT", ["TINYINT", "TINYINT", "SMALLINT"]),
    ("DOUBLE", ["DOUBLE", "DOUBLE", "FLOAT8"]),
    // The grammar has a use of its own for braces.
    ("⟦", ["{"; 3]),
    ("⟧", ["}"; 3]),
    // These are other names for a function that PostgreSQL has.
    ("array_concat(", ["array_concat(", "array_concat(", "array_cat("]),
    ("list_concat(", ["list_concat(", "list_concat(", "array_cat("]),
    ("list_cat(", ["list_cat(", "list_cat(", "array_cat("]),
    ("ifnull(", ["ifnull(", "ifnull(", "coalesce("]),
];

/// What DuckDB and PostgreSQL run first. Their `matches` is right for the generator's texts.
pub const PRELUDE: [[&str; 2]; 4] = [
    ["SET TimeZone = 'UTC'", "SET TimeZone = 'UTC'"],
    ["SET default_null_order = 'nulls_last_on_asc_first_on_desc'", "SELECT 1"],
    [
        "CREATE MACRO words(t) AS regexp_extract_all(lower(t), '[a-z]+')",
        "CREATE FUNCTION words(t TEXT) RETURNS TEXT[]
         RETURN array_remove(regexp_split_to_array(lower(t), '[^a-z]+'), '')",
    ],
    [
        "CREATE MACRO matches(t, sought) AS CASE WHEN t IS NOT NULL
         THEN len(words(sought)) > 0 AND list_has_all(words(t), words(sought)) END",
        "CREATE FUNCTION matches(t TEXT, sought TEXT) RETURNS BOOLEAN STRICT
         RETURN cardinality(words(sought)) > 0 AND words(t) @> words(sought)",
    ],
];

/// A column's protection stands between these, and only VeilQL gets it.
pub const PROTECTION: [char; 2] = ['‹', '›'];

pub fn spell(statement: &str, engine: Engine) -> String {
    let step = if matches!(engine, Engine::Ours) { 1 } else { 2 };
    let text = statement.split(PROTECTION).step_by(step).collect();
    SPELLINGS.iter().fold(text, |text: String, (from, to)| text.replace(from, to[engine as usize]))
}
