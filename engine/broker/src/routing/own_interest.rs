//! The summary of this shard's subscriptions that the other shards keep, and the changes to it.

use ahash::AHashMap;
use ringmq_matching::{Expression, Fingerprint, Fingerprinter, WildcardDepths};
use ringmq_model::ShardId;
use smallvec::SmallVec;

use super::fingerprint_table::{FingerprintTable, Keyed};
use crate::link::{Announcement, ExpressionChange, Node, NodeState};
use crate::selector::Selector;
use crate::subscriber::{Demand, Demands};

/// The subscriptions at one fingerprint.
struct Counts {
    key: Fingerprint,
    ending: Demands,
    /// Those that go through it. In the table of expressions: those that are not shared.
    others: u32,
}

impl Keyed for Counts {
    fn key(&self) -> Fingerprint {
        self.key
    }
}

impl Counts {
    fn state(&self) -> Option<NodeState> {
        let magnitude = (self.ending.count().max(16).ilog2() / 2 - 2).min(7) as u8;
        let state =
            NodeState { demand: self.ending.greatest(), is_passed: self.others > 0, magnitude };
        (state != NodeState::default()).then_some(state)
    }

    fn expressions(&self) -> Option<(Demand, u32)> {
        self.ending.greatest().map(|demand| (demand, self.others))
    }
}

/// One subscription before and after a change. `None` where it does not exist.
#[derive(Clone, Copy)]
pub struct Edit {
    pub old: Option<Demand>,
    pub new: Option<Demand>,
}

impl Edit {
    const NONE: Self = Self { old: None, new: None };

    fn growth(self) -> i32 {
        i32::from(self.new.is_some()) - i32::from(self.old.is_some())
    }
}

pub struct OwnInterest {
    shard: ShardId,
    nodes: FingerprintTable<Counts>,
    /// By topic filter, the subscriptions with an expression.
    expressions: FingerprintTable<Counts>,
    ranges: AHashMap<(Fingerprint, Expression), Demands>,
    /// The next announcement.
    changes: Announcement,
}

impl OwnInterest {
    pub fn new(shard: ShardId) -> Self {
        let (nodes, expressions, ranges, changes) = Default::default();
        Self { shard, nodes, expressions, ranges, changes }
    }

    pub fn edit(&mut self, fingerprinter: &Fingerprinter, selector: &Selector<'_>, edit: Edit) {
        let (filter, mut passed) = (selector.base.as_bytes(), SmallVec::<_, 4>::new());
        self.changes.depths = self.changes.depths.union(WildcardDepths::of(filter));
        let filter_node = fingerprinter.of_filter(filter, |node| passed.push(node));
        let last = match &selector.expression {
            None => Some(filter_node),
            Some(expression) => {
                let unshared = if selector.is_shared() { 0 } else { edit.growth() };
                let change =
                    update(&mut self.expressions, filter_node, edit, unshared, Counts::expressions);
                self.changes
                    .expressions
                    .extend(change.map(|it| ExpressionChange::Filter(filter_node, it)));
                if filter.ends_with(b"+") {
                    passed.push(filter_node);
                }
                let mut last = filter_node;
                for node in fingerprinter.of_equalities(filter_node, expression) {
                    last = node;
                    passed.push(node);
                }
                if expression.has_range() {
                    self.edit_range(last, expression, edit);
                    None
                } else {
                    passed.pop()
                }
            }
        };
        passed.into_iter().for_each(|node| self.edit_node(node, Edit::NONE, edit.growth()));
        last.into_iter().for_each(|node| self.edit_node(node, edit, 0));
    }

    fn edit_node(&mut self, key: Fingerprint, ending: Edit, passing: i32) {
        let change = update(&mut self.nodes, key, ending, passing, Counts::state);
        let node = |state: Option<_>| Node::new(key, self.shard, state.unwrap_or_default());
        self.changes.nodes.extend(change.map(node));
    }

    fn edit_range(&mut self, node: Fingerprint, expression: &Expression, edit: Edit) {
        let key = (node, expression.clone());
        let mut demands = self.ranges.remove(&key).unwrap_or_default();
        let before = demands.greatest();
        demands.replace(edit.old, edit.new);
        if demands.greatest() != before {
            let change = ExpressionChange::Range(node, expression.clone(), demands.greatest());
            self.changes.expressions.push(change);
        }
        if demands.count() > 0 {
            self.ranges.insert(key, demands);
        }
    }

    #[inline]
    pub fn has_changes(&self) -> bool {
        !self.changes.nodes.is_empty() || !self.changes.expressions.is_empty()
    }

    /// `demand` is the greatest among all subscriptions.
    pub fn take_changes(&mut self, demand: Option<Demand>) -> Announcement {
        Announcement { demand, ..std::mem::take(&mut self.changes) }
    }
}

/// Edits a node. Returns what `view` shows of it, if that has changed. A node that shows nothing goes.
fn update<V: PartialEq>(
    table: &mut FingerprintTable<Counts>,
    key: Fingerprint,
    ending: Edit,
    others: i32,
    view: impl Fn(&Counts) -> Option<V>,
) -> Option<Option<V>> {
    let mut change = None;
    let edit = |old: Option<Counts>| {
        let mut node = old.unwrap_or(Counts { key, ending: Demands::default(), others: 0 });
        let before = view(&node);
        node.ending.replace(ending.old, ending.new);
        node.others = node.others.wrapping_add_signed(others);
        let after = view(&node);
        let kept = after.is_some().then_some(node);
        change = (after != before).then_some(after);
        kept
    };
    table.update(key, edit);
    change
}
