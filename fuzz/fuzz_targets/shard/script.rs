//! The input: a configuration and a list of steps, over a vocabulary small enough to collide.

use std::num::{NonZeroU16, NonZeroU32};
use std::time::Duration;

use arbitrary::{Arbitrary, Result, Unstructured};
use ringmq_broker::Tuning;
use ringmq_codec::{
    AckKind, Connect, Packet, PacketId, PropertyId, PropertyList, Publish, QoS, ReasonCode,
    RetainHandling, Subscribe, SubscriptionOptions, Unsubscribe, Version, Will,
};
use ringmq_fuzz::{QOS_LEVELS, VERSIONS, one_of};
use ringmq_model::{
    ByteSize, Message, MessageRef, Mqtt3Responder, MqttSettings, Period, SharedStrategy, Switch,
    SyncRequest,
};

use crate::bulk::Bulk;

pub const SOCKET_COUNT: usize = 4;

one_of!(Socket: usize = &[0, 1, 2, 3]);
one_of!(Few: usize = &[0, 1, 2]);
one_of!(Dialect: Version = VERSIONS);
one_of!(Level: QoS = QOS_LEVELS);
one_of!(Seconds: u32 = &[0, 1, 5, 100, u32::MAX]);
one_of!(Milliseconds: u64 = &[1, 600, 1600, 6000, 200_000]);
one_of!(ClockStep: i64 = &[-3_600_000, -2000, 2000, 3_600_000]);
one_of!(Size: usize = &[1, 0, 40, 300, 1500]);
one_of!(ClientId: &'static str = &["a", "b", "c", "d", "e", ""]);
one_of!(Topic: &'static str = &["t", "t/1", "t/2", "r", "$SYS/t", "$t", "", "t/\u{1}"]);
one_of!(Filter: &'static str = &[
    "t", "#", "t/+", "t/#", "t/1", "r", "$SYS/#", "$share/g/t", "$share/g/#", "$share/h/t/+",
    "$queue/t", "t?k=1", "#?k>0&k<2", "$share/g/t?k=1", "t?", "t/#/t",
]);
one_of!(Word: &'static str = &["1", "2"]);
one_of!(Kind: AckKind = &[AckKind::PubAck, AckKind::PubRec, AckKind::PubRel, AckKind::PubComp]);

impl Few {
    pub fn id(self) -> PacketId {
        PacketId::new(self.0 as u16 + 1).unwrap()
    }
}

#[derive(Debug)]
pub struct Script<'a> {
    pub other_shards: Few,
    pub limits: Limits,
    pub steps: Vec<(Step<'a>, Then)>,
}

/// A derived list would end at the first even byte, so scripts would stay short.
impl<'a> Arbitrary<'a> for Script<'a> {
    fn arbitrary(input: &mut Unstructured<'a>) -> Result<Self> {
        let (other_shards, limits) = input.arbitrary()?;
        let steps = std::iter::from_fn(|| (!input.is_empty()).then(|| input.arbitrary()));
        Ok(Self { other_shards, limits, steps: steps.collect::<Result<_>>()? })
    }
}

/// Each that is set makes a limit small enough to reach.
#[derive(Arbitrary, Clone, Copy, Debug)]
pub struct Limits {
    batches: bool,
    windows: bool,
    client_queue: bool,
    total_queue: bool,
    queue_len: bool,
    rate: bool,
    subscriptions: bool,
    subscription_cost: bool,
    hashes_client_ids: bool,
    is_lenient: bool,
}

/// How far the broker gets before the next step.
#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Then {
    /// Until nothing is left to do, but for the sockets that are stalled.
    Settle,
    /// One turn of each shard.
    Turn,
    /// The next step joins the same turn.
    Continue,
}

#[derive(Arbitrary, Debug)]
pub enum Step<'a> {
    Connect(Socket, Login),
    Subscribe(Socket, Subscription),
    Unsubscribe(Socket, Filter),
    /// A burst of the same message.
    Publish(Socket, Publication, Few),
    /// Sends one of the acknowledgements that the client owes, or refuses a message.
    Acknowledge {
        socket: Socket,
        which: Few,
        refuses: bool,
    },
    AcknowledgeAll(Socket),
    StrayAck(Socket, Kind, Few),
    Ping(Socket),
    Disconnect {
        socket: Socket,
        keeps_will: bool,
        expiry: Option<Seconds>,
    },
    Garbage(Socket, Noise<'a>),
    Bulk(Socket, Bulk),
    HangUp(Socket),
    /// Stops or resumes taking what the broker sends.
    ToggleStall(Socket),
    Request(Few, Request),
    PublishByCall(Few, Content),
    AbandonCall(Few),
    Kick(ClientId),
    DeleteRetained(Topic),
    Wait(Milliseconds),
    /// Time passes while the process stands still.
    Pause(Milliseconds),
    SetWallClock(ClockStep),
    DeliverBatch {
        from: Few,
        to: Few,
    },
    SyncOneCommit,
    ToggleStoreFull,
    Restart {
        other_shards: Few,
        is_crash: bool,
    },
}

/// Short, so that it leaves input for later steps.
#[derive(Debug)]
pub struct Noise<'a>(pub &'a [u8]);

impl<'a> Arbitrary<'a> for Noise<'a> {
    fn arbitrary(input: &mut Unstructured<'a>) -> Result<Self> {
        let len = input.int_in_range(1..=32)?;
        input.bytes(input.len().min(len)).map(Self)
    }
}

#[derive(Arbitrary, Debug)]
pub struct Content {
    topic: Topic,
    qos: Level,
    retain: bool,
    size: Size,
    property: Option<Word>,
    correlation: Option<Word>,
}

#[derive(Arbitrary, Debug)]
pub struct Publication {
    content: Content,
    id: Few,
    dup: bool,
    expiry: Option<Seconds>,
    alias: Option<Few>,
}

#[derive(Arbitrary, Debug)]
pub struct Login {
    version: Dialect,
    is_bridge: bool,
    client_id: ClientId,
    clean_start: bool,
    keep_alive: Seconds,
    expiry: Seconds,
    receive_maximum: Option<Few>,
    aliases: Few,
    takes_only_small_packets: bool,
    pub user: Option<Word>,
    will: Option<(Content, Seconds)>,
}

#[derive(Arbitrary, Debug)]
pub struct Subscription {
    filter: Filter,
    second_filter: Option<Filter>,
    qos: Level,
    no_local: bool,
    retain_as_published: bool,
    retain_handling: Few,
    identifier: Option<Few>,
}

#[derive(Arbitrary, Debug)]
pub struct Request {
    content: Content,
    response_topic: Topic,
    client_id: Option<ClientId>,
    waits: bool,
    timeout: Milliseconds,
    anyone_may_answer: bool,
}

impl Limits {
    pub fn settings(self) -> MqttSettings {
        let mut settings = MqttSettings {
            subscription_message_filter: Switch::Enable,
            strict_mode: !self.is_lenient,
            max_topic_alias: 2,
            max_mqueue_len: self.queue_len.then_some(2),
            max_publish_rate: NonZeroU32::new(2).filter(|_| self.rate),
            session_expiry_interval: self.queue_len.then_some(Period::seconds(5)),
            ..MqttSettings::default()
        };
        if self.windows {
            let window = NonZeroU16::new(2).unwrap();
            (settings.max_inflight, settings.receive_maximum) = (window, window);
        }
        if self.client_queue {
            settings.max_client_queue_size = ByteSize(2000);
        }
        if self.total_queue {
            settings.max_total_queue_size = ByteSize(4000);
        }
        if self.subscriptions {
            settings.max_subscriptions = 2;
        }
        if self.subscription_cost {
            (settings.max_subscription_memory, settings.max_wildcard_levels) = (ByteSize(1500), 3);
        }
        if self.hashes_client_ids {
            settings.shared_subscription_strategy = SharedStrategy::HashClientid;
        }
        settings
    }

    pub fn tuning(self) -> Tuning {
        let mut tuning = Tuning::default();
        if self.batches {
            tuning.link_credit_bytes = 100;
            tuning.unsynced_bytes_max = 100;
            tuning.write_window_bytes = 64;
            tuning.unread_bytes_max = 64;
            tuning.page_bytes = 100;
            tuning.shared_payload_bytes_min = 200;
            tuning.burst_subscribers_min = 1;
            tuning.work_per_read = 60;
            (tuning.broadcast_subscribers_min, tuning.broadcast_sockets_per_turn) = (5, 1);
            tuning.stored_deliveries_per_turn = 1;
            tuning.snapshot_changes_min = 0;
        }
        tuning
    }
}

impl Content {
    fn payload(&self) -> &'static [u8] {
        &[b'x'; 1500][..self.size.0]
    }

    fn properties(&self) -> PropertyList {
        let mut list = PropertyList::default();
        if let Some(Word(value)) = self.property {
            list.user_property("k", value);
        }
        if let Some(Word(data)) = self.correlation {
            list.bytes(PropertyId::CorrelationData, data);
        }
        list
    }

    /// `None` where the gateway would refuse it.
    pub fn message(&self) -> Option<Message> {
        self.message_with(&self.properties(), self.retain)
    }

    fn message_with(&self, properties: &PropertyList, retain: bool) -> Option<Message> {
        let message = MessageRef {
            topic: self.topic.0.as_bytes(),
            properties: properties.as_properties(),
            payload: self.payload(),
            qos: self.qos.0,
            retain,
            expires_at: None,
        };
        (!message.topic.is_empty()).then(|| message.to_message())
    }
}

impl Publication {
    pub fn encode(&self, version: Version, number: u16) -> Vec<u8> {
        let Self { content, .. } = self;
        let mut list = content.properties();
        if let Some(Seconds(seconds)) = self.expiry {
            list.integer(PropertyId::MessageExpiryInterval, seconds);
        }
        if let Some(alias) = self.alias {
            list.integer(PropertyId::TopicAlias, alias.id().get().into());
        }
        let is_acknowledged = content.qos.0.is_acknowledged();
        let publish = Publish {
            dup: self.dup && is_acknowledged,
            qos: content.qos.0,
            retain: content.retain,
            topic: content.topic.0.as_bytes(),
            id: PacketId::new(self.id.id().get() + number).filter(|_| is_acknowledged),
            properties: list.as_properties(),
            payload: content.payload(),
        };
        Packet::Publish(publish).to_vec(version)
    }
}

impl Login {
    fn packet_size_max(&self) -> Option<u32> {
        (self.takes_only_small_packets && self.version.0.is_v5()).then_some(128)
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut own = PropertyList::default();
        own.integer(PropertyId::SessionExpiryInterval, self.expiry.0);
        own.integer(PropertyId::TopicAliasMaximum, self.aliases.0 as u32);
        if let Some(window) = self.receive_maximum {
            own.integer(PropertyId::ReceiveMaximum, window.id().get().into());
        }
        if let Some(size) = self.packet_size_max() {
            own.integer(PropertyId::MaximumPacketSize, size);
        }
        let will = self.will.as_ref().map(|(content, delay)| {
            let mut list = content.properties();
            list.integer(PropertyId::WillDelayInterval, delay.0);
            (content, list)
        });
        let connect = Connect {
            is_bridge: self.is_bridge && !self.version.0.is_v5(),
            clean_start: self.clean_start,
            keep_alive_seconds: self.keep_alive.0 as u16,
            properties: own.as_properties(),
            will: will.as_ref().map(|(content, list)| Will {
                qos: content.qos.0,
                retain: content.retain,
                properties: list.as_properties(),
                topic: content.topic.0.as_bytes(),
                payload: content.payload(),
            }),
            ..Connect::new(self.version.0, self.client_id.0)
        };
        Packet::Connect(connect).to_vec(self.version.0)
    }
}

impl Subscription {
    pub fn encode(&self, version: Version) -> Vec<u8> {
        use RetainHandling::{Always, IfNew, Never};
        let mut list = PropertyList::default();
        if let Some(identifier) = self.identifier {
            list.integer(PropertyId::SubscriptionIdentifier, identifier.id().get().into());
        }
        let options = SubscriptionOptions {
            qos: self.qos.0,
            no_local: self.no_local,
            retain_as_published: self.retain_as_published,
            retain_handling: [Always, IfNew, Never][self.retain_handling.0],
        };
        let filters = [self.filter].into_iter().chain(self.second_filter);
        let filters = filters.map(|filter| (filter.0, options)).collect();
        let (id, properties) = (PacketId::FIRST, list.as_properties());
        Packet::Subscribe(Subscribe { id, properties, filters }).to_vec(version)
    }
}

impl Filter {
    pub fn unsubscribe(self) -> Packet<'static> {
        let (id, properties) = (PacketId::FIRST, Default::default());
        Packet::Unsubscribe(Unsubscribe { id, properties, filters: vec![self.0] })
    }
}

pub fn disconnect(version: Version, keeps_will: bool, expiry: Option<Seconds>) -> Vec<u8> {
    let mut list = PropertyList::default();
    if let Some(Seconds(seconds)) = expiry {
        list.integer(PropertyId::SessionExpiryInterval, seconds);
    }
    let code = if keeps_will { ReasonCode::DISCONNECT_WITH_WILL } else { ReasonCode::SUCCESS };
    Packet::Disconnect(ringmq_codec::Notice { code, properties: list.as_properties() })
        .to_vec(version)
}

impl Request {
    /// `None` where the gateway would refuse it.
    pub fn build(&self) -> Option<SyncRequest> {
        let response_topic = Some(self.response_topic.0).filter(|topic| !topic.is_empty())?;
        let mut list = self.content.properties();
        list.bytes(PropertyId::ResponseTopic, response_topic);
        if self.content.correlation.is_none() {
            list.bytes(PropertyId::CorrelationData, "1");
        }
        let responders = [Mqtt3Responder::Receiver, Mqtt3Responder::Any];
        Some(SyncRequest {
            message: self.content.message_with(&list, false)?,
            client_id: self.client_id.map(|id| id.0.into()).filter(|id: &Box<str>| !id.is_empty()),
            wait_for_subscriber: self.waits,
            timeout: Duration::from_millis(self.timeout.0),
            reply_size_max: 1000,
            late_reply_grace: Duration::from_secs(1),
            mqtt3_responder: responders[usize::from(self.anyone_may_answer)],
        })
    }
}
