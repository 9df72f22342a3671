//! What this shard knows of all shards' subscriptions: fingerprints, and the expressions that compare
//! numbers, whose text is shared. Its own are among them, so one lookup tells where a message goes.

use std::cell::LazyCell;
use std::sync::Arc;

use ahash::AHashMap;
use ringmq_matching::{
    Expression, Facts, Fingerprint, Fingerprinter, PredicateIndex, WildcardDepths,
};
use ringmq_model::{MessageRef, ShardId, ShardSet};
use smallvec::SmallVec;

use super::filtered_shards::FilteredShards;
use super::fingerprint_table::{FingerprintTable, Keyed};
use super::node_table::{NodeTable, first_snapshots};
use crate::context::ShardContext;
use crate::link::{Announcement, ExpressionChange, LinkMessage, NodeState, Snapshot};
use crate::subscriber::Demand;

/// Past this many steps for one message, it goes to every shard with an expression on its topic.
/// Those have an index that stays quick however many properties a message has.
const EQUALITY_STEPS_MAX: usize = 4096;

/// Shards that want a message.
#[derive(Clone, Copy, Debug, Default)]
pub struct Targets {
    pub all: ShardSet,
    /// Those with at least [`Demand::Durable`].
    pub durable: ShardSet,
    pub refusing: ShardSet,
}

impl Targets {
    #[inline]
    pub fn add(&mut self, shard: ShardId, demand: Demand) {
        self.all |= shard.into();
        if demand >= Demand::Durable {
            self.durable |= shard.into();
            if demand == Demand::Refusing {
                self.refusing |= shard.into();
            }
        }
    }

    #[inline]
    fn set(&mut self, shard: ShardId, demand: Option<Demand>) {
        for set in [&mut self.all, &mut self.durable, &mut self.refusing] {
            set.set(shard, false);
        }
        demand.into_iter().for_each(|demand| self.add(shard, demand));
    }

    fn add_all(&mut self, other: &Self) {
        self.all |= other.all;
        self.durable |= other.durable;
        self.refusing |= other.refusing;
    }
}

#[derive(Default)]
pub struct RemoteMatches {
    pub targets: Targets,
    /// Some subscription matches the topic, whatever its expression says.
    pub has_audience: bool,
    /// Subscriptions whose expression does not hold, on the shards that are no target.
    pub filtered_out: u64,
    /// What finding them took, and roughly what delivering to them will, in units of work.
    pub work: usize,
    /// The shards whose summaries do not count.
    skipped: ShardSet,
}

/// The expressions at one node that compare numbers. A fleet's devices mostly have one each.
enum Ranges {
    One(Expression, ShardId, Demand),
    Many(Box<PredicateIndex<Targets>>),
}

/// What a shard tells the others of the subscriptions that it found in the store.
pub struct Introduction(pub(super) ShardId, pub(super) Announcement);

/// Those of all shards.
pub struct Introductions {
    snapshots: Vec<Arc<Snapshot>>,
    /// Without their nodes.
    rest: Vec<Introduction>,
}

impl FromIterator<Introduction> for Introductions {
    fn from_iter<I: IntoIterator<Item = Introduction>>(all: I) -> Self {
        let mut rest = Vec::from_iter(all);
        let nodes = rest.iter_mut().flat_map(|it| std::mem::take(&mut it.1.nodes));
        Self { snapshots: first_snapshots(nodes), rest }
    }
}

pub struct RemoteInterest {
    own: ShardId,
    /// The shards that have subscriptions at all.
    shards: Targets,
    nodes: NodeTable,
    expressions: FingerprintTable<FilteredShards>,
    ranges: AHashMap<Fingerprint, Ranges>,
    depths: WildcardDepths,
}

impl RemoteInterest {
    pub fn new(own: ShardId, shard_count: usize) -> Self {
        let (shards, expressions, ranges, depths) = Default::default();
        Self { own, shards, nodes: NodeTable::new(own, shard_count), expressions, ranges, depths }
    }

    pub fn is_empty(&self) -> bool {
        self.shards.all.is_empty() && self.expressions.is_empty()
    }

    #[inline]
    pub fn may_refuse(&self) -> bool {
        !self.shards.refusing.is_empty()
    }

    pub fn handle_introductions(&mut self, Introductions { snapshots, rest }: &Introductions) {
        (0..).zip(snapshots).for_each(|(index, it)| self.nodes.set_snapshot(index, it.clone()));
        rest.iter().for_each(|Introduction(shard, it)| self.apply_all_but_nodes(*shard, it));
    }

    /// Of any shard, this one included.
    pub fn handle_announcement(
        &mut self,
        from: ShardId,
        announcement: &Announcement,
        context: &mut ShardContext,
    ) {
        context.work.spend_on_interest(announcement.nodes.len() + announcement.expressions.len());
        self.apply_all_but_nodes(from, announcement);
        self.nodes.apply(from, &announcement.nodes);
        self.nodes.renew_snapshots(context.setup.tuning.snapshot_changes_min, |index, snapshot| {
            context.work.spend_on_interest(snapshot.nodes().len() / 8);
            context.links.broadcast(|| LinkMessage::Snapshot(index, snapshot.clone()));
        });
    }

    pub fn handle_snapshot(&mut self, index: usize, snapshot: Arc<Snapshot>) {
        self.nodes.set_snapshot(index, snapshot);
    }

    fn apply_all_but_nodes(&mut self, shard: ShardId, announcement: &Announcement) {
        self.shards.set(shard, announcement.demand);
        self.depths = self.depths.union(announcement.depths);
        for change in &announcement.expressions {
            match *change {
                ExpressionChange::Filter(filter, state) => {
                    let edit = |old: Option<_>| {
                        old.unwrap_or_else(|| FilteredShards::new(filter)).with(shard, state)
                    };
                    self.expressions.update(filter, edit);
                }
                ExpressionChange::Range(node, ref expression, demand) => {
                    self.set_range(node, expression, shard, demand)
                }
            }
        }
    }

    fn set_range(
        &mut self,
        node: Fingerprint,
        expression: &Expression,
        shard: ShardId,
        demand: Option<Demand>,
    ) {
        let mut index = match self.ranges.remove(&node) {
            Some(Ranges::Many(index)) => index,
            Some(Ranges::One(other, home, demand)) if (&other, home) != (expression, shard) => {
                let mut index = Box::<PredicateIndex<Targets>>::default();
                index.get_or_default(&other).add(home, demand);
                index
            }
            Some(Ranges::One(..)) | None => {
                let one = demand.map(|demand| Ranges::One(expression.clone(), shard, demand));
                return self.ranges.extend(one.map(|one| (node, one)));
            }
        };
        let targets = index.get_or_default(expression);
        targets.set(shard, demand);
        if targets.all.is_empty() {
            index.remove(expression);
        }
        if !index.is_empty() {
            self.ranges.insert(node, Ranges::Many(index));
        }
    }

    /// The other shards with a subscription to exactly this topic, without an expression.
    pub fn exact(&self, topic: Fingerprint) -> ShardSet {
        let mut matches = RemoteMatches::default();
        self.add_node(topic, &mut matches);
        matches.targets.all - self.own.into()
    }

    /// Leaves this shard out of the targets. Returns whether it is one, or its summary cannot tell.
    #[inline]
    pub fn find(
        &self,
        fingerprinter: &Fingerprinter,
        message: &MessageRef<'_>,
        is_own_current: bool,
        matches: &mut RemoteMatches,
    ) -> bool {
        let skipped = if is_own_current { ShardSet::EMPTY } else { self.own.into() };
        matches.skipped = skipped;
        let mut filtered = SmallVec::<_, 4>::new();
        let exists = |node| self.nodes.contains(node, skipped);
        let steps = fingerprinter.for_each_match(message.topic, self.depths, exists, |node| {
            self.add_node(node, matches);
            if let Some(it) =
                self.expressions.get(node).filter(|it| !(it.shards() - skipped).is_empty())
            {
                filtered.push(it);
            }
        });
        matches.work += steps;
        matches.has_audience = !matches.targets.all.is_empty() || !filtered.is_empty();
        if !filtered.is_empty() {
            self.judge_expressions(fingerprinter, &filtered, message, matches);
        }
        let is_wanted_here = matches.targets.all.contains(self.own);
        matches.targets.set(self.own, None);
        is_wanted_here || !is_own_current
    }

    /// Returns whether some subscription goes on from the node.
    #[inline]
    fn add_node(&self, key: Fingerprint, matches: &mut RemoteMatches) -> bool {
        let mut goes_on = false;
        self.nodes.for_each(key, matches.skipped, |node| {
            let NodeState { demand, is_passed, magnitude } = node.state();
            goes_on |= is_passed;
            demand.into_iter().for_each(|demand| matches.targets.add(node.shard(), demand));
            // A quarter of a unit for each subscriber, as most get their messages in bursts.
            matches.work += (8 << (2 * magnitude)) - 8;
        });
        goes_on
    }

    #[inline(never)]
    fn judge_expressions(
        &self,
        fingerprinter: &Fingerprinter,
        filters: &[&FilteredShards],
        message: &MessageRef<'_>,
        matches: &mut RemoteMatches,
    ) {
        let properties = || message.properties.user_properties();
        let mut equalities = SmallVec::<_, 16>::new();
        properties().for_each(|(key, value)| equalities.push(fingerprinter.equality(key, value)));
        let facts = LazyCell::new(|| properties().collect::<Facts<'_>>());
        let (mut pending, mut steps) = (SmallVec::<_, 16>::new(), 0);
        filters.iter().for_each(|filter| pending.push(filter.key()));
        while let Some(node) = pending.pop().filter(|_| steps <= EQUALITY_STEPS_MAX) {
            match self.ranges.get(&node) {
                Some(&Ranges::One(ref expression, shard, demand)) if expression.holds(&facts) => {
                    matches.targets.add(shard, demand);
                }
                Some(Ranges::Many(index)) => {
                    let steps = index.for_each_match(&facts, |it| matches.targets.add_all(it));
                    // Their own shard takes the same steps, and then sorts the subscribers.
                    matches.work += 4 * steps;
                }
                Some(Ranges::One(..)) | None => {}
            }
            steps += equalities.len();
            let next = equalities.iter().map(|&equality| fingerprinter.follow(node, equality));
            next.filter(|&next| self.add_node(next, matches)).for_each(|next| pending.push(next));
        }
        matches.work += steps;
        if steps > EQUALITY_STEPS_MAX {
            let demands = filters.iter().flat_map(|it| it.demands());
            demands.for_each(|(shard, demand)| matches.targets.add(shard, demand));
        }
        let reached = matches.targets.all | matches.skipped;
        matches.filtered_out = filters.iter().map(|it| it.count_outside(reached)).sum();
    }
}
