//! Valid packets of every type decode from their own encoding.

#![no_main]

use arbitrary::{Result, Unstructured};
use libfuzzer_sys::fuzz_target;
use ringmq_codec::PropertyId::{self, *};
use ringmq_codec::{
    Ack, AckKind, ConnAck, Connect, Notice, Packet, PacketId, PropertyList, Publish, QoS,
    ReasonCode, RetainHandling, SubAck, Subscribe, SubscriptionOptions, Unsubscribe, Version, Will,
};
use ringmq_fuzz::{QOS_LEVELS, VERSIONS, assert_round_trip};

const OF_A_MESSAGE: &[PropertyId] =
    &[MessageExpiryInterval, ContentType, ResponseTopic, CorrelationData];

struct Source<'a> {
    input: Unstructured<'a>,
    version: Version,
}

impl<'a> Source<'a> {
    /// Not empty, and valid as a topic name too.
    fn text(&mut self) -> Result<&'a str> {
        let text: &str = self.input.arbitrary()?;
        Ok(text.split(['\0', '+', '#']).find(|part| !part.is_empty()).unwrap_or("a"))
    }

    fn id(&mut self) -> Result<PacketId> {
        Ok(PacketId::new(self.input.arbitrary()?).unwrap_or(PacketId::FIRST))
    }

    fn qos(&mut self) -> Result<QoS> {
        self.input.choose(QOS_LEVELS).copied()
    }

    /// Something that MQTT 3 has no room for.
    fn in_v5<T: Copy + Default>(&mut self, values: &[T]) -> Result<T> {
        Ok(if self.version.is_v5() { *self.input.choose(values)? } else { T::default() })
    }

    fn properties(&mut self, allowed: &[PropertyId]) -> Result<PropertyList> {
        let mut list = PropertyList::default();
        for &id in allowed.iter().chain(&[UserProperty; 3]) {
            if !self.in_v5(&[false, true])? {
                continue;
            }
            match id {
                UserProperty => list.user_property(self.text()?, self.text()?),
                ContentType | ResponseTopic | ReasonString => list.bytes(id, self.text()?),
                CorrelationData => list.bytes(id, self.input.arbitrary::<&[u8]>()?),
                ReceiveMaximum | TopicAlias => list.integer(id, self.id()?.get().into()),
                SubscriptionIdentifier => {
                    list.integer(id, self.input.int_in_range(1..=0xFFF_FFFF)?)
                }
                _ => list.integer(id, self.input.arbitrary()?),
            };
        }
        Ok(list)
    }

    fn some<T>(&mut self, make: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        (0..self.input.int_in_range(1..=4)?).map(|_| make(self)).collect()
    }

    fn check(&self, packet: Packet<'_>) {
        assert_round_trip(&packet, self.version);
    }

    fn connect(&mut self) -> Result<()> {
        let own = self.properties(&[SessionExpiryInterval, ReceiveMaximum])?;
        let of_will = self.properties(&[OF_A_MESSAGE, &[WillDelayInterval]].concat())?;
        let will = Will {
            qos: self.qos()?,
            retain: self.input.arbitrary()?,
            properties: of_will.as_properties(),
            topic: self.text()?.as_bytes(),
            payload: self.input.arbitrary()?,
        };
        let username = self.input.arbitrary::<bool>()?.then_some(self.text()?);
        let may_have_password = username.is_some() || self.version.is_v5();
        let connect = Connect {
            is_bridge: !self.version.is_v5() && self.input.arbitrary()?,
            version: self.version,
            clean_start: self.input.arbitrary()?,
            keep_alive_seconds: self.input.arbitrary()?,
            properties: own.as_properties(),
            client_id: self.text()?,
            will: self.input.arbitrary::<bool>()?.then_some(will),
            username,
            password: self.input.arbitrary::<Option<_>>()?.filter(|_| may_have_password),
        };
        self.check(Packet::Connect(connect));
        let session_present = self.version != Version::V31 && self.input.arbitrary()?;
        let (code, properties) = (ReasonCode::SUCCESS, own.as_properties());
        self.check(Packet::ConnAck(ConnAck { session_present, code, properties }));
        Ok(())
    }

    fn publish(&mut self) -> Result<()> {
        let list =
            self.properties(&[OF_A_MESSAGE, &[TopicAlias, SubscriptionIdentifier]].concat())?;
        let qos = self.qos()?;
        // Up to three bytes of Remaining Length.
        let payload = self.input.arbitrary::<&[u8]>()?.repeat(*self.input.choose(&[1, 200])?);
        let publish = Publish {
            dup: qos.is_acknowledged() && self.input.arbitrary()?,
            qos,
            retain: self.input.arbitrary()?,
            topic: self.text()?.as_bytes(),
            id: qos.is_acknowledged().then_some(self.id()?),
            properties: list.as_properties(),
            payload: &payload,
        };
        self.check(Packet::Publish(publish));
        Ok(())
    }

    fn subscribe(&mut self) -> Result<()> {
        let (id, list) = (self.id()?, self.properties(&[SubscriptionIdentifier])?);
        let filters = self.some(|source| {
            use RetainHandling::{Always, IfNew, Never};
            let options = SubscriptionOptions {
                qos: source.qos()?,
                no_local: source.in_v5(&[false, true])?,
                retain_as_published: source.in_v5(&[false, true])?,
                retain_handling: source.in_v5(&[Always, IfNew, Never])?,
            };
            Ok((source.text()?, options))
        })?;
        self.check(Packet::Subscribe(Subscribe { id, properties: list.as_properties(), filters }));
        let (list, filters) = (self.properties(&[])?, self.some(Self::text)?);
        let properties = list.as_properties();
        self.check(Packet::Unsubscribe(Unsubscribe { id, properties, filters }));
        Ok(())
    }

    fn answer(&mut self) -> Result<()> {
        let (id, list) = (self.id()?, self.properties(&[ReasonString])?);
        let properties = list.as_properties();
        for (kind, code) in [
            (AckKind::PubAck, ReasonCode::NO_MATCHING_SUBSCRIBERS),
            (AckKind::PubRec, ReasonCode::QUOTA_EXCEEDED),
            (AckKind::PubRel, ReasonCode::PACKET_ID_NOT_FOUND),
            (AckKind::PubComp, ReasonCode::PACKET_ID_NOT_FOUND),
        ] {
            let code = self.in_v5(&[ReasonCode::SUCCESS, code])?;
            self.check(Packet::Ack(Ack { kind, id, notice: Notice { code, properties } }));
        }
        let codes = self.some(|source| Ok(ReasonCode(*source.input.choose(&[0, 1, 2, 0x80])?)))?;
        self.check(Packet::SubAck(SubAck { id, properties, codes }));
        let codes = if self.version.is_v5() { vec![ReasonCode::SUCCESS] } else { Vec::new() };
        self.check(Packet::UnsubAck(SubAck { id, properties, codes }));
        let code = self.in_v5(&[ReasonCode::SUCCESS, ReasonCode::DISCONNECT_WITH_WILL])?;
        self.check(Packet::Disconnect(Notice { code, properties }));
        self.check(Packet::PingReq);
        self.check(Packet::PingResp);
        Ok(())
    }
}

fn check(mut input: Unstructured<'_>) -> Result<()> {
    let version = *input.choose(VERSIONS)?;
    let kinds = [Source::connect, Source::publish, Source::subscribe, Source::answer];
    let kind = *input.choose(&kinds)?;
    kind(&mut Source { input, version })
}

fuzz_target!(|bytes: &[u8]| check(Unstructured::new(bytes)).expect("short input reads as zeros"));
