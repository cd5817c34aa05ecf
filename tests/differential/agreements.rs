//! Parties compare their plans byte for byte, so a query must get the same one each time.

use veilql::joint::Proposal;

use super::Generator;
use super::generator::TABLES;
use super::spelling::{Engine, spell};
use crate::sharing::Party;
use crate::support::{rows, seeds};

#[tokio::test]
async fn an_owner_plans_a_random_query_as_its_proposer_did() {
    let (mut agreed, mut all) = (0, 0);
    for seed in seeds(40..42) {
        let (script, owner) = (Generator::searchable(seed).script(), Party::with("").await);
        rows(&owner.database, "SET veilql.allow_weakening = true").await;
        for setup in &script.setup {
            owner.database.sql(&spell(setup, Engine::Ours)).await.unwrap();
        }
        let source = owner.source("own", &TABLES.join(", ")).await;
        for sql in script.queries.iter().map(|query| query.sql()) {
            let proposal =
                Proposal::new(&sql).source(source.clone()).recipient(owner.identity.public_key());
            all += 1;
            let Ok(agreement) = proposal.min_group(1).agreement().await else { continue };
            owner.database.review(&agreement, &owner.identity).await.expect(&sql);
            agreed += 1;
        }
    }
    assert!(agreed * 10 >= all * 7, "{agreed} of {all}");
}
