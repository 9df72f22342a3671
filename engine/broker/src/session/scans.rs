//! The retained messages that a session's new subscriptions are still owed.

use std::collections::BTreeMap;
use std::sync::Arc;

use ringmq_matching::{SearchCursor, has_wildcards};
use ringmq_model::storage::SubscriptionRecord;
use ringmq_model::{ShardId, ShardSet};

use crate::context::ShardContext;
use crate::fence::{Fence, Needs};
use crate::link::Search;
use crate::sys_topics::is_sys_topic;

/// What one round may ask for: the bytes of its topic filters, and 64 for each.
const ROUND_BYTES_MAX: usize = 32 << 10;

struct Scan {
    subscription: SubscriptionRecord,
    /// Those that may have more for it.
    homes: ShardSet,
}

/// At most one for each subscription. A session that is owed nothing owns no memory here.
#[derive(Default)]
pub struct Scans(Option<Box<Tables>>);

#[derive(Default)]
struct Tables {
    /// By serial, which is the order in which they began and in which each home works.
    scans: BTreeMap<u64, Scan>,
    serials: BTreeMap<Arc<str>, u64>,
    /// For the homes that are in the middle of a scan, with its serial.
    cursors: Vec<(ShardId, u64, SearchCursor)>,
    round_serial: u64,
    unanswered: ShardSet,
    visible_by: Fence,
}

impl Scans {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// A scan that the subscription has already starts again. Until `unannounced` holds, some
    /// shards may not route to it.
    pub fn start(
        &mut self,
        subscription: SubscriptionRecord,
        unannounced: Needs,
        context: &mut ShardContext,
    ) {
        let (tables, serial) = (self.0.get_or_insert_default(), context.fresh_serial());
        if let Some(old) = tables.serials.insert(Arc::clone(&subscription.filter), serial) {
            tables.scans.remove(&old);
        }
        let (filter, topology) = (subscription.split().0.as_bytes(), &context.setup.topology);
        // The first shard adds the broker's description to what is retained under `$SYS`.
        let homes = match has_wildcards(filter) || is_sys_topic(filter) {
            true => ShardSet::first(topology.shard_count()),
            false => topology.home_of_topic(filter).into(),
        };
        tables.scans.insert(serial, Scan { subscription, homes });
        tables.visible_by = context.fences.here(unannounced);
    }

    /// A scan that the subscription has goes on under its new options.
    pub fn update(&mut self, subscription: SubscriptionRecord) {
        if let Some(tables) = &mut self.0
            && let Some(serial) = tables.serials.get(&subscription.filter)
        {
            tables.scans.entry(*serial).and_modify(|scan| scan.subscription = subscription);
        }
    }

    pub fn end(&mut self, filter: &str) {
        self.0.take_if(|tables| {
            tables.serials.remove(filter).map(|serial| tables.scans.remove(&serial));
            tables.scans.is_empty()
        });
    }

    pub fn get(&self, serial: u64) -> Option<&SubscriptionRecord> {
        self.0.as_ref()?.scans.get(&serial).map(|scan| &scan.subscription)
    }

    pub fn visible_by(&self) -> Fence {
        self.0.as_ref().map(|tables| tables.visible_by).unwrap_or_default()
    }

    pub fn is_asking(&self) -> bool {
        self.0.as_ref().is_some_and(|tables| !tables.unanswered.is_empty())
    }

    /// Returns the oldest scans, and the homes to ask.
    pub fn begin_round(&mut self, serial: u64) -> (Arc<[Search]>, ShardSet) {
        let Some(tables) = &mut self.0 else { return Default::default() };
        let (mut homes, mut bytes) = (ShardSet::EMPTY, 0);
        let searches = tables.scans.iter().map_while(|(&serial, scan)| {
            let filter = scan.subscription.split().0.as_bytes();
            (bytes < ROUND_BYTES_MAX).then(|| {
                (homes, bytes) = (homes | scan.homes, bytes + 64 + filter.len());
                Search { serial, filter: filter.into(), shards: scan.homes }
            })
        });
        let searches = searches.collect();
        (tables.round_serial, tables.unanswered) = (serial, homes);
        (searches, homes)
    }

    /// Where `home` goes on within the first of the searches that name it.
    pub fn cursor(&self, home: ShardId, searches: &[Search]) -> SearchCursor {
        let first = || searches.iter().find(|it| it.shards.contains(home)).map(|it| it.serial);
        let mut cursors = self.0.iter().flat_map(|tables| &tables.cursors);
        let own = cursors.find(|(shard, serial, _)| *shard == home && Some(*serial) == first());
        own.map(|(.., cursor)| cursor.clone()).unwrap_or_default()
    }

    /// Returns whether the answer is to the current round.
    pub fn note_answer(&mut self, round_serial: u64, home: ShardId) -> bool {
        let tables = self.0.as_mut().filter(|tables| tables.round_serial == round_serial);
        tables.map(|tables| tables.unanswered.set(home, false)).is_some()
    }

    /// `home` is done with the scans before `serial`, and has come to `cursor` in that one.
    pub fn advance(&mut self, home: ShardId, (serial, cursor): (u64, SearchCursor)) {
        self.0.take_if(|tables| {
            let is_done = |_: &u64, scan: &mut Scan| {
                scan.homes.set(home, false);
                scan.homes.is_empty()
            };
            for (_, scan) in tables.scans.extract_if(..serial, is_done) {
                tables.serials.remove(&scan.subscription.filter);
            }
            tables.cursors.retain(|(shard, ..)| *shard != home);
            if cursor != SearchCursor::default() {
                tables.cursors.push((home, serial, cursor));
            }
            tables.scans.is_empty()
        });
    }
}
