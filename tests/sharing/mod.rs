//! Several parties: grants, agreements and signed receipts. Each party has its own keyring and store.

mod agreements;
mod cheats;
mod grants;
mod guide;
mod receipts;
mod search;

use veilql::joint::{Agreement, Approval, Proposal, Query, Source};
use veilql::{Database, Identity, Options, Placement, Result, Signed};

use crate::support::{HOST_TOKEN, Scratch, Server, cells, rows};

/// 60 members have two visits each. Members 0 to 2 have a rare diagnosis.
const VISITS: &str = "SELECT (n % 60)::INT AS member, n AS cost, 'zq9x name ' || (n % 60) AS name,
    CASE WHEN n % 60 < 3 THEN 'zq9x rare' ELSE 'dx' || (n % 2) END AS dx FROM range(120) r(n)";
/// Of the members whose number is not a multiple of 4, and of 15 others.
const LABS: &str =
    "SELECT n AS member, n % 7 AS level, 'zq9x note' AS note FROM range(80) r(n) WHERE n % 4 > 0";
const STUDY: &str = "SELECT dx, count(*) AS n, sum(level) AS total
    FROM north.visits JOIN south.labs USING (member) GROUP BY dx ORDER BY dx";

pub struct Party {
    pub scratch: Scratch,
    pub identity: Identity,
    pub database: Database,
}

impl Party {
    pub async fn with(script: &str) -> Self {
        let scratch = Scratch::new();
        let database = scratch.create_with(50, script).await;
        let identity = Identity::open_or_create(&scratch.options(Placement::Client)).await.unwrap();
        Self { scratch, identity, database }
    }

    pub fn options(&self) -> Options {
        self.scratch.options(Placement::Emulated).danger_trust_emulated().joint_token(HOST_TOKEN)
    }

    pub async fn source(&self, name: &str, columns: &str) -> Source {
        self.database.source(name, columns, self.identity.public_key()).await.unwrap()
    }

    pub async fn approve(&self, agreement: &Agreement) -> Result<Approval> {
        self.database.review(agreement, &self.identity).await?.approve(&self.options()).await
    }

    pub async fn run(&self, agreement: &Agreement, approvals: &[Approval]) -> Result<Signed> {
        Query::new(agreement, approvals, &self.identity, &self.options()).await?.run(&[]).await
    }
}

/// Two hospitals, an analyst, and a host that has both stores.
struct Study {
    north: Party,
    south: Party,
    analyst: Party,
    host: Server,
}

impl Study {
    async fn start() -> Self {
        let north = Party::with(&format!("CREATE TABLE visits AS {VISITS}")).await;
        let south = Party::with(&format!("CREATE TABLE labs AS {LABS}")).await;
        let also = south.scratch.store().display().to_string();
        let host = Server::start(&north.scratch, &["--enclave", "emulated", "--also", &also]);
        Self { north, south, analyst: Party::with("").await, host }
    }

    /// With no group size yet.
    async fn proposal(&self, sql: &str) -> Proposal {
        Proposal::new(sql)
            .source(self.north.source("north", "visits(member, dx, cost)").await)
            .source(self.south.source("south", "labs(member, level)").await)
            .recipient(self.analyst.identity.public_key())
            .placement(Placement::Emulated)
            .host(&self.host.url)
    }

    async fn propose(&self, sql: &str) -> Result<Agreement> {
        self.proposal(sql).await.subject("member").min_group(5).agreement().await
    }

    async fn approvals(&self, agreement: &Agreement) -> [Approval; 2] {
        [self.north.approve(agreement).await.unwrap(), self.south.approve(agreement).await.unwrap()]
    }

    async fn answer(&self, agreement: &Agreement) -> Result<Vec<String>> {
        self.analyst.run(agreement, &self.approvals(agreement).await).await.map(lines)
    }
}

fn lines(signed: Signed) -> Vec<String> {
    cells(&signed.output.batches).iter().map(|row| row.join("|")).collect()
}

/// A document with one value changed, as its JSON pointer names it.
fn altered<T>(document: &T, pointer: &str, value: impl Into<serde_json::Value>) -> T
where
    T: ToString + std::str::FromStr<Err = veilql::Error>,
{
    let mut json = json(document);
    *json.pointer_mut(pointer).unwrap() = value.into();
    json.to_string().parse().unwrap()
}

fn json(document: &impl ToString) -> serde_json::Value {
    serde_json::from_str(&document.to_string()).unwrap()
}

async fn add_visit(north: &Party) {
    rows(&north.database, "INSERT INTO visits VALUES (59, 1, 'later', 'dx1')").await;
}
