//! A blocking MQTT client. It decodes strictly, so every test also checks what the broker encodes.

use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::io::ErrorKind;

use ringmq_codec::{
    Ack, AckKind, Frame, Notice, PACKET_SIZE_MAX, Packet, PacketId, Properties, PropertyId,
    PropertyList, QoS, ReasonCode, Subscribe, SubscriptionOptions, Unsubscribe, Version,
};

use super::{Message, Transport};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Incoming {
    ConnAck(ReasonCode),
    Message(Message),
    Ack(AckKind, PacketId, ReasonCode),
    SubAck(Vec<ReasonCode>),
    UnsubAck(Vec<ReasonCode>),
    PingResp,
    Disconnect(ReasonCode),
    Closed,
}

pub struct Client {
    pub session_present: bool,
    /// The properties of CONNACK.
    pub granted: PropertyList,
    /// The Reason String of the latest packet that had one.
    pub reason: String,
    transport: Box<dyn Transport>,
    version: Version,
    received: Vec<u8>,
    consumed: usize,
    /// Messages that came while an answer was awaited.
    set_aside: VecDeque<Message>,
    aliases: HashMap<u32, String>,
    next_id: PacketId,
}

impl Client {
    pub fn new(transport: impl Transport + 'static, version: Version) -> Self {
        Self {
            session_present: false,
            granted: PropertyList::default(),
            reason: String::new(),
            transport: Box::new(transport),
            version,
            received: Vec::new(),
            consumed: 0,
            set_aside: VecDeque::new(),
            aliases: HashMap::new(),
            next_id: PacketId::FIRST,
        }
    }

    /// A connection that the broker has closed shows at the next read, after what it still sent.
    #[track_caller]
    pub fn send_bytes(&mut self, bytes: &[u8]) {
        if let Err(error) = self.transport.write_all(bytes).and_then(|()| self.transport.flush()) {
            assert_ne!(error.kind(), ErrorKind::WouldBlock, "the broker stopped reading");
        }
    }

    #[track_caller]
    pub fn send(&mut self, packet: Packet) {
        self.send_bytes(&packet.to_vec(self.version));
    }

    pub fn send_ack(&mut self, kind: AckKind, id: PacketId) {
        self.send(Packet::Ack(Ack::new(kind, id, ReasonCode::SUCCESS)));
    }

    /// Sends a PUBLISH, under a fresh id if it needs one and has none, and waits for nothing.
    #[track_caller]
    pub fn send_message(&mut self, message: &Message) -> Option<PacketId> {
        let mut publish = message.as_publish();
        publish.id = message.qos.is_acknowledged().then(|| message.id.unwrap_or(self.fresh_id()));
        self.send(Packet::Publish(publish));
        publish.id
    }

    /// Publishes, completes the exchange, and gives the code of PUBACK or PUBREC.
    #[track_caller]
    pub fn try_publish(&mut self, message: Message) -> ReasonCode {
        let Some(id) = self.send_message(&message) else { return ReasonCode::SUCCESS };
        if message.qos == QoS::AtLeastOnce {
            return self.expect_ack(AckKind::PubAck, id);
        }
        let code = self.expect_ack(AckKind::PubRec, id);
        if !code.is_error() {
            self.send_ack(AckKind::PubRel, id);
            assert_eq!(self.expect_ack(AckKind::PubComp, id), ReasonCode::SUCCESS);
        }
        code
    }

    #[track_caller]
    pub fn publish(&mut self, message: Message) {
        let code = self.try_publish(message);
        assert!(!code.is_error(), "the publish was refused with {code:?}: {}", self.reason);
    }

    /// Subscribes at QoS 1.
    #[track_caller]
    pub fn subscribe(&mut self, filter: &str) {
        self.subscribe_with(filter, QoS::AtLeastOnce.into());
    }

    #[track_caller]
    pub fn subscribe_with(&mut self, filter: &str, options: SubscriptionOptions) {
        let codes = self.try_subscribe(&[(filter, options)], None);
        assert_eq!(codes, [ReasonCode(options.qos as u8)], "{filter}: {}", self.reason);
    }

    /// The code that a subscription at QoS 1 gets.
    #[track_caller]
    pub fn subscription_code(&mut self, filter: &str) -> ReasonCode {
        self.try_subscribe(&[(filter, QoS::AtLeastOnce.into())], None)[0]
    }

    #[track_caller]
    pub fn try_subscribe(
        &mut self,
        filters: &[(&str, SubscriptionOptions)],
        identifier: Option<u32>,
    ) -> Vec<ReasonCode> {
        let mut list = PropertyList::default();
        if let Some(identifier) = identifier {
            list.integer(PropertyId::SubscriptionIdentifier, identifier);
        }
        let (id, properties) = (self.fresh_id(), list.as_properties());
        self.send(Packet::Subscribe(Subscribe { id, properties, filters: filters.into() }));
        match self.answer() {
            Incoming::SubAck(codes) => codes,
            other => panic!("expected SUBACK, got {other:?}: {}", self.reason),
        }
    }

    /// The code of UNSUBACK, which in MQTT 3 is always success.
    #[track_caller]
    pub fn unsubscribe(&mut self, filter: &str) -> ReasonCode {
        let (id, properties) = (self.fresh_id(), Properties::default());
        self.send(Packet::Unsubscribe(Unsubscribe { id, properties, filters: vec![filter] }));
        match self.answer() {
            Incoming::UnsubAck(codes) => codes.first().copied().unwrap_or_default(),
            other => panic!("expected UNSUBACK, got {other:?}"),
        }
    }

    /// Shows that the connection lives and that the broker has read all that was sent.
    #[track_caller]
    pub fn ping(&mut self) {
        self.send(Packet::PingReq);
        assert_eq!(self.answer(), Incoming::PingResp, "{}", self.reason);
    }

    /// Leaves in order, and waits until the broker has noticed.
    #[track_caller]
    pub fn disconnect(self) {
        self.disconnect_with(Notice::default());
    }

    #[track_caller]
    pub fn disconnect_with(mut self, notice: Notice) {
        self.send(Packet::Disconnect(notice));
        assert_eq!(self.answer(), Incoming::Closed);
    }

    /// The next message, acknowledged.
    #[track_caller]
    pub fn receive(&mut self) -> Message {
        let message = self.receive_unacknowledged();
        self.acknowledge(&message);
        message
    }

    #[track_caller]
    pub fn receive_unacknowledged(&mut self) -> Message {
        match self.next() {
            Incoming::Message(message) => message,
            other => panic!("expected a message, got {other:?}: {}", self.reason),
        }
    }

    #[track_caller]
    pub fn acknowledge(&mut self, message: &Message) {
        let Some(id) = message.id else { return };
        if message.qos == QoS::AtLeastOnce {
            return self.send_ack(AckKind::PubAck, id);
        }
        self.send_ack(AckKind::PubRec, id);
        self.expect_ack(AckKind::PubRel, id);
        self.send_ack(AckKind::PubComp, id);
    }

    /// The payloads of the messages before the one that says `end`. As a publisher's messages
    /// keep their order, this also shows what was not delivered.
    #[track_caller]
    pub fn receive_until_end(&mut self) -> Vec<String> {
        let mut payloads = Vec::new();
        loop {
            match self.receive().text() {
                "end" => return payloads,
                payload => payloads.push(payload.to_owned()),
            }
        }
    }

    /// The messages that the broker sends before it answers a ping, not acknowledged.
    #[track_caller]
    pub fn take_arrived(&mut self) -> Vec<Message> {
        self.ping();
        self.set_aside.drain(..).collect()
    }

    #[track_caller]
    pub fn expect_ack(&mut self, kind: AckKind, id: PacketId) -> ReasonCode {
        match self.answer() {
            Incoming::Ack(got, got_id, code) if (got, got_id) == (kind, id) => code,
            other => panic!("expected {kind:?} for {id:?}, got {other:?}: {}", self.reason),
        }
    }

    /// Expects the broker to end the connection, and to tell an MQTT 5 client this code first.
    #[track_caller]
    pub fn expect_disconnect(&mut self, code: ReasonCode) {
        if self.version.is_v5() {
            assert_eq!(self.answer(), Incoming::Disconnect(code), "{}", self.reason);
        }
        assert_eq!(self.answer(), Incoming::Closed);
    }

    #[track_caller]
    pub fn next(&mut self) -> Incoming {
        match self.set_aside.pop_front() {
            Some(message) => Incoming::Message(message),
            None => self.read(),
        }
    }

    /// The next packet that is not a message.
    #[track_caller]
    pub fn answer(&mut self) -> Incoming {
        loop {
            match self.read() {
                Incoming::Message(message) => self.set_aside.push_back(message),
                other => return other,
            }
        }
    }

    fn fresh_id(&mut self) -> PacketId {
        let id = self.next_id;
        self.next_id = id.next();
        id
    }

    #[track_caller]
    fn read(&mut self) -> Incoming {
        loop {
            if let Some(incoming) = self.decode() {
                return incoming;
            }
            self.received.drain(..std::mem::take(&mut self.consumed));
            let mut chunk = [0; 16 << 10];
            match self.transport.read(&mut chunk) {
                Ok(len @ 1..) => self.received.extend_from_slice(&chunk[..len]),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    panic!("the broker is silent")
                }
                Ok(0) | Err(_) => return Incoming::Closed,
            }
        }
    }

    fn decode(&mut self) -> Option<Incoming> {
        let frame = Frame::first(&self.received[self.consumed..], PACKET_SIZE_MAX).unwrap()?;
        self.consumed += frame.bytes.len();
        let (incoming, properties) = match Packet::decode(frame, self.version).unwrap() {
            Packet::ConnAck(ack) => {
                self.session_present = ack.session_present;
                self.granted.append(ack.properties);
                (Incoming::ConnAck(ack.code), ack.properties)
            }
            Packet::Publish(publish) => {
                let mut message = Message::from(publish);
                match message.integer(PropertyId::TopicAlias) {
                    Some(alias) if message.topic.is_empty() => {
                        message.topic.clone_from(&self.aliases[&alias]);
                    }
                    Some(alias) => drop(self.aliases.insert(alias, message.topic.clone())),
                    None => {}
                }
                return Some(Incoming::Message(message));
            }
            Packet::Ack(Ack { kind, id, notice }) => {
                (Incoming::Ack(kind, id, notice.code), notice.properties)
            }
            Packet::SubAck(ack) => (Incoming::SubAck(ack.codes), ack.properties),
            Packet::UnsubAck(ack) => (Incoming::UnsubAck(ack.codes), ack.properties),
            Packet::Disconnect(notice) => (Incoming::Disconnect(notice.code), notice.properties),
            Packet::PingResp => return Some(Incoming::PingResp),
            other => panic!("a broker does not send {other:?}"),
        };
        if let Some(reason) = properties.text(PropertyId::ReasonString) {
            self.reason = reason.into();
        }
        Some(incoming)
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("version", &self.version).finish_non_exhaustive()
    }
}
