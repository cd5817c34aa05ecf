//! A scheduler and two executors with emulated enclaves, each a process of its own on loopback.

use std::process::Command;

use veilql::{Database, Options, Placement};

use super::{Scratch, Server, Wiretap};

const ANY_PORT: &str = "127.0.0.1:0";

pub struct Nodes {
    pub scheduler: Server,
    pub executors: Vec<Server>,
}

impl Nodes {
    /// Over the scratch folder's store. Every node gets the `arguments`.
    pub fn start(scratch: &Scratch, arguments: &[&str]) -> Self {
        let mut nodes = Self::without_executors(scratch, arguments);
        for _ in 0..2 {
            nodes.add(scratch, nodes.executor(scratch, arguments));
        }
        nodes
    }

    pub fn without_executors(scratch: &Scratch, arguments: &[&str]) -> Self {
        let command = node(scratch, &[&["scheduler"], arguments].concat(), ANY_PORT);
        Self {
            scheduler: Server::spawn(command, scratch.path("scheduler.log")),
            executors: Vec::new(),
        }
    }

    /// With a tap before the scheduler's port, and each executor's. The nodes listen on one loopback
    /// address, and advertise another, where the taps are.
    pub fn tapped(
        scratch: &Scratch,
        of_scheduler: &[&str],
        of_executors: &[&str],
    ) -> (Self, [Wiretap; 3]) {
        const PUBLIC: &str = "127.0.0.2";
        const HIDDEN: &str = "127.0.0.3";
        let taps = [(); 3].map(|()| Wiretap::in_place_of(PUBLIC, HIDDEN));
        let behind = |tap: &Wiretap| format!("{HIDDEN}:{}", tap.address().port());
        let arguments = [&["scheduler", "--advertise", PUBLIC], of_scheduler].concat();
        let mut scheduler = Server::spawn(
            node(scratch, &arguments, &behind(&taps[0])),
            scratch.path("scheduler.log"),
        );
        scheduler.url = scheduler.url.replace(HIDDEN, PUBLIC);
        let mut nodes = Self { scheduler, executors: Vec::new() };
        for tap in &taps[1..] {
            let arguments = [&["--advertise", PUBLIC], of_executors].concat();
            nodes.add(scratch, nodes.executor_at(scratch, &arguments, &behind(tap)));
        }
        (nodes, taps)
    }

    pub fn executor(&self, scratch: &Scratch, arguments: &[&str]) -> Command {
        self.executor_at(scratch, arguments, ANY_PORT)
    }

    fn executor_at(&self, scratch: &Scratch, arguments: &[&str], address: &str) -> Command {
        let fixed = ["executor", "db", "--enclave", "emulated", "--slots", "2", "--scratch", "."];
        node(scratch, &[&fixed[..], &["--scheduler", self.address()], arguments].concat(), address)
    }

    pub fn add(&mut self, scratch: &Scratch, executor: Command) {
        let log = scratch.path(&format!("executor {}.log", self.executors.len()));
        self.executors.push(Server::spawn(executor, log));
    }

    pub fn address(&self) -> &str {
        &self.scheduler.url
    }

    pub fn options(&self, scratch: &Scratch) -> Options {
        scratch.options(Placement::Emulated).danger_trust_emulated().cluster(self.address())
    }

    /// With splits so small that even a few rows are spread over the tasks.
    pub async fn create(&self, scratch: &Scratch, split_rows: usize) -> Database {
        Database::create(scratch.store(), &self.options(scratch).split_rows(split_rows))
            .await
            .unwrap()
    }

    pub async fn open(&self, scratch: &Scratch) -> Database {
        Database::open(scratch.store(), &self.options(scratch)).await.unwrap()
    }

    /// How many trusted tasks each executor has finished, by its own log.
    pub fn tasks_run(&self) -> Vec<usize> {
        self.executors.iter().map(|it| it.log().matches("ran a trusted task").count()).collect()
    }
}

/// It is told of no passphrase and no keyring.
fn node(scratch: &Scratch, arguments: &[&str], address: &str) -> Command {
    let mut command = scratch.command(&[&["cluster"], arguments, &["--listen", address]].concat());
    super::server::without_secrets(&mut command);
    command
}
