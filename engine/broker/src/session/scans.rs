//! The retained messages that a session's new subscriptions are still owed.

use std::collections::BTreeMap;
use std::sync::Arc;

use ringmq_model::storage::SubscriptionRecord;

pub struct Scan {
    pub subscription: SubscriptionRecord,
    pub after: Option<Box<[u8]>>,
    pub is_asked: bool,
}

/// At most one for each subscription. A session that is owed nothing owns no memory here.
#[derive(Default)]
pub struct Scans(Option<Box<Tables>>);

#[derive(Default)]
struct Tables {
    /// By serial, which is the order in which they began.
    scans: BTreeMap<u64, Scan>,
    serials: BTreeMap<Arc<str>, u64>,
}

impl Scans {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// A scan that the subscription has already starts again.
    pub fn start(&mut self, serial: u64, subscription: SubscriptionRecord) {
        let Tables { scans, serials } = &mut **self.0.get_or_insert_default();
        if let Some(old) = serials.insert(Arc::clone(&subscription.filter), serial) {
            scans.remove(&old);
        }
        scans.insert(serial, Scan { subscription, after: None, is_asked: false });
    }

    /// A scan that the subscription has goes on under its new options.
    pub fn update(&mut self, subscription: SubscriptionRecord) {
        let serial = self.0.as_ref().and_then(|tables| tables.serials.get(&subscription.filter));
        if let Some(scan) = serial.copied().and_then(|serial| self.get_mut(serial)) {
            scan.subscription = subscription;
        }
    }

    pub fn end(&mut self, filter: &str) {
        self.0.take_if(|tables| {
            tables.serials.remove(filter).map(|serial| tables.scans.remove(&serial));
            tables.scans.is_empty()
        });
    }

    pub fn get_mut(&mut self, serial: u64) -> Option<&mut Scan> {
        self.0.as_mut()?.scans.get_mut(&serial)
    }

    /// The oldest first, each with its serial.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&u64, &mut Scan)> {
        self.0.iter_mut().flat_map(|tables| &mut tables.scans)
    }
}
