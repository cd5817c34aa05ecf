//! The types of the relational queries' tables. Their pools are small, so that predicates and joins
//! match, and nothing that those queries do with these values can fail.

pub struct Type {
    pub sql: &'static str,
    /// Types of one family can be compared, and share a domain.
    pub family: &'static str,
    pub values: &'static [&'static str],
    /// Constants that the type cannot hold.
    pub strays: &'static [&'static str],
}

const fn of(
    sql: &'static str,
    family: &'static str,
    values: &'static [&'static str],
    strays: &'static [&'static str],
) -> Type {
    Type { sql, family, values, strays }
}

pub static INTEGERS: &[Type] = TYPES.split_at(4).0;
pub static BIGINT: &Type = &TYPES[2];
pub static BOOLEAN: &Type = &TYPES[9];

pub static TYPES: [Type; 11] = [
    of("TINYINT", "integer", &["-128", "-1", "0", "1", "2", "127"], &["128", "-129", "0.5"]),
    of(
        "INT",
        "integer",
        &["-2147483648", "-1", "0", "1", "2", "127"],
        &["3000000000", "1.5", "-0.25"],
    ),
    of(
        "BIGINT",
        "integer",
        &["-1", "0", "1", "2", "9223372036854775807"],
        &["9223372036854775808", "1.5"],
    ),
    of("INT UNSIGNED", "integer", &["0", "1", "2", "4294967295"], &["-1", "1.5"]),
    of(
        "DECIMAL(6,2)",
        "money",
        &["-9999.99", "-0.01", "0", "1", "1.5", "2"],
        &["1.499", "-0.005", "100000"],
    ),
    of(
        "TEXT",
        "text",
        &["''", "'a'", "'A'", "'a '", "'ab'", "'a long string, past one block'"],
        &["'aa'", "'z'"],
    ),
    of(
        "DATE",
        "date",
        &["DATE '1969-12-31'", "DATE '1970-01-01'", "DATE '2024-02-29'", "DATE '9999-12-31'"],
        &["TIMESTAMP '1969-12-31 12:00:00'", "TIMESTAMP '1970-01-01 00:00:00'"],
    ),
    of(
        "TIMESTAMP",
        "time",
        &[
            "TIMESTAMP '1969-12-31 23:59:59.5'",
            "TIMESTAMP '1970-01-01 00:00:00'",
            "TIMESTAMP '2024-02-29 08:00:00'",
            "TIMESTAMP '9999-12-31 00:00:00'",
        ],
        &["DATE '1970-01-01'", "DATE '2024-02-29'"],
    ),
    of(
        "TIMESTAMPTZ",
        "zoned",
        &[
            "TIMESTAMPTZ '1970-01-01 00:00:00+00'",
            "TIMESTAMPTZ '2024-02-29 08:00:00+00'",
            "TIMESTAMPTZ '2024-02-29 17:00:00+09'",
        ],
        &["DATE '1970-01-01'", "TIMESTAMP '2024-02-29 08:00:00'"],
    ),
    of("BOOLEAN", "truth", &["true", "false"], &["true"]),
    of(
        "DOUBLE",
        "float",
        &[
            "'-0.0'::DOUBLE",
            "'0'::DOUBLE",
            "'-1.5'::DOUBLE",
            "'2'::DOUBLE",
            "'1e300'::DOUBLE",
            "'NaN'::DOUBLE",
            "'-Infinity'::DOUBLE",
        ],
        &["'0.25'::DOUBLE", "2"],
    ),
];
