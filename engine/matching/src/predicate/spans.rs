//! An index of numeric spans that finds those a property satisfies.
//!
//! It is a B-tree ordered by the spans' low ends, in which every entry also knows the highest high
//! end up to itself. A search finds the last entry that starts low enough and walks back until
//! nothing earlier reaches high enough.

use super::expression::Limit;
use super::number::{Extremes, Number};

/// A block splits past this size. Ten thousand spans make three levels.
const BLOCK_ENTRIES_MAX: usize = 64;

/// A lower bound, an upper bound or both, with ends included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Span {
    low: Number,
    high: Number,
    /// Keeps `v>x` apart from `v>=y` when `y` is the number next to `x`.
    written_inclusive: [bool; 2],
}

impl Span {
    pub fn new(above: Option<Limit>, below: Option<Limit>) -> Self {
        Self {
            low: above.map_or(Number::BELOW_ALL, Limit::lowest),
            high: below.map_or(Number::ABOVE_ALL, Limit::highest),
            written_inclusive: [above, below].map(|limit| limit.is_some_and(|it| it.is_inclusive)),
        }
    }
}

/// A map from spans to numbers of the caller's choice. It is also one block of its own tree.
#[derive(Debug, Default)]
pub(super) struct Spans {
    /// The entries' low ends again, packed for the binary search.
    lows: Vec<Number>,
    entries: Vec<Entry>,
}

#[derive(Debug)]
struct Entry {
    /// The first span in `content`.
    first: Span,
    /// The highest high end in `content`.
    high: Number,
    /// The highest high end in this entry and those before it in the block.
    reach: Number,
    content: Content,
}

#[derive(Debug)]
enum Content {
    Value(usize),
    /// Never empty.
    Block(Box<Spans>),
}

impl Entry {
    fn value(span: Span, value: usize) -> Self {
        Self { first: span, high: span.high, reach: span.high, content: Content::Value(value) }
    }

    fn block(entries: Vec<Entry>) -> Self {
        let mut block = Spans { lows: Vec::new(), entries };
        block.refresh();
        let (first, high) = block.summary();
        Self { first, high, reach: high, content: Content::Block(Box::new(block)) }
    }
}

impl Spans {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn get(&self, span: Span) -> Option<usize> {
        let entry = self.entries.get(self.position(span))?;
        match &entry.content {
            Content::Value(value) => (entry.first == span).then_some(*value),
            Content::Block(block) => block.get(span),
        }
    }

    /// The span must not be present.
    pub fn insert(&mut self, span: Span, value: usize) {
        if let Some(upper_half) = self.insert_below(span, value) {
            self.entries = vec![Entry::block(std::mem::take(&mut self.entries)), upper_half];
            self.refresh();
        }
    }

    /// The span must be present. Thin blocks are not merged; an empty one goes.
    pub fn remove(&mut self, span: Span) {
        self.remove_below(span);
        while let [Entry { content: Content::Block(only), .. }] = &mut self.entries[..] {
            *self = std::mem::take(only);
        }
    }

    /// Visits the value of each span whose two bounds are each satisfied by one of the extremes.
    pub fn for_each_match(&self, extremes: Extremes, visit: &mut impl FnMut(usize)) {
        let low_enough = self.lows.partition_point(|&low| low <= extremes.largest);
        for entry in self.entries[..low_enough].iter().rev() {
            if entry.reach < extremes.smallest {
                break;
            }
            if entry.high >= extremes.smallest {
                match &entry.content {
                    Content::Value(value) => visit(*value),
                    Content::Block(block) => block.for_each_match(extremes, visit),
                }
            }
        }
    }

    /// Returns the upper half of this block if it had to split.
    fn insert_below(&mut self, span: Span, value: usize) -> Option<Entry> {
        let position = self.position(span);
        let sibling = match self.entries.get_mut(position) {
            Some(Entry { first, high, content: Content::Block(block), .. }) => {
                let upper_half = block.insert_below(span, value);
                (*first, *high) = block.summary();
                upper_half
            }
            _ => Some(Entry::value(span, value)),
        };
        if let Some(sibling) = sibling {
            let position = self.entries.partition_point(|entry| entry.first < sibling.first);
            self.entries.insert(position, sibling);
        }
        let upper_half = (self.entries.len() > BLOCK_ENTRIES_MAX).then(|| {
            let upper_half = self.entries.split_off(BLOCK_ENTRIES_MAX / 2);
            self.entries.shrink_to_fit();
            Entry::block(upper_half)
        });
        self.refresh();
        upper_half
    }

    fn remove_below(&mut self, span: Span) {
        let position = self.position(span);
        let entry = &mut self.entries[position];
        let mut summary = None;
        if let Content::Block(block) = &mut entry.content {
            block.remove_below(span);
            summary = (!block.is_empty()).then(|| block.summary());
        }
        match summary {
            Some(summary) => (entry.first, entry.high) = summary,
            None => drop(self.entries.remove(position)),
        }
        self.refresh();
    }

    /// The only entry that can hold the span.
    fn position(&self, span: Span) -> usize {
        self.entries.partition_point(|entry| entry.first <= span).saturating_sub(1)
    }

    /// The first span and the highest high end of a block that is not empty.
    fn summary(&self) -> (Span, Number) {
        (self.entries[0].first, self.entries[self.entries.len() - 1].reach)
    }

    fn refresh(&mut self) {
        self.lows.clear();
        self.lows.extend(self.entries.iter().map(|entry| entry.first.low));
        let mut reach = Number::BELOW_ALL;
        for entry in &mut self.entries {
            reach = reach.max(entry.high);
            entry.reach = reach;
        }
    }
}
