//! What routing knows of one subscription.

use std::num::NonZeroU32;

use ringmq_codec::QoS;
use ringmq_model::storage::SubscriptionRecord;

use crate::ids::SessionId;

/// What a subscription means for a QoS 1 or 2 message. Of several, the greatest counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Demand {
    /// It waits in memory, if at all.
    Volatile,
    /// It is stored.
    Durable,
    /// It is refused, because the stored queue is full.
    Refusing,
}

impl Demand {
    pub const ALL: [Self; 3] = [Self::Volatile, Self::Durable, Self::Refusing];
}

#[derive(Clone, Copy, Debug)]
pub struct Subscriber {
    pub session: SessionId,
    pub identifier: Option<NonZeroU32>,
    pub qos: QoS,
    pub no_local: bool,
    pub retain_as_published: bool,
    pub demand: Demand,
}

impl Subscriber {
    /// `demand` is that of the session's queue, which a subscription at QoS 0 does not use.
    pub fn new(session: SessionId, demand: Demand, record: &SubscriptionRecord) -> Self {
        Self {
            session,
            identifier: record.identifier.and_then(NonZeroU32::new),
            qos: record.options.qos,
            no_local: record.options.no_local,
            retain_as_published: record.options.retain_as_published,
            demand: if record.options.qos.is_acknowledged() { demand } else { Demand::Volatile },
        }
    }
}

/// How many subscriptions have each [`Demand`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Demands([u32; 3]);

impl Demands {
    pub fn replace(&mut self, old: Option<Demand>, new: Option<Demand>) {
        old.into_iter().for_each(|demand| self.0[demand as usize] -= 1);
        new.into_iter().for_each(|demand| self.0[demand as usize] += 1);
    }

    #[inline]
    pub fn greatest(&self) -> Option<Demand> {
        Demand::ALL.into_iter().rfind(|&demand| self.has(demand))
    }

    #[inline]
    pub fn has(&self, demand: Demand) -> bool {
        self.0[demand as usize] > 0
    }

    pub fn count(&self) -> u32 {
        self.0.iter().sum()
    }
}
