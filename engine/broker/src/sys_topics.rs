//! The topics under `$SYS`, which are the broker's own.

use ringmq_matching::filter_matches;
use ringmq_model::{Message, MessageRef};

use crate::context::ShardContext;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Whether a topic or a topic filter is `$SYS` or lies under it.
#[inline]
pub fn is_sys_topic(name: &[u8]) -> bool {
    name.starts_with(b"$SYS") && matches!(name.get(4), None | Some(b'/'))
}

/// Where a Mosquitto bridge says whether it is connected: the one place that clients may write.
pub fn is_bridge_state(topic: &[u8]) -> bool {
    filter_matches(b"$SYS/broker/connection/+/state", topic)
}

/// The broker's name, version and uptime, on EMQX's topics and on Mosquitto's.
pub fn description(context: &ShardContext) -> impl Iterator<Item = Message> + use<> {
    let (node, uptime) = (&context.setup.node_name, context.now().since(context.started_at));
    let topics = [
        ("$SYS/brokers".into(), node.to_string()),
        (format!("$SYS/brokers/{node}/version"), VERSION.into()),
        (format!("$SYS/brokers/{node}/sysdescr"), "RingMQ".into()),
        (format!("$SYS/brokers/{node}/uptime"), uptime.as_millis().to_string()),
        ("$SYS/broker/version".into(), format!("RingMQ version {VERSION}")),
        ("$SYS/broker/uptime".into(), format!("{} seconds", uptime.as_secs())),
    ];
    topics.into_iter().map(|(topic, payload): (String, String)| {
        let (topic, payload) = (topic.as_bytes(), payload.as_bytes());
        MessageRef { topic, payload, ..MessageRef::default() }.to_message()
    })
}

/// What a new subscription gets at once, as if it were retained. Health checks wait for it.
pub fn description_for(filter: &[u8], context: &ShardContext) -> impl Iterator<Item = Message> {
    let description = is_sys_topic(filter).then(|| description(context)).into_iter().flatten();
    description.filter(move |message| filter_matches(filter, message.view().topic))
}
