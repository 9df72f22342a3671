//! Steps that expand a few bytes of input into long packets, or into many.

use arbitrary::Arbitrary;
use ringmq_codec::{
    Packet, PacketId, PropertyId, PropertyList, Publish, Subscribe, SubscriptionOptions,
    Unsubscribe, Version,
};
use ringmq_fuzz::one_of;

use crate::script::Level;

/// Keeps one step quick.
const STEP_BYTES_MAX: usize = 32 << 10;
/// Each group on one topic multiplies the messages.
const GROUPS_ON_TOPIC_MAX: usize = 32;
const GROUPS_ON_TOPIC: &str = "$share/N/tP";

one_of!(Count: usize = &[1, 8, 40, 200]);
one_of!(EntryCount: usize = &[1, 10, 100, 1500]);
// In a pattern, `N` stands for the number and `P` for the padding.
one_of!(FilterPattern: &'static str = &[
    "n/NP", "t/+/NP", "NP/#", "tP?k=N", "n/NP?k=1", "tP?N", "tP", "$share/g/n/NP", GROUPS_ON_TOPIC,
]);
one_of!(TopicPattern: &'static str = &["tP", "n/NP", "t/1/NP"]);
one_of!(Padding: (&'static str, usize) = &[("", 0), ("x", 100), ("x", 4000), ("/x", 8), ("/x", 120)]);

#[derive(Arbitrary, Debug)]
pub enum Bulk {
    Subscribe(Filters, Level),
    Unsubscribe(Filters),
    Publish(Publications),
    Ping(EntryCount),
}

#[derive(Arbitrary, Debug)]
pub struct Filters {
    pattern: FilterPattern,
    padding: Padding,
    count: EntryCount,
    is_repeated: bool,
    has_packet_each: bool,
}

#[derive(Arbitrary, Debug)]
pub struct Publications {
    pattern: TopicPattern,
    padding: Padding,
    count: Count,
    qos: Level,
    retain: bool,
    property_count: Count,
    /// All but the first name their topic by an alias.
    is_aliased: bool,
}

fn expand(pattern: &str, number: usize, Padding((piece, count)): Padding) -> String {
    pattern.replace('N', &number.to_string()).replace('P', &piece.repeat(count))
}

impl Bulk {
    pub fn encode(&self, version: Version) -> Vec<Vec<u8>> {
        let (id, properties) = (PacketId::FIRST, Default::default());
        match self {
            Self::Subscribe(filters, qos) => filters.encode(|texts| {
                let options = SubscriptionOptions { qos: qos.0, ..Default::default() };
                let filters = texts.iter().map(|text| (&**text, options)).collect();
                Packet::Subscribe(Subscribe { id, properties, filters }).to_vec(version)
            }),
            Self::Unsubscribe(filters) => filters.encode(|texts| {
                let filters = texts.iter().map(|text| &**text).collect();
                Packet::Unsubscribe(Unsubscribe { id, properties, filters }).to_vec(version)
            }),
            Self::Publish(publications) => publications.encode(version),
            Self::Ping(count) => vec![Packet::PingReq.to_vec(version); count.0],
        }
    }

    /// The bytes of topics that its aliases stand for.
    pub fn aliased_bytes(&self) -> usize {
        match self {
            Self::Publish(it) if it.is_aliased => it.count.0 * it.topic(0).len(),
            _ => 0,
        }
    }
}

impl Filters {
    fn encode(&self, encode: impl Fn(&[String]) -> Vec<u8>) -> Vec<Vec<u8>> {
        let text = |number| expand(self.pattern.0, number, self.padding);
        let count_max = match self.pattern.0 {
            GROUPS_ON_TOPIC => GROUPS_ON_TOPIC_MAX,
            _ => STEP_BYTES_MAX / text(0).len(),
        };
        let numbers = 0..self.count.0.min(count_max);
        let texts = Vec::from_iter(numbers.map(|it| text(if self.is_repeated { 1 } else { it })));
        texts.chunks(if self.has_packet_each { 1 } else { texts.len() }).map(encode).collect()
    }
}

impl Publications {
    fn topic(&self, number: usize) -> String {
        expand(self.pattern.0, number, self.padding)
    }

    fn encode(&self, version: Version) -> Vec<Vec<u8>> {
        let mut list = PropertyList::default();
        (0..self.property_count.0).for_each(|it| _ = list.user_property("k", &it.to_string()));
        let is_aliased = self.is_aliased && version.is_v5();
        if is_aliased {
            list.integer(PropertyId::TopicAlias, 1);
        }
        let encode = |number| {
            let topic = if is_aliased && number > 0 { String::new() } else { self.topic(number) };
            let publish = Publish {
                dup: false,
                qos: self.qos.0,
                retain: self.retain,
                topic: topic.as_bytes(),
                id: PacketId::new(number as u16 + 1).filter(|_| self.qos.0.is_acknowledged()),
                properties: list.as_properties(),
                payload: b"x",
            };
            Packet::Publish(publish).to_vec(version)
        };
        (0..self.count.0.min(STEP_BYTES_MAX / encode(0).len())).map(encode).collect()
    }
}
