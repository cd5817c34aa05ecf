//! The report as tables of text, in Markdown.

use veilql::Receipt;

use crate::report::{Contender, Load, Ratios, Report, SAFESPARK_QUERIES, SAFESPARK_RANGE, Start};
use crate::setup::Setup;
use crate::{StageChoice, name_of};

/// A query this close to the baseline is not counted as the worst, whatever its ratio.
const SLACK_SECONDS: f64 = 0.05;

pub(crate) fn table(report: &Report) -> String {
    let ratios = report.ratios();
    let seconds: f64 = report.rows.keys().map(|&query| report.baseline_seconds(query)).sum();
    let mut heading = format!(
        "Scale factor {}; median of {} runs; {} threads of {}{}.\n\
         Ratios are to {}{} on plaintext, which took {seconds:.1} s for the {} queries; {} return rows.\n{}\n",
        report.scale,
        report.runs,
        report.threads,
        report.processor.as_deref().unwrap_or("an unknown processor"),
        if report.optimised { "" } else { "; an unoptimised build, whose times mean little" },
        if report.not_on_ballista.is_some() { "Ballista, on the same cluster, with " } else { "" },
        report.baseline.name,
        report.rows.len(),
        report.rows.values().filter(|&&rows| rows > 0).count(),
        report.notice,
    );
    for (query, why) in report.not_on_ballista.iter().flatten() {
        let why = why.lines().next().unwrap_or_default();
        heading += &format!(
            "Plain Ballista cannot run query {query}, whose baseline is one node: {why}\n"
        );
    }
    [
        heading,
        queries(report, &ratios),
        comparisons(report, &ratios),
        loads(report),
        safespark(&ratios),
    ]
    .join("\n")
}

fn queries(report: &Report, ratios: &[Ratios]) -> String {
    let row = |(index, ratios): (usize, &Ratios)| {
        let late = |(query, ratio): &(&u32, &f64)| {
            (*ratio - 1.0) * report.baseline_seconds(**query) > SLACK_SECONDS
        };
        let worst = ratios.queries.iter().filter(late).max_by(|a, b| a.1.total_cmp(b.1));
        let worst =
            worst.map_or("within 50 ms".into(), |(query, ratio)| format!("{ratio:.2} (q{query})"));
        let mut row = vec![ratios.name.clone(), format!("{:.2}", ratios.geometric_mean()), worst];
        row.extend(report.contenders.get(index).into_iter().flat_map(receipts));
        row
    };
    let header = [
        "",
        "Geometric mean",
        "Worst",
        "Right",
        "Verified",
        "Largest table joined on host",
        "Rows to trusted stage",
        "Bytes to client",
    ];
    markdown(header.map(String::from).into(), ratios.iter().enumerate().map(row))
}

fn receipts(contender: &Contender) -> [String; 5] {
    let outcomes = || contender.queries.values();
    let sum = |count: fn(&Receipt) -> u64| {
        outcomes().flat_map(|outcome| &outcome.receipt).map(count).sum::<u64>()
    };
    [
        format!("{} of {}", contender.times().count(), contender.queries.len()),
        outcomes().filter(|outcome| outcome.is_verified).count().to_string(),
        outcomes().filter(|outcome| outcome.largest_table_joined_on_host).count().to_string(),
        format!("{:.1} M", sum(|receipt| receipt.rows_to_trusted_stage) as f64 / 1e6),
        megabytes(sum(|receipt| receipt.bytes_to_client)),
    ]
}

/// One engine against another, where that is not the baseline.
fn comparisons(report: &Report, ratios: &[Ratios]) -> String {
    let ours =
        || report.contenders.iter().zip(ratios).filter(|(it, _)| !it.strict && !it.trust_host);
    let (mut rows, duckdb) = (Vec::new(), &ratios[report.contenders.len()..]);
    for (one, own) in ours() {
        let like = |start| {
            let is_it = |it: &Contender| {
                (it.setup, it.placement, it.start) == (one.setup, StageChoice::Client, start)
            };
            Vec::from_iter(ours().filter(|(it, _)| is_it(it)).map(|(_, ratios)| ratios))
        };
        let others = match (one.start, one.placement, one.setup) {
            (Start::Bucket, ..) => like(Start::NewProcess),
            (_, StageChoice::Emulated, _) => like(Start::Warm),
            (Start::Warm, _, Setup::Sealed | Setup::Clustered) => duckdb.iter().collect(),
            _ => Vec::new(),
        };
        rows.extend(others.into_iter().map(|other| {
            let ratio = own.geometric_mean() / other.geometric_mean();
            vec![own.name.clone(), other.name.clone(), format!("{ratio:.2}")]
        }));
    }
    rows.extend(report.lookups.iter().map(|lookups| {
        let when = if lookups.after_scan { " after a scan" } else { "" };
        let [ours, theirs] = [&lookups.veilql, &lookups.duckdb].map(|it| it.median() * 1e3);
        vec![
            format!("a look-up in {} rows{when}, {ours:.2} ms", lookups.rows),
            format!("DuckDB with an index, {theirs:.2} ms"),
            format!("{:.2}", ours / theirs),
        ]
    }));
    let header = ["", "Against", "Ratio"].map(String::from).into();
    if rows.is_empty() { String::new() } else { markdown(header, rows.into_iter()) }
}

fn loads(report: &Report) -> String {
    let baseline = &report.baseline.load;
    let row = |(name, load): (String, &Load)| {
        vec![
            name,
            format!("{:.2} ({:.1} s)", load.seconds / baseline.seconds, load.seconds),
            format!(
                "{:.2} ({})",
                load.stored_bytes as f64 / baseline.stored_bytes as f64,
                megabytes(load.stored_bytes)
            ),
            load.peak_memory_bytes.map(megabytes).unwrap_or_default(),
        ]
    };
    let ours = report.loads.iter().map(|(setup, load)| (name_of(*setup), load));
    let duckdb = report.duckdb.iter().map(|duckdb| (duckdb.name.clone(), &duckdb.load));
    let all = std::iter::once(("baseline".into(), baseline)).chain(ours).chain(duckdb);
    markdown(
        ["", "Load time", "Stored bytes", "Peak memory"].map(String::from).into(),
        all.map(row),
    )
}

fn safespark(ratios: &[Ratios]) -> String {
    let row = |ratios: &Ratios| {
        let cell = |query| {
            ratios.queries.get(query).map(|ratio| format!("{ratio:.2}")).unwrap_or_default()
        };
        std::iter::once(ratios.name.clone()).chain(SAFESPARK_QUERIES.iter().map(cell)).collect()
    };
    let header =
        std::iter::once(String::new()).chain(SAFESPARK_QUERIES.map(|query| format!("q{query}")));
    let (least, greatest) = SAFESPARK_RANGE;
    format!(
        "SafeSpark published {least} to {greatest} for these, against Spark:\n\n{}",
        markdown(header.collect(), ratios.iter().map(row))
    )
}

fn megabytes(bytes: u64) -> String {
    format!("{:.1} MB", bytes as f64 / 1e6)
}

/// Short rows are filled out with empty cells.
fn markdown(header: Vec<String>, rows: impl Iterator<Item = Vec<String>>) -> String {
    let columns = 0..header.len();
    let mut rows: Vec<_> = std::iter::once(header).chain(rows).collect();
    rows.iter_mut().for_each(|row| row.resize(columns.end, String::new()));
    let widths: Vec<_> = columns
        .map(|column| rows.iter().map(|row| row[column].len()).fold(3, usize::max))
        .collect();
    rows.insert(1, widths.iter().map(|&width| "-".repeat(width)).collect());
    let line = |row: &Vec<String>| {
        let cells: Vec<_> =
            row.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}")).collect();
        format!("| {} |\n", cells.join(" | "))
    };
    rows.iter().map(line).collect()
}
