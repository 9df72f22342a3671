//! One shard whose sockets take everything at once.

use std::sync::Arc;

use ringmq_access::Identity;
use ringmq_broker::{ConnectRequest, Effect, Setup, Shard, Topology, Tuning};
use ringmq_codec::{Connect, Packet, PacketId, PropertyList, Publish, QoS, Subscribe, Version};
use ringmq_model::storage::Recovered;
use ringmq_model::{
    Clocks, ConnectionId, Endpoint, MqttSettings, Outcome, ShardId, Switch, Timestamp,
};

pub const PAYLOAD: &[u8] = &[b'x'; 64];
const NOW: Timestamp = Timestamp(0);

pub struct Rig {
    pub shard: Shard,
    settings: MqttSettings,
    connection_count: u32,
}

/// What came out of a shard.
#[derive(Debug, Default)]
pub struct Output {
    pub bytes: usize,
    pub replies: usize,
}

impl Rig {
    pub fn new() -> Self {
        let settings =
            MqttSettings { subscription_message_filter: Switch::Enable, ..MqttSettings::default() };
        let setup = Setup {
            topology: Topology::new(1, 1),
            settings: settings.clone(),
            policy: Arc::default(),
            has_certificate_users: false,
            node_name: "node".into(),
            tuning: Tuning::default(),
        };
        let shard = Shard::new(ShardId(0), setup, &Recovered::default(), Clocks::default());
        Self { shard, settings, connection_count: 0 }
    }

    /// Adds a client with these subscriptions.
    pub fn connect(&mut self, filters: impl IntoIterator<Item = String>) -> ConnectionId {
        let connection = ConnectionId(self.connection_count);
        self.connection_count += 1;
        let client_id = format!("client{}", connection.0);
        let connect = Packet::Connect(Connect::new(Version::V5, &client_id)).to_vec(Version::V5);
        let Ok(Some((hello, _))) = ConnectRequest::read(&connect, &self.settings, String::new)
        else {
            panic!("the CONNECT is refused");
        };
        let endpoint = Endpoint { address: ([127, 0, 0, 1], 1).into(), listener_port: 1883 };
        self.shard.handle_connect(connection, hello, Identity::anonymous(), endpoint);
        for filter in filters {
            let (id, filters) = (PacketId::FIRST, vec![(&*filter, QoS::AtMostOnce.into())]);
            let subscribe = Subscribe { id, properties: Default::default(), filters };
            self.shard.handle_bytes(connection, &Packet::Subscribe(subscribe).to_vec(Version::V5));
        }
        self.settle();
        connection
    }

    /// Turns until the shard has nothing left to do.
    pub fn settle(&mut self) -> Output {
        let mut output = Output::default();
        loop {
            self.shard.finish_turn();
            let mut has_sent = false;
            while let Some(effect) = self.shard.poll_effect() {
                match effect {
                    Effect::Send(connection, buffer) => {
                        output.bytes += buffer.len();
                        self.shard.handle_sent(connection, buffer);
                        has_sent = true;
                    }
                    Effect::Answer(_, Outcome::Reply(_)) => output.replies += 1,
                    Effect::PauseReading(_) | Effect::ResumeReading(_) => {}
                    other => panic!("unexpected {other:?}"),
                }
            }
            if !has_sent && self.shard.deadline().is_none_or(|deadline| deadline > NOW) {
                return output;
            }
        }
    }
}

/// At QoS 0, so that a subscriber gets the same bytes.
pub fn encode_publish(topic: &str, properties: &PropertyList) -> Vec<u8> {
    let (topic, properties) = (topic.as_bytes(), properties.as_properties());
    Packet::Publish(Publish { topic, properties, payload: PAYLOAD, ..Publish::default() })
        .to_vec(Version::V5)
}
