//! The private shuffle beside the ordinary one, and the client's costs, on a scheduler and two
//! executors with emulated enclaves. It needs the image that `edp-runner/build-enclave` makes. The argument
//! `million` runs only the plan over a million splits.

#![allow(clippy::unwrap_used, reason = "a panic is how a benchmark fails")]

mod client_costs;
mod million_splits;
#[path = "../../tests/attestation/sample.rs"]
mod sample;
mod shuffles;
#[path = "../../tests/support/packages.rs"]
mod support;

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use veilql::{Database, Options, Placement};

const TOKEN: &str = "only-for-made-up-data";

#[tokio::main]
async fn main() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    let options = Options::new()
        .passphrase("only for made-up data")
        .token(TOKEN)
        .keyring(path("keys"))
        .state(path("pins"));
    let local = Database::create(path("db"), &options).await.unwrap();
    let scheduler = Node::start(folder.path(), &["scheduler"]);
    let executor = ["executor", "db", "--enclave", "emulated", "--scheduler", &scheduler.address];
    let _executors = [(); 2].map(|()| Node::start(folder.path(), &executor));

    let emulated = options.clone().placement(Placement::Emulated).danger_trust_emulated();
    if !std::env::args().any(|argument| argument == "million") {
        shuffles::compare(&local, &path("db"), &emulated.clone().cluster(&scheduler.address)).await;
        client_costs::of_jobs(&path("db"), options.clone(), emulated.clone(), &scheduler.address)
            .await;
        client_costs::of_a_quote();
    }
    million_splits::plan(&path("db"), options, emulated, &scheduler.address).await;
}

struct Node {
    process: Child,
    address: String,
}

impl Node {
    fn start(folder: &Path, arguments: &[&str]) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_veilql"));
        command
            .env("VEILQL_TOKEN", TOKEN)
            .arg("cluster")
            .args(arguments)
            .args(["--listen", "127.0.0.1:0"])
            .current_dir(folder);
        let process = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut node = Self { process, address: String::new() };
        node.address =
            BufReader::new(node.process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        node
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        // Unlike SIGKILL, this lets an executor remove its shuffle files.
        Command::new("sh")
            .args(["-c", "kill $0", &self.process.id().to_string()])
            .status()
            .unwrap();
        self.process.wait().unwrap();
    }
}

fn median(mut seconds: Vec<f64>) -> f64 {
    seconds.sort_by(f64::total_cmp);
    seconds[seconds.len() / 2]
}
