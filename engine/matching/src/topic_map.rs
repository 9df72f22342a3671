//! An ordered map from topics that finds the topics matching a filter, a page at a time.

use std::collections::BTreeMap;
use std::ops::{Bound, ControlFlow};

use crate::filter::{ALL_LEVELS, ONE_LEVEL, hides_from, levels, split_level};

/// Comparing this many bytes costs about as much as going on to the next entry.
const BYTES_PER_STEP: usize = 256;

/// Holds one value for each topic, in the order of the topics' bytes.
///
/// A scan's cursor is a topic, so the map may change freely between pages.
#[derive(Debug)]
pub struct TopicMap<T> {
    entries: BTreeMap<Box<[u8]>, T>,
}

impl<T> Default for TopicMap<T> {
    fn default() -> Self {
        Self { entries: BTreeMap::new() }
    }
}

impl<T> TopicMap<T> {
    /// Returns the value that the topic had before.
    pub fn insert(&mut self, topic: &[u8], value: T) -> Option<T> {
        self.entries.insert(topic.into(), value)
    }

    pub fn get(&self, topic: &[u8]) -> Option<&T> {
        self.entries.get(topic)
    }

    pub fn remove(&mut self, topic: &[u8]) -> Option<T> {
        self.entries.remove(topic)
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Visits matching topics after `after`, in order, until `visit` breaks or `steps_max` entries
    /// (at least one) were looked at. A long topic counts as several. Seeks past the topics that cannot match.
    ///
    /// Returns the cursor to go on from, or `None` at the end. The cursor is the last topic looked
    /// at: the one on which `visit` broke is not visited again.
    pub fn scan(
        &self,
        filter: &[u8],
        after: Option<&[u8]>,
        steps_max: usize,
        visit: impl FnMut(&[u8], &T) -> ControlFlow<()>,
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

    fn walk(
        &self,
        judge: impl Fn(&[u8], &mut Vec<u8>) -> Verdict,
        after: Option<&[u8]>,
        steps_max: usize,
        mut visit: impl FnMut(&[u8], &T) -> ControlFlow<()>,
    ) -> Option<Box<[u8]>> {
        let from = |start: Bound<&[u8]>| self.entries.range::<[u8], _>((start, Bound::Unbounded));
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
            let (topic, value) = entry;
            verdict = judge(topic, &mut target);
            let is_match = verdict == Verdict::Match;
            last = Some((
                topic,
                if is_match { visit(topic, value) } else { ControlFlow::Continue(()) },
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
