//! The first packet of a connection, which is read before it is known which shard will own it.

use std::sync::Arc;

use ringmq_codec::{
    ConnAck, Connect, Frame, PACKET_SIZE_MAX, Packet, PacketType, Properties, PropertyId,
    PropertyList, ReasonCode, Version, Violation, Will, topic,
};
use ringmq_model::storage::WillRecord;
use ringmq_model::{MessageRef, MqttSettings};

/// A valid CONNECT.
pub struct ConnectRequest {
    pub client_id: Arc<str>,
    pub username: Option<Arc<str>>,
    pub password: Option<Box<[u8]>>,
    pub(crate) is_id_assigned: bool,
    pub(crate) version: Version,
    pub(crate) is_bridge: bool,
    pub(crate) clean_start: bool,
    pub(crate) keep_alive_seconds: u16,
    pub(crate) expiry_seconds: u32,
    pub(crate) receive_maximum: u16,
    pub(crate) packet_size_max: u32,
    pub(crate) topic_alias_max: u16,
    pub(crate) wants_reason_strings: bool,
    pub(crate) will: Option<Box<WillRecord>>,
}

/// Why a connection is turned away, and what to send before closing it.
pub struct Refusal {
    pub violation: Violation,
    pub reply: Vec<u8>,
    /// The CONNECT, if it could be read.
    pub request: Option<Box<ConnectRequest>>,
}

impl ConnectRequest {
    /// Returns the CONNECT at the start of `bytes` with its length, or `None` while it is
    /// incomplete. `fresh_id` makes an unguessable id for a client that sent none.
    pub fn read(
        bytes: &[u8],
        settings: &MqttSettings,
        fresh_id: impl FnOnce() -> String,
    ) -> Result<Option<(Self, usize)>, Refusal> {
        let silently = |violation| Refusal { violation, reply: Vec::new(), request: None };
        let not_connect = || silently(Violation::protocol("the first packet is not CONNECT"));
        if bytes.first().is_some_and(|&byte| byte >> 4 != PacketType::Connect as u8) {
            return Err(not_connect()); // [MQTT-3.1.0-1]
        }
        let Some(frame) =
            Frame::first(bytes, settings.max_packet_size.bytes()).map_err(silently)?
        else {
            return Ok(None);
        };
        // A client of an unknown version is most likely to understand 3.1.1 [MQTT-3.1.2-2].
        let version = Connect::version_of(frame).unwrap_or(Version::V311);
        let refuse = |violation| Refusal {
            violation,
            reply: refusing_connack(violation, version, u32::MAX),
            request: None,
        };
        let Packet::Connect(connect) = Packet::decode(frame, version).map_err(refuse)? else {
            return Err(not_connect());
        };
        let request = Self::new(&connect, settings, fresh_id);
        // Judged apart from the first reading, so that the refusal can name the client.
        let will_text =
            connect.will.map(|_| Packet::decode_with(frame, version, settings.strictness()));
        match will_text.transpose().and(check(&connect, settings)) {
            Ok(()) => Ok(Some((request, frame.bytes.len()))),
            Err(violation) => Err(Refusal {
                violation,
                reply: request.refuse(violation),
                request: Some(request.into()),
            }),
        }
    }

    fn new(
        connect: &Connect<'_>,
        settings: &MqttSettings,
        fresh_id: impl FnOnce() -> String,
    ) -> Self {
        let integer = |id| connect.properties.integer(id);
        let is_id_assigned = connect.client_id.is_empty();
        let expiry_seconds = match settings.session_expiry_interval {
            _ if connect.version.is_v5() => integer(PropertyId::SessionExpiryInterval).unwrap_or(0),
            _ if connect.clean_start => 0,
            Some(period) => period.0.as_secs().try_into().unwrap_or(u32::MAX),
            None => u32::MAX,
        };
        Self {
            client_id: if is_id_assigned { fresh_id().into() } else { connect.client_id.into() },
            username: connect.username.map(Arc::from),
            password: connect.password.map(Box::from),
            is_id_assigned,
            version: connect.version,
            is_bridge: connect.is_bridge,
            clean_start: connect.clean_start,
            keep_alive_seconds: connect.keep_alive_seconds,
            expiry_seconds,
            receive_maximum: integer(PropertyId::ReceiveMaximum).map_or(u16::MAX, |max| max as u16),
            packet_size_max: integer(PropertyId::MaximumPacketSize)
                .unwrap_or(u32::MAX)
                .min(PACKET_SIZE_MAX as u32),
            topic_alias_max: integer(PropertyId::TopicAliasMaximum).map_or(0, |max| max as u16),
            wants_reason_strings: integer(PropertyId::RequestProblemInformation) != Some(0),
            will: connect.will.as_ref().map(will_record),
        }
    }

    /// Caps the keep-alive and the session's expiry, and returns the properties of the CONNACK.
    pub(crate) fn negotiate(&mut self, settings: &MqttSettings) -> PropertyList {
        /// Paho refuses a larger Maximum Packet Size than the largest Remaining Length.
        const ANNOUNCED_SIZE_MAX: u64 = 268_435_455;
        let (mut properties, asked) = (PropertyList::default(), self.expiry_seconds);
        self.expiry_seconds = settings.cap_expiry(asked);
        if !self.version.is_v5() {
            return properties;
        }
        if self.expiry_seconds != asked {
            properties.integer(PropertyId::SessionExpiryInterval, self.expiry_seconds);
        }
        let size_max = settings.max_packet_size.0.clamp(1, ANNOUNCED_SIZE_MAX);
        properties
            .integer(PropertyId::ReceiveMaximum, settings.receive_maximum.get().into())
            .integer(PropertyId::TopicAliasMaximum, settings.max_topic_alias.into())
            .integer(PropertyId::MaximumPacketSize, size_max as u32);
        if self.is_id_assigned {
            properties.bytes(PropertyId::AssignedClientIdentifier, &*self.client_id);
        }
        if let Some(cap) = settings.server_keepalive
            && !(1..=cap.get()).contains(&self.keep_alive_seconds)
        {
            self.keep_alive_seconds = cap.get();
            properties.integer(PropertyId::ServerKeepAlive, cap.get().into());
        }
        properties
    }

    /// What to send before closing the connection.
    pub fn refuse(&self, violation: Violation) -> Vec<u8> {
        refusing_connack(violation, self.version, self.packet_size_max)
    }

    /// `None` if the client left it to the broker.
    pub fn chosen_client_id(&self) -> Option<&str> {
        (!self.is_id_assigned).then_some(&self.client_id)
    }

    pub fn will_topic(&self) -> Option<&[u8]> {
        self.will.as_ref().map(|will| will.message.view().topic)
    }

    /// Replaces the id that the client sent, as with its certificate's name.
    pub fn assign_client_id(&mut self, client_id: &str) {
        self.client_id = client_id.into();
    }
}

fn check(connect: &Connect<'_>, settings: &MqttSettings) -> Result<(), Violation> {
    let bad_id = |reason| Err(Violation::new(ReasonCode::CLIENT_ID_NOT_VALID, reason));
    let may_omit_id = match connect.version {
        Version::V31 => false,
        Version::V311 => connect.clean_start,
        Version::V5 => true,
    };
    if connect.client_id.is_empty() && !may_omit_id {
        return bad_id("the client id is empty");
    }
    if connect.client_id.len() > settings.max_clientid_len {
        return bad_id("the client id is longer than mqtt.max_clientid_len");
    }
    if connect.properties.bytes(PropertyId::AuthenticationMethod).is_some() {
        let reason = "enhanced authentication is not offered";
        return Err(Violation::new(ReasonCode::BAD_AUTHENTICATION_METHOD, reason));
    }
    if connect.properties.bytes(PropertyId::AuthenticationData).is_some() {
        return Err(Violation::protocol("authentication data comes without a method"));
    }
    connect.will.map_or(Ok(()), |will| check_topic_depth(will.topic, settings))
}

#[inline]
pub(crate) fn check_topic_depth(name: &[u8], settings: &MqttSettings) -> Result<(), Violation> {
    if topic::is_deeper_than(name, settings.max_topic_levels) {
        let reason = "the topic has more levels than mqtt.max_topic_levels";
        return Err(Violation::new(ReasonCode::TOPIC_NAME_INVALID, reason));
    }
    Ok(())
}

fn will_record(will: &Will<'_>) -> Box<WillRecord> {
    let mut forwarded = PropertyList::default();
    forwarded.append_except(
        will.properties,
        &[PropertyId::WillDelayInterval, PropertyId::MessageExpiryInterval],
    );
    let message = MessageRef {
        topic: will.topic,
        properties: forwarded.as_properties(),
        payload: will.payload,
        qos: will.qos,
        retain: will.retain,
        expires_at: None,
    };
    Box::new(WillRecord {
        message: message.to_message(),
        delay_seconds: will.properties.integer(PropertyId::WillDelayInterval).unwrap_or(0),
        expiry_seconds: will.properties.integer(PropertyId::MessageExpiryInterval),
    })
}

fn refusing_connack(violation: Violation, version: Version, packet_size_max: u32) -> Vec<u8> {
    let code = violation.code;
    // MQTT 3 has no return code for a bad packet [MQTT-3.1.4-1 of 3.1.1].
    let is_bad_packet = matches!(
        code,
        ReasonCode::MALFORMED_PACKET | ReasonCode::PROTOCOL_ERROR | ReasonCode::TOPIC_NAME_INVALID
    );
    if is_bad_packet && !version.is_v5() {
        return Vec::new();
    }
    encode_with_reason(violation.reason, packet_size_max, |properties| {
        Packet::ConnAck(ConnAck { session_present: false, code, properties }).to_vec(version)
    })
}

/// Encodes a packet with a Reason String, or without if that is too large for the client
/// [MQTT-3.2.2-19].
pub(crate) fn encode_with_reason(
    reason: &str,
    packet_size_max: u32,
    encode: impl Fn(Properties<'_>) -> Vec<u8>,
) -> Vec<u8> {
    const REASON_BYTES_MAX: usize = 512;
    if !reason.is_empty() {
        let reason = &reason[..reason.floor_char_boundary(REASON_BYTES_MAX)];
        let packet =
            encode(PropertyList::default().bytes(PropertyId::ReasonString, reason).as_properties());
        if packet.len() <= packet_size_max as usize {
            return packet;
        }
    }
    encode(Properties::default())
}
