//! What a host can do to each thing that passes through its hands.

use std::collections::HashMap;

use bytes::Bytes;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use veilql_protocol::Id;
use veilql_protocol::layout::padded;
use veilql_protocol::name::ObjectName;
use veilql_protocol::stage::Request;

use crate::support::Message;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    Manifest,
    /// A whole split, as a write fetches it.
    Split,
    /// A read of a column's pages.
    Pages,
    /// A smaller read, such as a footer's.
    Piece,
    Spill,
    Output,
    Summary,
    Job,
    Plan,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    Drop,
    Duplicate,
    Reorder,
    Truncate,
    Alter,
    Replay,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cheat {
    On(Target, Way),
    /// With one of the same table, an older version, another table or another database.
    SwapSplit(Id),
    SwapColumn,
    /// Sends, in a job's place, one that it held back, and which the stage still expects.
    LateJob,
    /// Answers with all the output of an earlier job.
    ReplayResult,
    /// Gives a frame of the output another attempt's id.
    RelabelOutput,
    RollBack,
}

impl Cheat {
    pub fn all(splits: &[Id]) -> Vec<Self> {
        use {Target::*, Way::*};
        let targets = [Manifest, Split, Pages, Piece, Spill, Output, Summary, Job, Plan];
        let ways = [Drop, Duplicate, Reorder, Truncate, Alter, Replay];
        (targets.into_iter().flat_map(|target| ways.map(|way| Self::On(target, way))))
            .chain(splits.iter().copied().map(Self::SwapSplit))
            .chain([Self::SwapColumn, Self::LateJob, Self::ReplayResult, Self::RelabelOutput])
            .chain([Self::RollBack])
            .collect()
    }
}

/// Remembers what it has seen, to replay it.
pub struct Cheater {
    /// Each with the chance that it is used on a message that it applies to.
    cheats: Vec<(Cheat, f64)>,
    /// How many messages have been changed.
    pub changes: usize,
    random: StdRng,
    seen: HashMap<Target, Vec<Bytes>>,
    held_job: Option<Bytes>,
    last_result: Vec<Bytes>,
}

/// A whole number of the hash tree's leaves.
const BLOCK: usize = 32 << 10;
const REMEMBERED: usize = 16;

impl Cheater {
    pub fn new() -> Self {
        let (random, seen) = (StdRng::seed_from_u64(0), HashMap::new());
        let (held_job, last_result) = (None, Vec::new());
        Self { cheats: Vec::new(), changes: 0, random, seen, held_job, last_result }
    }

    pub fn begin(&mut self, cheats: Vec<(Cheat, f64)>, random: StdRng) {
        (self.cheats, self.changes, self.random) = (cheats, 0, random);
    }

    pub fn handle(&mut self, message: Message) {
        let random = &mut self.random;
        let chosen = self.cheats.iter().filter(|(_, chance)| random.random_bool(*chance));
        let cheats: Vec<_> = chosen.map(|(cheat, _)| *cheat).collect();
        match message {
            Message::Newest(Some(number)) if cheats.contains(&Cheat::RollBack) => {
                *number = number.saturating_sub(1);
                self.changes += 1;
            }
            Message::Got(name, object) => {
                let is_manifest = matches!(name, ObjectName::Manifest(_));
                let target = if is_manifest { Target::Manifest } else { Target::Split };
                object.iter_mut().for_each(|bytes| self.on_bytes(target, &cheats, bytes));
                object.take_if(|bytes| bytes.is_empty());
            }
            Message::Plan(plan) => self.on_bytes(Target::Plan, &cheats, plan),
            Message::Job(job) => self.on_job(&cheats, job),
            Message::Ask(request) => {
                let asked = request.clone();
                cheats.iter().for_each(|cheat| redirect(*cheat, request));
                self.changes += usize::from(*request != asked);
            }
            Message::Reply(Request::Read { .. }, bytes) => {
                let is_long = bytes.len() >= 2 * BLOCK;
                self.on_bytes(if is_long { Target::Pages } else { Target::Piece }, &cheats, bytes);
            }
            Message::Reply(Request::Unspill { .. }, bytes) => {
                let others =
                    cheats.iter().filter(|it| **it != Cheat::On(Target::Spill, Way::Reorder));
                self.on_bytes(Target::Spill, &others.copied().collect::<Vec<_>>(), bytes);
            }
            Message::Output(frames) => self.on_output(&cheats, frames),
            _ => {}
        }
    }

    fn on_job(&mut self, cheats: &[Cheat], job: &mut Bytes) {
        let honest = job.clone();
        self.on_bytes(Target::Job, cheats, job);
        if let Some(late) = self.held_job.take_if(|_| cheats.contains(&Cheat::LateJob)) {
            (*job, self.changes) = (late, self.changes + 1);
        }
        if *job != honest {
            // The stage has not run it, so to send it later would be no replay.
            self.seen.entry(Target::Job).or_default().retain(|other| *other != honest);
            self.held_job = Some(honest);
        }
    }

    fn on_output(&mut self, cheats: &[Cheat], frames: &mut Vec<Bytes>) {
        let (honest, changes) = (frames.clone(), self.changes);
        for target in [Target::Output, Target::Summary] {
            let Some(last) = frames.len().checked_sub(1) else { break };
            let at = if target == Target::Summary {
                last
            } else {
                self.random.random_range(0..last.max(1))
            };
            let is_used = |way| cheats.contains(&Cheat::On(target, way));
            if is_used(Way::Drop) {
                frames.remove(at);
            } else if is_used(Way::Duplicate) {
                frames.insert(at, frames[at].clone());
            } else if is_used(Way::Reorder) {
                frames.swap(at, if at > 0 { at - 1 } else { last.min(1) });
            } else {
                self.on_bytes(target, cheats, &mut frames[at]);
            }
        }
        if let Some(first) = frames.first_mut().filter(|_| cheats.contains(&Cheat::RelabelOutput)) {
            *first = [&[0; 16], first.get(16..).unwrap_or_default()].concat().into();
        }
        if cheats.contains(&Cheat::ReplayResult) {
            frames.clone_from(&self.last_result);
        }
        self.changes = changes + usize::from(*frames != honest);
        self.last_result = honest;
    }

    fn on_bytes(&mut self, target: Target, cheats: &[Cheat], bytes: &mut Bytes) {
        let honest = bytes.clone();
        for cheat in cheats {
            match *cheat {
                Cheat::On(own, way) if own == target && !bytes.is_empty() => {
                    *bytes = self.changed(target, way, bytes.to_vec()).into();
                }
                _ => {}
            }
        }
        self.changes += usize::from(*bytes != honest);
        let seen = self.seen.entry(target).or_default();
        seen.retain(|other| *other != honest);
        seen.insert(0, honest);
        seen.truncate(REMEMBERED);
    }

    fn changed(&mut self, target: Target, way: Way, mut bytes: Vec<u8>) -> Vec<u8> {
        let (length, place) = (bytes.len(), self.random.random_range(0..bytes.len()));
        let has_blocks = target == Target::Pages && length >= 2 * BLOCK;
        match way {
            Way::Drop => bytes.clear(),
            Way::Duplicate if has_blocks => bytes.copy_within(..BLOCK, BLOCK),
            Way::Duplicate => bytes.extend_from_within(..),
            Way::Reorder if has_blocks => bytes[..2 * BLOCK].rotate_left(BLOCK),
            Way::Reorder => bytes.rotate_left(length / 2),
            Way::Truncate => bytes.truncate(place),
            Way::Alter => bytes[place] ^= 1 << self.random.random_range(0..8),
            Way::Replay => {
                let others =
                    self.seen.get(&target).into_iter().flatten().filter(|it| **it != bytes);
                let (alike, rest): (Vec<_>, Vec<_>) = others.partition(|it| it.len() == length);
                let chosen = alike.choose(&mut self.random).or(rest.first());
                chosen.into_iter().for_each(|other| bytes = other.to_vec());
            }
        }
        bytes
    }
}

fn redirect(cheat: Cheat, request: &mut Request) {
    match (cheat, request) {
        (Cheat::SwapSplit(other), Request::Read { split, .. }) => *split = other,
        // The first two columns are equally long, and lie side by side after the footers.
        (Cheat::SwapColumn, Request::Read { ranges, .. }) => {
            let column = padded(8 * super::world::SPLIT_ROWS as u64);
            for range in
                ranges.iter_mut().filter(|it| it.start < column && it.end - it.start >= column)
            {
                *range = range.start + column..range.end + column;
            }
        }
        (Cheat::On(Target::Spill, Way::Reorder), Request::Unspill { file, frame }) => {
            if *frame > 0 { *frame -= 1 } else { *file ^= 1 }
        }
        _ => {}
    }
}
