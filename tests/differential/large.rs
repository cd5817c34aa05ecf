//! Tables that are large enough for blocks to be skipped, and for the optimiser to act.

use super::oracles::Oracles;
use super::value::{Leeway, rows_of};
use crate::support::{Scratch, rows};

const TABLES: [&str; 3] = [
    "CREATE TABLE sales AS SELECT n::INT AS id, (CASE WHEN n % 23 > 0 THEN n * 7 % 365 END)::INT AS day,
        (n * 31 % 997)::INT AS item, (n % 9)::INT AS qty, (n % 1013 * 0.25)::DECIMAL(7, 2) AS price,
        (n % 1499)::BIGINT * 1000000007 AS wide, 'n' || (n % 1009)::TEXT AS note
        FROM generate_series(0, 99999) s(n)",
    "CREATE TABLE days AS SELECT n::INT AS d, (n / 31 + 1)::INT AS month FROM generate_series(0, 364) s(n)",
    "CREATE TABLE items AS SELECT n::INT AS id, 'b' || (n % 10)::TEXT AS brand FROM generate_series(0, 899) s(n)",
];

#[tokio::test]
async fn every_shortcut_gives_the_oracles_rows() {
    let (scratch, mut oracles) = (Scratch::new(), Oracles::start());
    let database = scratch.create_with(40_000, &TABLES.join(";")).await;
    TABLES.into_iter().for_each(|table| oracles.run(table));
    let lines = Vec::from_iter(include_str!("large.sql").lines());
    let queries = lines.windows(2).filter(|pair| pair[1].ends_with(';'));
    let queries =
        Vec::from_iter(queries.map(|pair| (&pair[0][3..], pair[1], oracles.ask(pair[1]))));

    let mut faults = Vec::new();
    for clause in ["NONE", "(day)", "(note, price)"] {
        rows(&database, &format!("ALTER TABLE sales CLUSTER BY {clause}")).await;
        database.compact(None).await.unwrap();
        for (shape, query, theirs) in &queries {
            // The second finds its blocks in the cache.
            for _ in 0..2 {
                let ours = database.sql(query).await.map(|output| rows_of(&output.batches));
                let same = |ours, it| Leeway::default().same_rows(ours, it);
                if !ours.as_ref().is_ok_and(|ours| theirs.iter().flatten().any(|it| same(ours, it)))
                {
                    faults.push(format!("{clause}: {query}\n{:?}", ours.map(|it| it.len())));
                }
            }
            if clause == "NONE" {
                let plan =
                    rows(&database, &format!("EXPLAIN ANALYZE {query}")).await.pop().unwrap();
                if plan.contains(shape.trim_start_matches('!')) == shape.starts_with('!') {
                    faults.push(format!("{shape}: {query}\n{plan}"));
                }
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
