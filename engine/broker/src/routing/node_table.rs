//! The nodes of all shards' summaries, in memory that does not grow with the number of shards.
//!
//! The fingerprints are divided into parts. A part is a [`Snapshot`], which all shards share, and the
//! changes since, which each keeps for itself. One shard looks after each part: when the changes have
//! grown to an eighth of the snapshot, it makes a new one and sends that to the others.

use std::sync::Arc;

use hashbrown::HashTable;
use ringmq_matching::Fingerprint;
use ringmq_model::{ShardId, ShardSet};

use super::fingerprint_table::{PART_COUNT, hash_of, part_of};
use crate::link::{Node, Snapshot};

#[derive(Default)]
struct Part {
    snapshot: Arc<Snapshot>,
    /// Each with the number of the announcement that made it.
    changes: HashTable<(Node, u64)>,
}

pub struct NodeTable {
    own: ShardId,
    parts: Box<[Part; PART_COUNT]>,
    /// By shard.
    announcement_counts: Box<[u64]>,
}

fn hash_of_change((node, _): &(Node, u64)) -> u64 {
    hash_of(node.key())
}

/// The first snapshot of each part.
pub fn first_snapshots(nodes: impl Iterator<Item = Node>) -> Vec<Arc<Snapshot>> {
    let mut parts = vec![Vec::new(); PART_COUNT];
    nodes.for_each(|node| parts[part_of(node.key())].push(node));
    parts.into_iter().map(|nodes| Snapshot::new(nodes, &[])).collect()
}

impl NodeTable {
    pub fn new(own: ShardId, shard_count: usize) -> Self {
        let parts = Box::new(std::array::from_fn(|_| Part::default()));
        Self { own, parts, announcement_counts: vec![0; shard_count].into() }
    }

    /// Visits the nodes with this fingerprint, except those of `skipped`.
    #[inline(always)]
    pub fn for_each(&self, key: Fingerprint, mut skipped: ShardSet, mut visit: impl FnMut(Node)) {
        let Part { snapshot, changes } = &self.parts[part_of(key)];
        for &(node, _) in changes.iter_hash(hash_of(key)) {
            if node.key() == key && !skipped.contains(node.shard()) {
                // A change hides what the snapshot has of the same shard.
                skipped |= node.shard().into();
                if !node.is_absent() {
                    visit(node);
                }
            }
        }
        snapshot.get(key).filter(|node| !skipped.contains(node.shard())).for_each(visit);
    }

    #[inline]
    pub fn contains(&self, key: Fingerprint, skipped: ShardSet) -> bool {
        let mut is_found = false;
        self.for_each(key, skipped, |_| is_found = true);
        is_found
    }

    /// Takes one announcement of any shard, this one included.
    pub fn apply(&mut self, from: ShardId, nodes: &[Node]) {
        self.announcement_counts[from.index()] += 1;
        let number = self.announcement_counts[from.index()];
        for &node in nodes {
            let Part { snapshot, changes } = &mut self.parts[part_of(node.key())];
            // The shard that made the snapshot may have heard of it first.
            if !snapshot.includes(from, number) {
                let is_same = |(other, _): &(Node, u64)| other.identity() == node.identity();
                changes.entry(hash_of(node.key()), is_same, hash_of_change).insert((node, number));
            }
        }
    }

    /// Makes the snapshots that are due and are this shard's to make, and shows each to `send`.
    pub fn renew_snapshots(
        &mut self,
        changes_min: usize,
        mut send: impl FnMut(usize, &Arc<Snapshot>),
    ) {
        for index in (self.own.index()..PART_COUNT).step_by(self.announcement_counts.len()) {
            let Part { snapshot, changes } = &self.parts[index];
            if changes.len() > changes_min.max(snapshot.nodes().len() / 8) {
                let nodes = snapshot.nodes().iter().copied().chain(changes.iter().map(|it| it.0));
                let snapshot = Snapshot::new(nodes.collect(), &self.announcement_counts);
                send(index, &snapshot);
                self.set_snapshot(index, snapshot);
            }
        }
    }

    pub fn set_snapshot(&mut self, index: usize, snapshot: Arc<Snapshot>) {
        let changes = &mut self.parts[index].changes;
        changes.retain(|(node, number)| !snapshot.includes(node.shard(), *number));
        changes.shrink_to_fit(hash_of_change);
        self.parts[index].snapshot = snapshot;
    }
}
