//! `kill -9`, at a random moment between a writer's first step in the store and its end.

use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::{Template, Work};
use crate::support::{Scratch, seeds};

/// Returns once the command has taken its lease or written to the keyring, or has ended.
fn start(template: &Template, copy: &Scratch, work: Work) -> Child {
    let mut command = copy.command(work.arguments());
    command.env("VEILQL_PASSPHRASE", &template.key).stderr(Stdio::null());
    let changed =
        || ["db/leases", ""].map(|it| copy.path(it).metadata().unwrap().modified().unwrap());
    let (before, mut child) = (changed(), command.spawn().unwrap());
    while changed() == before && child.try_wait().unwrap().is_none() {
        std::thread::sleep(Duration::from_micros(200));
    }
    child
}

#[tokio::test]
async fn the_database_is_the_old_or_the_new_and_no_crash_looks_like_tampering() {
    kill_during(&[Work::Load, Work::Update, Work::Rotation, Work::Vacuum]).await;
}

#[tokio::test]
async fn a_transaction_is_all_or_nothing() {
    kill_during(&[Work::Transaction]).await;
}

async fn kill_during(works: &[Work]) {
    let template = Template::new().await;
    for &work in works {
        let copy = template.scratch.copy();
        let (mut whole, started) = (start(&template, &copy, work), Instant::now());
        assert!(whole.wait().unwrap().success());
        let mut duration = started.elapsed();

        let (mut killed, mut seeds) = (0, seeds(0..8));
        let wanted = seeds.clone().count();
        while killed < wanted {
            let (copy, seed) = (template.scratch.copy(), seeds.start);
            let mut child = start(&template, &copy, work);
            std::thread::sleep(duration.mul_f64(StdRng::seed_from_u64(seed).random()));
            child.kill().unwrap();
            match child.wait().unwrap().code() {
                None => killed += 1,
                // It ended first, so the next is killed sooner.
                Some(0) => duration = duration.mul_f64(0.9),
                Some(status) => panic!("{work:?} failed with status {status}"),
            }
            template.check(&copy, work, &format!("{work:?}, seed {seed}")).await;
            seeds.start += 1;
        }
    }
}
