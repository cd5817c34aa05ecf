//! Ties any part of a stored object to one hash, which the manifest holds.
//!
//! The root is the plain BLAKE3 hash of the object's contents. BLAKE3 is a Merkle tree, so a part can
//! be checked with the hashes of the subtrees beside it, as in Bao's verified streaming. Those are
//! stored after the contents, in order: leaf `i` is node `2i`, and the parent whose right side starts
//! at leaf `i` is node `2i - 1`.

use std::ops::Range;

use blake3::hazmat::{
    ChainingValue, HasherExt, Mode, merge_subtrees_non_root, merge_subtrees_root,
};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::Digest;
use crate::layout::{index, span};

const NODE_BYTES: u64 = 32;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct HashTree {
    pub root: Digest,
    /// Of the contents.
    pub length: u64,
    /// The least that can be read and checked: a power of two, from 1,024.
    pub leaf_bytes: u64,
}

/// Bytes from the store. Only this module can mark them as checked.
#[derive(Clone)]
pub struct Fetched {
    bytes: Bytes,
    is_checked: bool,
}

impl Fetched {
    pub fn unchecked(bytes: Bytes) -> Self {
        Self { bytes, is_checked: false }
    }

    pub fn is_checked(&self) -> bool {
        self.is_checked
    }

    pub fn slice(&self, range: &Range<u64>) -> Option<Self> {
        let range = index(range.start)..index(range.end);
        let bytes = self.bytes.slice_ref(self.bytes.get(range)?);
        Some(Self { bytes, ..*self })
    }
}

impl std::ops::Deref for Fetched {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

impl HashTree {
    /// Hashes `object`, and appends the nodes.
    pub fn append_to(object: &mut Vec<u8>, leaf_bytes: u64) -> Self {
        let mut tree = Self { root: Digest([0; 32]), length: object.len() as u64, leaf_bytes };
        let mut nodes = vec![[0; 32]; index(2 * tree.leaves() - 1)];
        tree.root = Digest(tree.build(object, 0..tree.leaves(), &mut nodes));
        object.extend_from_slice(nodes.as_flattened());
        tree
    }

    /// The contents, if every byte of the object is as it was written.
    pub fn check_whole(&self, object: &Bytes) -> Option<Fetched> {
        let (contents, stored) = object.split_at_checked(index(self.length))?;
        let mut nodes = vec![[0; 32]; index(2 * self.leaves() - 1)];
        let root = self.build(contents, 0..self.leaves(), &mut nodes);
        let is_whole = root == self.root.0 && stored == nodes.as_flattened();
        is_whole.then(|| Fetched { bytes: object.slice_ref(contents), is_checked: true })
    }

    /// Plans a read of `wanted`, which lie in the contents. There is at least one, and none is empty.
    pub fn read(self, wanted: Vec<Range<u64>>) -> CheckedRead {
        let leaves = |it: &Range<u64>| it.start / self.leaf_bytes..it.end.div_ceil(self.leaf_bytes);
        let mut runs = Vec::from_iter(wanted.iter().map(leaves));
        runs.sort_by_key(|run| run.start);
        runs.dedup_by(|next, run| {
            let touches = next.start <= run.end;
            run.end = if touches { run.end.max(next.end) } else { run.end };
            touches
        });
        let mut read = CheckedRead { tree: self, wanted, runs, steps: Vec::new() };
        read.plan(0..self.leaves());
        read
    }

    fn build(&self, contents: &[u8], leaves: Range<u64>, nodes: &mut [ChainingValue]) -> [u8; 32] {
        let hash = match middle(&leaves) {
            None => {
                let bytes = self.bytes_of(&leaves);
                self.hash(&leaves, &contents[index(bytes.start)..index(bytes.end)])
            }
            Some(middle) => {
                let left = self.build(contents, leaves.start..middle, nodes);
                self.merge(&leaves, &left, &self.build(contents, middle..leaves.end, nodes))
            }
        };
        nodes[index(node_of(&leaves))] = hash;
        hash
    }

    fn hash(&self, leaves: &Range<u64>, bytes: &[u8]) -> [u8; 32] {
        if self.is_root(leaves) {
            return Digest::of(bytes).0;
        }
        let start = leaves.start * self.leaf_bytes;
        blake3::Hasher::new().set_input_offset(start).update(bytes).finalize_non_root()
    }

    fn merge(&self, leaves: &Range<u64>, left: &ChainingValue, right: &ChainingValue) -> [u8; 32] {
        match self.is_root(leaves) {
            true => merge_subtrees_root(left, right, Mode::Hash).into(),
            false => merge_subtrees_non_root(left, right, Mode::Hash),
        }
    }

    fn is_root(&self, leaves: &Range<u64>) -> bool {
        *leaves == (0..self.leaves())
    }

    fn leaves(&self) -> u64 {
        self.length.div_ceil(self.leaf_bytes).max(1)
    }

    fn bytes_of(&self, leaves: &Range<u64>) -> Range<u64> {
        leaves.start * self.leaf_bytes..self.length.min(leaves.end * self.leaf_bytes)
    }
}

/// The first leaf of a subtree's right side; `None` for a leaf.
fn middle(leaves: &Range<u64>) -> Option<u64> {
    (leaves.end - leaves.start - 1).checked_ilog2().map(|levels| leaves.start + (1 << levels))
}

fn node_of(leaves: &Range<u64>) -> u64 {
    middle(leaves).map_or(2 * leaves.start, |middle| 2 * middle - 1)
}

/// What to ask the store for, and how to check its reply.
pub struct CheckedRead {
    tree: HashTree,
    wanted: Vec<Range<u64>>,
    /// The leaves to fetch, in order.
    runs: Vec<Range<u64>>,
    /// Each gives the hash of some leaves. A parent's comes after its children's.
    steps: Vec<(Step, Range<u64>)>,
}

enum Step {
    HashContents,
    TakeNode,
    Merge,
}

impl CheckedRead {
    /// The ranges of the object: whole leaves, and then nodes.
    pub fn stored(&self) -> Vec<Range<u64>> {
        let nodes = self.steps.iter().filter(|(step, _)| matches!(step, Step::TakeNode));
        let starts = nodes.map(|(_, leaves)| self.tree.length + node_of(leaves) * NODE_BYTES);
        let contents = self.runs.iter().map(|run| self.tree.bytes_of(run));
        contents.chain(starts.map(|start| start..start + NODE_BYTES)).collect()
    }

    /// `reply` is [`Self::stored`], joined together. Gives the bytes of each wanted range.
    pub fn check(self, reply: &Bytes) -> Option<Vec<Fetched>> {
        let (tree, mut rest) = (self.tree, &reply[..]);
        let runs = self.runs.iter().map(|run| {
            let bytes = tree.bytes_of(run);
            Some((bytes.start, rest.split_off(..span(&bytes))?))
        });
        let runs: Vec<_> = runs.collect::<Option<_>>()?;
        let contents = |range: &Range<u64>| {
            let (start, run) = runs[runs.partition_point(|it| it.0 <= range.start) - 1];
            run.get(index(range.start - start)..index(range.end - start))
        };
        let (mut nodes, mut hashes) = (rest.as_chunks().0.iter(), Vec::new());
        for (step, leaves) in &self.steps {
            let hash = match step {
                Step::HashContents => tree.hash(leaves, contents(&tree.bytes_of(leaves))?),
                Step::TakeNode => *nodes.next()?,
                Step::Merge => {
                    let (right, left) = (hashes.pop()?, hashes.pop()?);
                    tree.merge(leaves, &left, &right)
                }
            };
            hashes.push(hash);
        }
        if hashes != [tree.root.0] {
            return None;
        }
        let checked =
            |it| Some(Fetched { bytes: reply.slice_ref(contents(it)?), is_checked: true });
        self.wanted.iter().map(checked).collect()
    }

    fn plan(&mut self, leaves: Range<u64>) {
        let next = self.runs.get(self.runs.partition_point(|run| run.end <= leaves.start));
        let step = match (next.filter(|run| run.start < leaves.end), middle(&leaves)) {
            (None, _) => Step::TakeNode,
            (Some(run), Some(middle)) if leaves.start < run.start || run.end < leaves.end => {
                self.plan(leaves.start..middle);
                self.plan(middle..leaves.end);
                Step::Merge
            }
            (Some(_), _) => Step::HashContents,
        };
        self.steps.push((step, leaves));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object(length: usize) -> (HashTree, Vec<u8>) {
        let mut object = Vec::from_iter((1..=251).cycle().take(length));
        (HashTree::append_to(&mut object, 2048), object)
    }

    fn reply(read: &CheckedRead, object: &[u8]) -> Vec<u8> {
        let parts = read.stored().into_iter().map(|it| &object[index(it.start)..index(it.end)]);
        parts.collect::<Vec<_>>().concat()
    }

    #[test]
    fn any_ranges_are_checked_against_the_plain_hash() {
        for length in [1, 1024, 2048, 2049, 6144, 6145, 16_384, 23_000] {
            let (tree, object) = object(length);
            assert_eq!(tree.root, Digest::of(&object[..length]));
            let edges = Vec::from_iter((0..length as u64).step_by(1021).chain([length as u64]));
            for (&start, &end) in edges.iter().flat_map(|a| edges.iter().map(move |b| (a, b))) {
                if start < end {
                    let read = tree.read(vec![start..end, end / 3..end / 3 + 1]);
                    let reply = reply(&read, &object).into();
                    assert_eq!(*read.check(&reply).unwrap()[0], object[index(start)..index(end)]);
                }
            }
        }
    }

    #[test]
    fn no_byte_of_a_reply_or_of_an_object_can_be_changed() {
        let (tree, object) = object(13_000);
        let read = || tree.read(vec![2500..2600, 12_990..13_000]);
        let honest = reply(&read(), &object);
        let altered = |bytes: &[u8], position: usize| {
            let mut bytes = bytes.to_vec();
            bytes[position] ^= 1;
            Bytes::from(bytes)
        };
        assert!(honest.len() < 3000 && read().check(&honest.clone().into()).is_some());
        for position in 0..honest.len() {
            assert!(read().check(&altered(&honest, position)).is_none());
            assert!(read().check(&Bytes::copy_from_slice(&honest[..position])).is_none());
        }
        assert!(tree.check_whole(&object.clone().into()).is_some());
        assert!((0..object.len()).all(|it| tree.check_whole(&altered(&object, it)).is_none()));

        // A forger can hash its own contents, and cannot reach the root.
        let mut forged = altered(&object[..13_000], 2550).to_vec();
        HashTree::append_to(&mut forged, 2048);
        assert!(read().check(&reply(&read(), &forged).into()).is_none());
        assert!(tree.check_whole(&forged.into()).is_none());
    }
}
