//! The client's side of MQTT: the handshake, subscriptions and acknowledgements.

use anyhow::{Result, bail, ensure};
use ringmq_codec::{
    Ack, AckKind, ConnAck, Connect, Packet, PacketId, Properties, PropertyId, PropertyList,
    Publish, QoS, ReasonCode, SubAck, Subscribe, Version,
};

use super::Role;
use crate::options::Target;

const FILTERS_PER_SUBSCRIBE: usize = 100;
const SESSION_EXPIRY_SECONDS: u32 = 300;
pub const KEEP_ALIVE_SECONDS: u16 = 300;

/// How a client connects, and what it subscribes to.
#[derive(Clone, Debug)]
pub struct Profile {
    pub role: Role,
    pub version: Version,
    /// One is made up if there is none.
    pub client_id: Option<String>,
    pub persistent: bool,
    pub filters: Vec<String>,
    pub qos: QoS,
}

impl Profile {
    pub fn new(role: Role, version: Version) -> Self {
        let qos = QoS::AtMostOnce;
        Self { role, version, client_id: None, persistent: false, filters: Vec::new(), qos }
    }
}

/// What a load hears from one of its clients.
pub enum Signal<'a> {
    /// It is connected, and has the subscriptions of its profile.
    Ready,
    /// A message, which has been acknowledged as its QoS asks.
    Message(Publish<'a>),
    /// One of its QoS 1 or 2 messages is through.
    Acknowledged,
    /// The answers to a SUBSCRIBE and an UNSUBSCRIBE that the load wrote itself.
    Subscribed,
    Unsubscribed,
    /// Input on a connection that does not speak MQTT.
    Bytes(&'a [u8]),
}

#[derive(Debug, thiserror::Error)]
#[error("the broker refused the connection with reason code {code:?}{reason}")]
pub struct Refusal {
    pub code: ReasonCode,
    reason: String,
}

pub struct Session {
    pub profile: Profile,
    pub keep_alive_seconds: u16,
    /// The CONNACK and SUBACKs that must come before it is ready.
    awaited: usize,
    next_id: PacketId,
    unacknowledged: usize,
    receive_maximum: usize,
}

impl Session {
    pub fn start(profile: Profile, target: &Target, output: &mut Vec<u8>) -> Self {
        let mut properties = PropertyList::default();
        if profile.persistent {
            properties.integer(PropertyId::SessionExpiryInterval, SESSION_EXPIRY_SECONDS);
        }
        Connect {
            clean_start: !profile.persistent,
            keep_alive_seconds: KEEP_ALIVE_SECONDS,
            properties: properties.as_properties(),
            username: target.username.as_deref(),
            password: target.password.as_deref().map(str::as_bytes),
            ..Connect::new(profile.version, profile.client_id.as_deref().unwrap_or_default())
        }
        .encode(output);
        Self {
            awaited: 1 + profile.filters.len().div_ceil(FILTERS_PER_SUBSCRIBE),
            profile,
            keep_alive_seconds: KEEP_ALIVE_SECONDS,
            next_id: PacketId::FIRST,
            unacknowledged: 0,
            receive_maximum: u16::MAX.into(),
        }
    }

    pub fn is_ready(&self) -> bool {
        self.awaited == 0
    }

    /// The id for another QoS 1 or 2 message, if `window` and the broker allow one.
    #[inline]
    pub fn take_id(&mut self, window: usize) -> Option<PacketId> {
        (self.unacknowledged < window.min(self.receive_maximum)).then(|| {
            self.unacknowledged += 1;
            self.next_id = self.next_id.next();
            self.next_id
        })
    }

    #[inline(always)]
    pub fn receive<'a>(
        &mut self,
        packet: Packet<'a>,
        output: &mut Vec<u8>,
    ) -> Result<Option<Signal<'a>>> {
        let version = self.profile.version;
        let mut answer = |kind, id| Ack::new(kind, id, ReasonCode::SUCCESS).encode(version, output);
        match packet {
            Packet::Publish(publish) => {
                match (publish.qos, publish.id) {
                    (QoS::AtLeastOnce, Some(id)) => answer(AckKind::PubAck, id),
                    (QoS::ExactlyOnce, Some(id)) => answer(AckKind::PubRec, id),
                    _ => {}
                }
                return Ok(Some(Signal::Message(publish)));
            }
            Packet::Ack(Ack { notice, .. }) if notice.code.is_error() => {
                let (code, reason) = (notice.code, reason(notice.properties));
                bail!("the broker refused a message with reason code {code:?}{reason}")
            }
            Packet::Ack(Ack { kind: AckKind::PubRec, id, .. }) => answer(AckKind::PubRel, id),
            Packet::Ack(Ack { kind: AckKind::PubRel, id, .. }) => answer(AckKind::PubComp, id),
            Packet::Ack(_) => {
                ensure!(self.unacknowledged > 0, "the broker acknowledged more than was published");
                self.unacknowledged -= 1;
                return Ok(Some(Signal::Acknowledged));
            }
            packet => return self.receive_control(packet, output),
        }
        Ok(None)
    }

    #[cold]
    fn receive_control(
        &mut self,
        packet: Packet,
        output: &mut Vec<u8>,
    ) -> Result<Option<Signal<'static>>> {
        match packet {
            Packet::ConnAck(connack) if !self.is_ready() => self.accept(connack, output)?,
            Packet::SubAck(suback) => {
                self.check_granted(&suback)?;
                if self.is_ready() {
                    return Ok(Some(Signal::Subscribed));
                }
            }
            Packet::UnsubAck(unsuback) => {
                let code = unsuback.codes.first().copied().unwrap_or_default();
                ensure!(code == ReasonCode::SUCCESS, "UNSUBACK has reason code {code:?}");
                return Ok(Some(Signal::Unsubscribed));
            }
            Packet::PingResp => return Ok(None),
            Packet::Disconnect(notice) => {
                let (code, reason) = (notice.code, reason(notice.properties));
                bail!("the broker disconnected with reason code {code:?}{reason}")
            }
            packet => bail!("the broker sent an unexpected {packet:?}"),
        }
        self.awaited -= 1;
        Ok(self.is_ready().then_some(Signal::Ready))
    }

    fn accept(&mut self, connack: ConnAck, output: &mut Vec<u8>) -> Result<()> {
        let ConnAck { code, properties, .. } = connack;
        ensure!(!code.is_error(), Refusal { code, reason: reason(properties) });
        if let Some(maximum) = properties.integer(PropertyId::ReceiveMaximum) {
            self.receive_maximum = maximum as usize;
        }
        if let Some(seconds @ 1..) = properties.integer(PropertyId::ServerKeepAlive) {
            self.keep_alive_seconds = seconds as u16;
        }
        for filters in std::mem::take(&mut self.profile.filters).chunks(FILTERS_PER_SUBSCRIBE) {
            self.next_id = self.next_id.next();
            let options = self.profile.qos.into();
            let filters = filters.iter().map(|filter| (filter.as_str(), options)).collect();
            Subscribe { id: self.next_id, properties: Properties::default(), filters }
                .encode(self.profile.version, output);
        }
        Ok(())
    }

    fn check_granted(&self, suback: &SubAck) -> Result<()> {
        let asked = self.profile.qos as u8;
        match suback.codes.iter().find(|code| code.0 != asked) {
            Some(code) => bail!(
                "the broker answered a QoS {asked} subscription with reason code {code:?}{}",
                reason(suback.properties)
            ),
            None => Ok(()),
        }
    }
}

fn reason(properties: Properties) -> String {
    properties.text(PropertyId::ReasonString).map_or_else(String::new, |text| format!(": {text:?}"))
}
