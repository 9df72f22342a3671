//! Rules, indexed by their topic filters.

use ahash::AHashMap;
use ringmq_matching::FilterMap;
use smallvec::SmallVec;

use super::ranks::{Operations, Rank, Ranks};
use super::template::{Names, Template};

/// Rules that any number of clients can share, as names are put in only when a topic is checked.
#[derive(Debug, Default)]
pub(super) struct RuleSet {
    by_outline: FilterMap<Bucket>,
    /// Denials with placeholders, again. An unsafe name widens them instead of slipping past them.
    named_denials: Vec<(Template, Ranks)>,
    /// Rules about subscribing to one filter, spelled exactly so.
    verbatim: AHashMap<Box<[u8]>, Ranks>,
}

/// The rules that share an outline.
#[derive(Debug, Default)]
struct Bucket {
    plain: Ranks,
    named: Vec<(Template, Ranks)>,
}

impl RuleSet {
    pub fn add(&mut self, template: Template, operations: Operations, rank: Rank) {
        let ranks = Ranks::new(operations, rank);
        let bucket = self.by_outline.get_or_default(template.outline().as_bytes());
        if !template.has_placeholders() {
            return bucket.plain.merge(&ranks);
        }
        if !rank.allows() {
            self.named_denials.push((template.clone(), ranks));
        }
        bucket.named.push((template, ranks));
    }

    pub fn add_verbatim(&mut self, filter: &str, operations: Operations, rank: Rank) {
        let ranks = self.verbatim.entry(filter.as_bytes().into()).or_default();
        ranks.merge(&Ranks::new(operations, rank));
    }

    /// Merges in each rule that covers the topic or filter.
    pub fn judge(&self, subject: &[u8], names: &Names, verdict: &mut Ranks) {
        let mut levels = SmallVec::<&[u8], 16>::new();
        self.by_outline.for_each_cover(subject, |bucket| {
            verdict.merge(&bucket.plain);
            if !bucket.named.is_empty() && levels.is_empty() {
                levels.extend(subject.split(|&byte| byte == b'/'));
            }
            merge_if(&bucket.named, |template| template.covers(&levels, names), verdict);
        });
        if names.has_unsafe() {
            merge_if(&self.named_denials, |template| template.might_cover(subject, names), verdict);
        }
        if let Some(ranks) = self.verbatim.get(subject) {
            verdict.merge(ranks);
        }
    }
}

fn merge_if(rules: &[(Template, Ranks)], applies: impl Fn(&Template) -> bool, verdict: &mut Ranks) {
    rules.iter().filter(|rule| applies(&rule.0)).for_each(|rule| verdict.merge(&rule.1));
}
