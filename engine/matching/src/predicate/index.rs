//! A map from expressions that finds those holding for a message.
//!
//! An expression is a path of steps through a decision trie: its equalities first, then its numeric
//! spans. A search takes only the steps that the message satisfies, each found by a hash lookup or
//! in [`Spans`], so its cost follows the satisfied steps and not the number of expressions.

use slab::Slab;
use smallvec::SmallVec;

use super::expression::{Clause, Expression, Test};
use super::facts::{Facts, Property};
use super::small_map::SmallMap;
use super::spans::{Span, Spans};

/// A node's place in the slab. The root, once there is one, has the first.
type NodeId = usize;
const ROOT: NodeId = 0;

/// Holds one value for each expression. An empty index owns no memory.
#[derive(Debug)]
pub struct PredicateIndex<T> {
    nodes: Slab<Node<T>>,
}

#[derive(Debug)]
struct Node<T> {
    value: Option<T>,
    /// The steps that lead on, by key. `None` in a leaf.
    branches: Option<Box<SmallMap<Branch>>>,
}

/// The steps from one node that test one key.
#[derive(Debug, Default)]
struct Branch {
    equal: SmallMap<NodeId>,
    within: Spans,
}

#[derive(Clone, Copy)]
struct Step<'a> {
    key: &'a [u8],
    condition: Condition<'a>,
}

#[derive(Clone, Copy)]
enum Condition<'a> {
    Equal(&'a [u8]),
    Within(Span),
}

impl<T> Default for PredicateIndex<T> {
    fn default() -> Self {
        Self { nodes: Slab::new() }
    }
}

impl<T> PredicateIndex<T> {
    pub fn get_or_default(&mut self, expression: &Expression) -> &mut T
    where
        T: Default,
    {
        let leaf = || Node { value: None, branches: None };
        if self.nodes.is_empty() {
            self.nodes.insert(leaf());
        }
        let node = steps(expression).fold(ROOT, |parent, step| {
            self.child(parent, step).unwrap_or_else(|| {
                let child = self.nodes.insert(leaf());
                self.nodes[parent].link(step, child);
                child
            })
        });
        self.nodes[node].value.get_or_insert_default()
    }

    pub fn remove(&mut self, expression: &Expression) -> Option<T> {
        let mut trail = SmallVec::<_, 4>::new();
        let mut node = ROOT;
        for step in steps(expression) {
            trail.push((node, step));
            node = self.child(node, step)?;
        }
        let value = self.nodes[node].value.take()?;
        while let Node { value: None, branches: None } = self.nodes[node] {
            let Some((parent, step)) = trail.pop() else {
                *self = Self::default();
                break;
            };
            self.nodes.remove(node);
            self.nodes[parent].unlink(step);
            node = parent;
        }
        Some(value)
    }

    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    /// Visits the value of each expression that holds, once. Returns the steps taken.
    pub fn for_each_match<'a>(&'a self, facts: &Facts, mut visit: impl FnMut(&'a T)) -> usize {
        let mut steps = 0;
        let mut pending = SmallVec::<&SmallMap<Branch>, 32>::new();
        let mut next = self.nodes.get(ROOT).and_then(|root| root.branches.as_deref());
        while let Some(branches) = next {
            steps += branches.len().min(facts.len());
            let mut arrive = |node: NodeId| {
                steps += 1;
                let node = &self.nodes[node];
                if let Some(value) = &node.value {
                    visit(value);
                }
                if let Some(branches) = &node.branches {
                    pending.push(branches);
                }
            };
            // Going through the smaller side keeps a huge message on a huge index linear.
            if branches.is_quicker_to_list(facts.len()) {
                branches.for_each(|key, branch| {
                    if let Some(property) = facts.get(key) {
                        branch.follow(property, &mut arrive);
                    }
                });
            } else {
                for property in facts.properties() {
                    if let Some(branch) = branches.get(property.key()) {
                        branch.follow(property, &mut arrive);
                    }
                }
            }
            next = pending.pop();
        }
        steps
    }

    fn child(&self, parent: NodeId, step: Step) -> Option<NodeId> {
        let branch = self.nodes.get(parent)?.branches.as_ref()?.get(step.key)?;
        match step.condition {
            Condition::Equal(value) => branch.equal.get(value).copied(),
            Condition::Within(span) => branch.within.get(span),
        }
    }
}

impl<T> Node<T> {
    fn link(&mut self, step: Step, child: NodeId) {
        let branch = self.branches.get_or_insert_default().get_or_default(step.key);
        match step.condition {
            Condition::Equal(value) => *branch.equal.get_or_default(value) = child,
            Condition::Within(span) => branch.within.insert(span, child),
        }
    }

    fn unlink(&mut self, step: Step) {
        let Some(branches) = &mut self.branches else { return };
        let branch = branches.get_or_default(step.key);
        match step.condition {
            Condition::Equal(value) => branch.equal.remove(value),
            Condition::Within(span) => branch.within.remove(span),
        }
        if branch.equal.is_empty() && branch.within.is_empty() {
            branches.remove(step.key);
        }
        self.branches.take_if(|branches| branches.is_empty());
    }
}

impl Branch {
    /// Takes each step that the property satisfies.
    #[inline]
    fn follow(&self, property: Property, arrive: &mut impl FnMut(NodeId)) {
        if self.equal.is_quicker_to_list(property.values().len()) {
            self.equal.for_each(|value, &node| {
                if property.has_value(value) {
                    arrive(node);
                }
            });
        } else {
            let satisfied = property.values().filter_map(|value| self.equal.get(value));
            satisfied.for_each(|&node| arrive(node));
        }
        if !self.within.is_empty()
            && let Some(extremes) = property.extremes()
        {
            self.within.for_each_match(extremes, arrive);
        }
    }
}

/// The expression's path. Different expressions have different paths.
fn steps(expression: &Expression) -> impl Iterator<Item = Step<'_>> {
    let equalities = expression
        .equalities()
        .map(|(key, value)| Step { key, condition: Condition::Equal(value) });
    equalities.chain(expression.clauses.chunk_by(|a, b| a.key == b.key).flat_map(span_steps))
}

/// Pairs one key's lower bounds with its upper bounds, the tightest first.
fn span_steps(clauses: &[Clause]) -> impl Iterator<Item = Step<'_>> {
    let mut lower_bounds = clauses.iter().rev().filter_map(|clause| match clause.test {
        Test::Above(limit) => Some(limit),
        _ => None,
    });
    let mut upper_bounds = clauses.iter().filter_map(|clause| match clause.test {
        Test::Below(limit) => Some(limit),
        _ => None,
    });
    std::iter::from_fn(move || match (lower_bounds.next(), upper_bounds.next()) {
        (None, None) => None,
        (above, below) => Some(Step {
            key: clauses[0].key.as_bytes(),
            condition: Condition::Within(Span::new(above, below)),
        }),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn removal_frees_the_nodes_that_no_other_expression_needs() {
        let [kept, removed @ ..] = ["a=1", "a=1&b=2&v>3", "a=1&v>3&v<9&w<1", "c=1"]
            .map(|text| Expression::parse(text, 32).unwrap());
        let mut index = PredicateIndex::<()>::default();
        for expression in removed.iter().chain([&kept]) {
            index.get_or_default(expression);
        }
        for expression in &removed {
            assert_eq!(index.remove(expression), Some(()));
        }
        assert_eq!(index.nodes.len(), 2);
        index.remove(&kept);
        assert_eq!(index.nodes.capacity(), 0);
    }
}
