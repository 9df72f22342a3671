//! An ordered map from topics that finds the topics matching a filter, a page at a time.

use std::collections::btree_map::{BTreeMap, Entry};
use std::ops::{Bound, ControlFlow};
use std::sync::Arc;

use slab::Slab;

use crate::filter::{
    ALL_LEVELS, ONE_LEVEL, filter_matches, has_wildcards, hides_from, levels, split_level,
};
use crate::level_index::LevelIndex;

/// Comparing this many bytes costs about as much as going on to the next entry.
const BYTES_PER_STEP: usize = 256;

/// Holds one value for each topic, in the order of the topics' bytes. It may change freely between
/// the pages of a scan or a search.
#[derive(Debug)]
pub struct TopicMap<T> {
    numbers: BTreeMap<Arc<[u8]>, u32>,
    /// By number. Boxed, so that the place of a removed one takes little.
    entries: Slab<Box<(Arc<[u8]>, T)>>,
    /// Has the topics below `indexed_count`. The searches that need it extend it as they go, so
    /// storing a topic costs nothing here until a filter with a `+` is asked for.
    index: LevelIndex,
    indexed_count: u32,
}

/// Where a [`TopicMap::search`] goes on. The default is its start.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SearchCursor {
    after: Option<Box<[u8]>>,
    number: u32,
}

impl<T> Default for TopicMap<T> {
    fn default() -> Self {
        Self {
            numbers: BTreeMap::new(),
            entries: Slab::new(),
            index: LevelIndex::default(),
            indexed_count: 0,
        }
    }
}

impl<T> TopicMap<T> {
    /// Returns the value that the topic had before.
    pub fn insert(&mut self, topic: &[u8], value: T) -> Option<T> {
        let place = match self.numbers.entry(topic.into()) {
            Entry::Vacant(place) => place,
            Entry::Occupied(it) => {
                return Some(std::mem::replace(&mut self.entries[*it.get() as usize].1, value));
            }
        };
        let number = self.entries.insert(Box::new((Arc::clone(place.key()), value))) as u32;
        if *place.insert(number) < self.indexed_count {
            self.index.insert(topic, number);
        }
        None
    }

    pub fn get(&self, topic: &[u8]) -> Option<&T> {
        self.numbers.get(topic).map(|&number| &self.entries[number as usize].1)
    }

    pub fn remove(&mut self, topic: &[u8]) -> Option<T> {
        let number = self.numbers.remove(topic)?;
        if number < self.indexed_count {
            self.index.remove(topic, number);
        }
        let (_, value) = *self.entries.remove(number as usize);
        if self.entries.is_empty() {
            (self.entries, self.indexed_count) = (Slab::new(), 0);
        }
        Some(value)
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Offers `take` the values of matching topics, in no particular order, until it declines one or
    /// `steps` are used up. Its work follows the matches and not the size of the map, except that
    /// the first searches with a `+` index the topics that have come since the last.
    ///
    /// Returns whether the search is complete. If not, `cursor` goes on with any declined value.
    pub fn search(
        &mut self,
        filter: &[u8],
        cursor: &mut SearchCursor,
        steps: &mut usize,
        mut take: impl FnMut(&T) -> bool,
    ) -> bool {
        *steps = steps.saturating_sub(1 + filter.len() / BYTES_PER_STEP);
        if self.is_empty() || !has_wildcards(filter) {
            return self.get(filter).is_none_or(take);
        }
        if filter.contains(&ONE_LEVEL[0]) {
            return self.search_index(filter, &mut cursor.number, steps, take);
        }
        // The matches of `a/b/#` are neighbours.
        let (mut taken, mut is_declined, mut count) = (None, false, 0);
        let next = self.scan(filter, cursor.after.as_deref(), *steps, |topic, value| {
            is_declined = !take(value);
            if is_declined {
                return ControlFlow::Break(());
            }
            (taken, count) = (Some(topic), count + 1);
            ControlFlow::Continue(())
        });
        *steps = steps.saturating_sub(count);
        if !is_declined {
            cursor.after = next;
        } else if let Some(topic) = taken {
            cursor.after = Some(topic.into());
        }
        !is_declined && cursor.after.is_none()
    }

    fn search_index(
        &mut self,
        filter: &[u8],
        number: &mut u32,
        steps: &mut usize,
        mut take: impl FnMut(&T) -> bool,
    ) -> bool {
        /// Where matches lie close together, looking at each topic is quicker than the index.
        const LOOKS_AFTER_MATCH: usize = 8;
        const STEPS_TO_INDEX: usize = 16;
        let (terms, mut looks_left) = (self.index.terms(filter), 0_usize);
        loop {
            looks_left = looks_left.saturating_sub(1);
            if looks_left == 0 && *number < self.indexed_count {
                *number = self.index.skip(&terms, *number).unwrap_or(self.indexed_count);
                *steps = steps.saturating_sub(terms.len());
            }
            if *number as usize >= self.entries.capacity() {
                return true;
            }
            let is_new = *number == self.indexed_count;
            self.indexed_count += u32::from(is_new);
            if let Some((topic, value)) = self.entries.get(*number as usize).map(Box::as_ref) {
                if is_new {
                    self.index.insert(topic, *number);
                    *steps = steps.saturating_sub(STEPS_TO_INDEX);
                }
                *steps = steps.saturating_sub(topic.len() / BYTES_PER_STEP);
                if filter_matches(filter, topic) {
                    if !take(value) {
                        return false;
                    }
                    looks_left = LOOKS_AFTER_MATCH;
                }
            }
            (*number, *steps) = (*number + 1, steps.saturating_sub(1));
            if *steps == 0 {
                return false;
            }
        }
    }

    /// Visits matching topics after `after`, in order, until `visit` breaks or `steps_max` entries
    /// (at least one) were looked at. A long topic counts as several. Seeks past the topics that cannot match.
    ///
    /// Returns the cursor to go on from, or `None` at the end. The cursor is the last topic looked
    /// at: the one on which `visit` broke is not visited again.
    pub fn scan<'a>(
        &'a self,
        filter: &[u8],
        after: Option<&[u8]>,
        steps_max: usize,
        visit: impl FnMut(&'a [u8], &T) -> ControlFlow<()>,
    ) -> Option<Box<[u8]>> {
        self.walk(|topic, target| judge(filter, topic, target), after, steps_max, visit)
    }

    /// Like [`scan`](Self::scan), over all topics, `$` ones too.
    pub fn scan_all(
        &self,
        after: Option<&[u8]>,
        steps_max: usize,
        visit: impl FnMut(&[u8], &T) -> ControlFlow<()>,
    ) -> Option<Box<[u8]>> {
        self.walk(|_, _| Verdict::Match, after, steps_max, visit)
    }

    fn walk<'a>(
        &'a self,
        judge: impl Fn(&[u8], &mut Vec<u8>) -> Verdict,
        after: Option<&[u8]>,
        steps_max: usize,
        mut visit: impl FnMut(&'a [u8], &T) -> ControlFlow<()>,
    ) -> Option<Box<[u8]>> {
        let from = |start: Bound<&[u8]>| self.numbers.range::<[u8], _>((start, Bound::Unbounded));
        let mut entries = from(after.map_or(Bound::Unbounded, Bound::Excluded));
        let mut target = Vec::new();
        let mut verdict = after.map_or(Verdict::Miss, |topic| judge(topic, &mut target));
        let mut last: Option<(&[u8], ControlFlow<()>)> = None;
        let mut steps = 0;
        while verdict != Verdict::End {
            let mut entry = entries.next()?;
            // The neighbour is often past the target already, which saves a descent.
            if verdict == Verdict::Seek && **entry.0 < *target {
                entries = from(Bound::Included(&target));
                entry = entries.next()?;
            }
            if let Some((cursor, flow)) = last
                && (flow.is_break() || steps >= steps_max)
            {
                return Some(cursor.into());
            }
            let (topic, &number) = entry;
            verdict = judge(topic, &mut target);
            let is_match = verdict == Verdict::Match;
            last = Some((
                topic,
                if is_match {
                    visit(topic, &self.entries[number as usize].1)
                } else {
                    ControlFlow::Continue(())
                },
            ));
            steps += 1 + (topic.len() + target.len()) / BYTES_PER_STEP;
        }
        None
    }
}

/// What one topic tells about itself and about those that sort after it.
#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Match,
    /// This one does not match, but the next may.
    Miss,
    /// Nothing from here up to the target matches.
    Seek,
    /// Nothing from here on matches.
    End,
}

/// Compares a topic with the filter. For [`Verdict::Seek`], writes where to go on into `target`.
fn judge(filter: &[u8], topic: &[u8], target: &mut Vec<u8>) -> Verdict {
    let mut seek = |parts: &[&[u8]]| {
        target.clear();
        parts.iter().for_each(|part| target.extend_from_slice(part));
        Verdict::Seek
    };
    if hides_from(filter, topic) {
        return seek(&[&[b'$' + 1]]);
    }
    let mut wanted_levels = levels(filter).peekable();
    let mut remaining = Some(topic);
    let mut is_below_wildcard = false;
    // Each turn either goes down a level, returns, or finds that nothing more matches in `parent`.
    let parent = loop {
        let (wanted, rest) = match (wanted_levels.next(), remaining) {
            (Some(ALL_LEVELS), _) | (None, None) => return Verdict::Match,
            (Some(_), None) => return Verdict::Miss,
            (None, Some(rest)) => break &topic[..topic.len() - rest.len()],
            (Some(wanted), Some(rest)) => (wanted, rest),
        };
        let parent = &topic[..topic.len() - rest.len()];
        let level;
        (level, remaining) = split_level(rest);
        if wanted == ONE_LEVEL {
            is_below_wildcard = true;
        } else if level != wanted {
            if rest < wanted {
                return seek(&[parent, wanted]);
            }
            // `a!` sorts between `a` and `a/b`.
            let is_before_children =
                rest.strip_prefix(wanted).is_some_and(|suffix| suffix < b"/".as_slice());
            if is_before_children && wanted_levels.peek().is_some() {
                return seek(&[parent, wanted, b"/"]);
            }
            break parent;
        }
    };
    match parent.strip_suffix(b"/") {
        Some(name) if is_below_wildcard => seek(&[name, &[b'/' + 1]]),
        _ => Verdict::End,
    }
}
