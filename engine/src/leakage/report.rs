//! The rows of `EXPLAIN LEAKAGE`. They say for one plan what `docs/security.md` says for all.

use std::collections::HashSet;

use veilql_enclave_ops::job::Source;
use veilql_planner::{Act, Assembled, Use};
use veilql_protocol::manifest::{Manifest, Protection, Table};

use crate::access::Role;
use crate::backend::Shuffle;
use crate::{Placement, Receipt};

pub(crate) const COLUMNS: [&str; 3] = ["subject", "operator", "host_learns"];

/// What bears on a query's leakage, besides its plan.
pub(crate) struct Circumstances<'a> {
    pub manifest: &'a Manifest,
    pub role: &'a Role,
    pub pruning: bool,
    /// On a cluster.
    pub shuffle: Option<Shuffle>,
}

type Row = [String; 3];

fn row(subject: impl Into<String>, operator: &str, learned: impl Into<String>) -> Row {
    [subject.into(), operator.to_owned(), learned.into()]
}

pub(crate) fn report(
    query: &Circumstances,
    job: &Assembled,
    uses: &[Use],
    receipt: &Receipt,
) -> Vec<Row> {
    let tables = || query.manifest.tables.iter().filter(|it| job.tables_read.contains(&it.name));
    let mut rows: Vec<_> = tables().flat_map(|table| at_rest(query, table, job)).collect();
    rows.extend(
        uses.iter().filter(|it| !matches!(it.act, Act::Prunes { .. }) || query.pruning).map(of_use),
    );
    rows.extend(tables().map(|table| {
        let (rows, splits) = (table.stored_rows(), table.splits.len());
        let padded = "the padded size of each column in each";
        row(&table.name, "size", format!("rows: {rows}; splits: {splits}; {padded}"))
    }));
    rows.push(row("query", "size", sizes(job, receipt.enclave)));
    rows.extend(query.shuffle.into_iter().flat_map(of_cluster));
    if !receipt.host_operators.is_empty() {
        let learned = "if it cheats, whether rows of its choice pass the rest of the query; SET veilql.integrity = 'default' rules that out";
        rows.push(row("query", "cheating", learned));
    }
    let stage = match receipt.enclave {
        Placement::Client => "client",
        Placement::Sgx => "SGX",
        Placement::Emulated => "emulated, which hides nothing from its machine",
    };
    rows.push(row("query", "receipt", format!("{}; trusted stage: {stage}", receipt.assurance())));
    let mut listed = HashSet::new();
    rows.retain(|row| listed.insert(row.clone()));
    rows
}

pub(crate) const CLUSTERING_SHOWS: &str = "that the rows are in its order, so how any tokens go with it; and from the pages that queries skip, roughly where their values fall in that order";

/// Tokens show what they do whether or not the query reads them.
fn at_rest(query: &Circumstances, table: &Table, job: &Assembled) -> Vec<Row> {
    let (mut rows, mut sealed) = (Vec::new(), Vec::new());
    for column in &table.columns {
        let label = format!("{}.{}", table.name, column.field.name());
        let is_read = job.columns_read.contains(&label);
        if !query.role.sees_column(&table.name, column.field.name()) {
            continue;
        }
        let is_clustered = table.cluster_by.contains(&column.id);
        if is_clustered {
            rows.push(row(&label, "stored", format!("CLUSTER BY: {CLUSTERING_SHOWS}")));
        }
        let shown = match &column.protection {
            Protection::Sealed => {
                sealed.extend((is_read && !is_clustered).then_some(label));
                continue;
            }
            Protection::Keywords(_) => {
                "only sizes: the number of different keywords, and of the blocks that their rows fill, each to a power of two"
            }
            Protection::Ore(_) => "only sizes, and what earlier queries have shown",
            Protection::Det(_) => "which rows are equal, so each value's frequency; NULLs",
            Protection::Ope(_)
                if column.data_type().is_string() || column.data_type().is_binary() =>
            {
                "order, equality, NULLs, lengths, and the first bit in which two values differ"
            }
            Protection::Ope(_) => {
                "order, equality, NULLs, and the first bit in which two values differ"
            }
            Protection::Plain => "every value",
        };
        let in_domain = column.protection.tokens().is_some_and(|tokens| tokens.domain.is_some());
        let shared = if in_domain { ", also across its domain" } else { "" };
        let unread = if is_read { "" } else { " (not read by this query)" };
        rows.push(row(label, "stored", format!("{}: {shown}{shared}{unread}", column.protection)));
    }
    rows.extend(
        (!sealed.is_empty()).then(|| row(sealed.join(", "), "stored", "SEALED: only sizes")),
    );
    rows
}

fn of_use(Use { operator, columns, act }: &Use) -> Row {
    let learned = match act {
        Act::Matches(1) => "the token of a constant, so which rows equal it, and whether an earlier query had it".into(),
        Act::Matches(constants) => format!("the tokens of {constants} constants, so which rows equal each, and whether an earlier query had them"),
        Act::Bounds => "the token of a bound, so where it falls among the stored values, and which rows pass".into(),
        Act::Orders { constants, .. } => format!("for {}, whether each row is less, equal, greater or NULL, and the first byte in which they differ; how many first bytes each shares with the constants of earlier queries", counted(*constants, "constant")),
        Act::Searches(keywords) => format!("for {}, which parts of the index are read, so whether an earlier query had each, and about how many rows of each split are found; SET veilql.pruning = false scans instead", counted(*keywords, "keyword")),
        Act::TestsInVain => "that a constant is one that the column's type cannot hold".into(),
        Act::TestsNull => "that the query tests for NULL, and which rows pass".into(),
        Act::Compares { by_order: false } => "which rows pair up on equal tokens, and how many do".into(),
        Act::Compares { by_order: true } => "which rows pair up by the order of their tokens, and how many do".into(),
        Act::Evaluates(expression) => format!("in the clear, with its result for each row: {expression}"),
        Act::Groups => "which of the rows fall in each group, and so the number and sizes of the groups".into(),
        Act::Counts { distinct: false } => "each count".into(),
        Act::Counts { distinct: true } => "each count of different values".into(),
        Act::FindsExtreme => "which row has the least or greatest value".into(),
        Act::Sorts { fetch: Some(rows), .. } => format!("the direction, the limit of {rows}, and which rows come first"),
        Act::Sorts { fetch: None, .. } => "the direction, and the order of the rows".into(),
        Act::ReadsCounts => "which cells of the sealed counts are read, so whether an earlier query had the same values and, unless the column is DET, about where they rank; which splits have no row that passes, and which pages have one; SET veilql.host_filters = false scans instead".into(),
        Act::Opens => "that these columns are fetched, and which pages: those with the rows that it sent".into(),
        Act::Scans => "that these columns are fetched, and which pages: all, unless CLUSTER BY, an index, a selection or a LIMIT with no condition spares some".into(),
        Act::Prunes { against } => {
            let values = against.iter().map(|other| format!("the values of {other}"));
            let sought = values.collect::<Vec<_>>().join(" and ");
            let sought = if sought.is_empty() { "what is sought" } else { &sought };
            format!("at most which splits and pages can match, so roughly where among them to find {sought}; SET veilql.pruning = false reads them all")
        }
    };
    let operator = match act {
        Act::Prunes { .. } => format!("pruning for {operator}"),
        Act::Opens | Act::ReadsCounts | Act::Searches(_) | Act::Scans => (*operator).to_owned(),
        _ => format!("host {operator}"),
    };
    let subject = if columns.is_empty() { "rows".to_owned() } else { columns.join(", ") };
    row(subject, &operator, learned)
}

fn of_cluster(shuffle: Shuffle) -> [Row; 2] {
    let stages = "its jobs, one for each scalar subquery and one more; their stages and tasks, which follow the plan and so its statistics; which splits each task reads, when it asks for each frame, and whether it fails";
    let shuffle = match shuffle {
        Shuffle::Private { .. } => {
            "private: one bound for each stage, from the rows of the splits, the kinds of operator, the types of the columns, veilql.shuffle_groups and any LIMIT above 1,024; if a stream outgrows it, by what power of two, and then whether the query is repeated. Within the bound, sizes do not show how keys are spread, how long texts are, or which split fed which group, but timing may"
        }
        Shuffle::Ordinary => {
            "ordinary: the padded size and the timing of each stream between two tasks, so about how many rows pass each stage, how keys are spread, how long texts are, whether a decimal is well beyond its type's digits, and which splits fed which groups; SET veilql.shuffle = 'private' hides the sizes"
        }
    };
    [row("query", "cluster", stages), row("query", "shuffle", shuffle)]
}

fn counted(count: usize, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}

fn sizes(job: &Assembled, placement: Placement) -> String {
    let has_own_rows = job.job.sources.iter().any(|source| matches!(source, Source::Inline(_)));
    let travels = match (placement, has_own_rows) {
        (Placement::Client, false) => "; the result never leaves the client",
        (Placement::Client, true) => {
            "; the result, and the rows of local files and VALUES, are not sent"
        }
        (_, false) => ", and of the sealed job and result",
        (_, true) => {
            ", and of the sealed result and job, which holds the rows of local files and VALUES"
        }
    };
    format!("its timing, and the padded sizes of anything that it spills{travels}")
}
