//! A `verified` statement ends in the right answer or an integrity error, whatever the host does.

use std::ops::Range;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use veilql::Placement;

use super::cheats::{Cheat, Target, Way};
use super::world::{Site, Statement, World};
use crate::support::seeds;

/// A statement that the cheat applies to, and the words of which its error must have one.
fn expectation(cheat: Cheat) -> (Statement, &'static [&'static str]) {
    use {Cheat::*, Statement::Scan, Target::*, Way::*};
    const FRAME: &str = "is altered, missing or out of place";
    match cheat {
        On(Manifest, Drop) => (Scan, &["is missing"]),
        On(Manifest, Replay) => (Scan, &["holds another manifest"]),
        On(Manifest, _) => (Scan, &["is damaged"]),
        On(Split, Drop) => (Statement::Write, &["is missing"]),
        On(Split, _) => (Statement::Write, &["is altered"]),
        On(Pages | Piece, Drop | Truncate) | On(Piece, Duplicate) => {
            (Scan, &["wrong number of bytes"])
        }
        On(Pages, _) => (Scan, &["fails authentication"]),
        On(Piece, _) | SwapSplit(_) | SwapColumn => {
            (Scan, &["fails authentication", "wrong number", "cut short"])
        }
        On(Spill, Reorder) => (Statement::Spill, &[FRAME, "a spilled frame is missing"]),
        On(Spill, _) => (Statement::Spill, &[FRAME]),
        On(Output, _) | LateJob | ReplayResult | RelabelOutput => (Scan, &[FRAME]),
        On(Summary, _) => (Scan, &[FRAME, "returned no output"]),
        On(Job, Replay) => (Scan, &["did not invite, or has run"]),
        On(Job, _) => (Scan, &["the job was altered", "did not invite"]),
        // A verified query takes nothing from the host's plan, so a change may pass unnoticed.
        On(Plan, _) => (Scan, &[]),
        RollBack => (Scan, &["rolled back"]),
    }
}

async fn each_cheat_alone(site: Site) {
    let mut world = World::new(site).await;
    for statement in [Statement::Write, Statement::Spill, Statement::Write, Statement::Scan] {
        assert_eq!(world.run(statement, "no cheat").await, None);
    }
    let all = Cheat::all(&world.splits);
    for (seed, &cheat) in seeds(0..1).flat_map(|seed| all.iter().map(move |it| (seed, it))) {
        let (trial, (statement, reasons)) = (format!("seed {seed}, {cheat:?}"), expectation(cheat));
        if matches!(cheat, Cheat::On(Target::Manifest, _) | Cheat::RollBack) {
            world.advance().await;
        }
        world.cheater().begin(vec![(cheat, 1.0)], StdRng::seed_from_u64(seed));
        let error = world.run(statement, &trial).await.unwrap_or_default();
        assert!(world.cheater().changes > 0, "{trial} changed nothing");
        assert!(
            reasons.is_empty() || reasons.iter().any(|it| error.contains(it)),
            "{trial}: {error:?}"
        );
    }
    world.cheater().begin(Vec::new(), StdRng::seed_from_u64(0));
    assert_eq!(world.run(Statement::Scan, "no cheat").await, None);
}

async fn cheats_at_random(site: Site, usual: Range<u64>) {
    use Statement::*;
    let mut world = World::new(site).await;
    let (all, seeds) = (Cheat::all(&world.splits), seeds(usual));
    let (mut cheated, mut caught) = (0, 0);
    for seed in seeds.clone() {
        let mut random = StdRng::seed_from_u64(seed);
        let count = random.random_range(1..=4);
        let chosen: Vec<_> = all.choose_multiple(&mut random, count).copied().collect();
        let any = *[Scan, Join, Join, Spill, Search, Search, Write].choose(&mut random).unwrap();
        let statement = *[any, expectation(chosen[0]).0].choose(&mut random).unwrap();
        if random.random_bool(0.3) {
            world.advance().await;
        }
        let cheats = chosen.iter().map(|&cheat| (cheat, random.random_range(0.2..=1.0))).collect();
        world.cheater().begin(cheats, random);
        let error = world.run(statement, &format!("seed {seed}, {statement:?}, {chosen:?}")).await;
        let has_cheated = world.cheater().changes > 0;
        assert!(has_cheated || error.is_none(), "seed {seed}: an honest host is blamed: {error:?}");
        (cheated, caught) =
            (cheated + usize::from(has_cheated), caught + usize::from(error.is_some()));
    }
    let trials = seeds.count();
    println!("{trials} trials: the host changed something in {cheated}, and {caught} were refused");
    assert!(caught * 4 > trials);
}

#[tokio::test]
async fn each_cheat_is_caught_by_the_client() {
    each_cheat_alone(Site::InProcess).await;
}

#[tokio::test]
async fn each_cheat_is_caught_over_loopback_with_an_emulated_enclave() {
    each_cheat_alone(Site::Loopback(Placement::Emulated)).await;
}

#[tokio::test]
async fn at_random_in_process() {
    cheats_at_random(Site::InProcess, 0..60).await;
}

#[tokio::test]
async fn at_random_over_loopback() {
    cheats_at_random(Site::Loopback(Placement::Client), 60..120).await;
}

#[tokio::test]
async fn at_random_over_loopback_with_an_emulated_enclave() {
    cheats_at_random(Site::Loopback(Placement::Emulated), 120..180).await;
}
