//! Topic aliases (3.3.2.3.4). They last as long as the connection.

use std::rc::Rc;

use ahash::AHashMap;
use ringmq_codec::{ReasonCode, Violation};
use ringmq_model::MqttSettings;

/// The aliases that a client has set.
#[derive(Default)]
pub struct InboundAliases {
    topics: AHashMap<u32, Rc<[u8]>>,
    bytes: usize,
}

impl InboundAliases {
    /// The memory that they take.
    pub fn bytes(&self) -> usize {
        self.bytes + 64 * self.topics.len()
    }

    /// Sets the alias if `topic` is given, and returns what it stands for.
    pub fn resolve(
        &mut self,
        alias: u32,
        topic: &[u8],
        settings: &MqttSettings,
    ) -> Result<Rc<[u8]>, Violation> {
        if !(1..=settings.max_topic_alias.into()).contains(&alias) {
            let reason = "the topic alias is 0 or above the Topic Alias Maximum";
            return Err(Violation::new(ReasonCode::TOPIC_ALIAS_INVALID, reason));
        }
        if !topic.is_empty() {
            self.bytes += topic.len();
            self.bytes -= self.topics.insert(alias, topic.into()).map_or(0, |old| old.len());
            if self.bytes > settings.max_packet_size.bytes() {
                let reason = "the aliased topics together are larger than mqtt.max_packet_size";
                return Err(Violation::new(ReasonCode::QUOTA_EXCEEDED, reason));
            }
        }
        let topic = self.topics.get(&alias).cloned();
        topic.ok_or_else(|| Violation::protocol("the topic alias has not been set"))
    }
}

/// The aliases that the broker has set: the first topics sent get one each, and keep it.
pub struct OutboundAliases {
    aliases: AHashMap<Box<[u8]>, u16>,
    count_max: u16,
}

#[derive(Clone, Copy)]
pub enum Alias {
    Known(u16),
    /// Not set until [`OutboundAliases::set`], as the packet may turn out too large to send.
    Free(u16),
}

impl OutboundAliases {
    /// Bounds what publishers can make a subscriber's connection remember.
    const TOPIC_BYTES_MAX: usize = 256;

    pub fn new(count_max: u16) -> Self {
        Self { aliases: AHashMap::new(), count_max }
    }

    pub fn find(&self, topic: &[u8]) -> Option<Alias> {
        let count = self.aliases.len() as u16;
        let has_room = count < self.count_max && topic.len() <= Self::TOPIC_BYTES_MAX;
        let known = self.aliases.get(topic).copied().map(Alias::Known);
        known.or_else(|| has_room.then(|| Alias::Free(count + 1)))
    }

    pub fn set(&mut self, topic: &[u8], alias: u16) {
        self.aliases.insert(topic.into(), alias);
    }
}
