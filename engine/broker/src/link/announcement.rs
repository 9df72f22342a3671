//! How a shard's summary of its subscriptions travels to the others.

use std::sync::Arc;

use ringmq_matching::{Expression, Fingerprint, WildcardDepths};
use ringmq_model::ShardId;

use crate::subscriber::Demand;

/// What has changed in one turn, each part with its new state.
#[derive(Debug, Default)]
pub struct Announcement {
    pub nodes: Vec<Node>,
    pub expressions: Vec<ExpressionChange>,
    pub depths: WildcardDepths,
    /// The greatest among all the shard's subscriptions. `None` if it has none.
    pub demand: Option<Demand>,
}

#[derive(Clone, Debug)]
pub enum ExpressionChange {
    /// The subscriptions with an expression on a topic filter: their greatest demand, and how many
    /// of them are not shared.
    Filter(Fingerprint, Option<(Demand, u32)>),
    /// An expression that compares numbers, with the node of its last equality.
    Range(Fingerprint, Expression, Option<Demand>),
}

/// The default is that of a node that does not exist.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NodeState {
    /// Of the subscriptions that end here, if any do.
    pub demand: Option<Demand>,
    /// Some go on to further nodes.
    pub is_passed: bool,
    /// Above 0, about 32 times 4 to this power end here. At most 7.
    pub magnitude: u8,
}

/// One shard's state at one fingerprint. From the highest bit down: the fingerprint, the shard (6
/// bits), the magnitude (3), whether it is passed (1), and the demand (2), which is 3 for none.
#[derive(Clone, Copy, Debug)]
pub struct Node(u64);

impl Node {
    const STATE_BITS: u32 = 6;

    pub fn new(key: Fingerprint, shard: ShardId, state: NodeState) -> Self {
        let demand = state.demand.map_or(3, |demand| demand as u8);
        let state = state.magnitude << 3 | u8::from(state.is_passed) << 2 | demand;
        Self(key.to_bits() | u64::from(shard.0) << Self::STATE_BITS | u64::from(state))
    }

    #[inline]
    pub fn key(self) -> Fingerprint {
        Fingerprint::from_bits(self.0)
    }

    #[inline]
    pub fn shard(self) -> ShardId {
        ShardId((self.0 >> Self::STATE_BITS) as u8 & 63)
    }

    /// Orders nodes by fingerprint, and is equal for two states of one.
    #[inline]
    pub fn identity(self) -> u64 {
        self.0 >> Self::STATE_BITS
    }

    #[inline]
    pub fn state(self) -> NodeState {
        let demand = Demand::ALL.get(self.0 as usize & 3).copied();
        NodeState { demand, is_passed: self.0 & 4 != 0, magnitude: self.0 as u8 >> 3 & 7 }
    }

    #[inline]
    pub fn is_absent(self) -> bool {
        self.state() == NodeState::default()
    }
}

/// All shards' nodes in one part of the fingerprints, as of some moment. It never changes, so all
/// shards read the same copy.
#[derive(Debug, Default)]
pub struct Snapshot {
    /// By identity, and none absent.
    nodes: Box<[Node]>,
    /// Where each of some equal ranges of fingerprints begins in `nodes`, and where the last ends.
    starts: Box<[u32]>,
    /// By shard, how many of its announcements this includes.
    announcement_counts: Box<[u64]>,
}

impl Snapshot {
    const NODES_PER_RANGE: usize = 4;

    /// Of several states of one node, the last counts.
    pub fn new(mut nodes: Vec<Node>, announcement_counts: &[u64]) -> Arc<Self> {
        nodes.sort_by_key(|node| node.identity());
        nodes.dedup_by(|later, kept| {
            (later.identity() == kept.identity()).then(|| *kept = *later).is_some()
        });
        nodes.retain(|node| !node.is_absent());
        let range_count = nodes.len().div_ceil(Self::NODES_PER_RANGE);
        let mut starts = vec![0; range_count + 1];
        nodes.iter().for_each(|node| starts[range_of(node.key(), range_count) + 1] += 1);
        (0..range_count).for_each(|range| starts[range + 1] += starts[range]);
        let (nodes, starts) = (nodes.as_slice().into(), starts.into());
        Arc::new(Self { nodes, starts, announcement_counts: announcement_counts.into() })
    }

    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    #[inline]
    pub fn get(&self, key: Fingerprint) -> impl Iterator<Item = Node> {
        let range = range_of(key, self.starts.len().saturating_sub(1));
        let near = match self.starts.get(range..range + 2) {
            Some(&[start, end]) => &self.nodes[start as usize..end as usize],
            _ => &[],
        };
        near.iter().copied().filter(move |node| node.key() == key)
    }

    /// Whether it has what a shard said in its announcement with this number, counted from 1.
    #[inline]
    pub fn includes(&self, shard: ShardId, number: u64) -> bool {
        self.announcement_counts.get(shard.index()).is_some_and(|&count| count >= number)
    }
}

#[inline]
fn range_of(key: Fingerprint, range_count: usize) -> usize {
    (((key.to_bits() >> 32) * range_count as u64) >> 32) as usize
}
