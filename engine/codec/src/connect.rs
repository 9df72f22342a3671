use std::fmt;

use crate::primitives::{Reader, put_binary, put_packet, put_u16};
use crate::properties::place;
use crate::{
    Frame, PacketType, Properties, QoS, ReasonCode, Strictness, Version, Violation, topic,
};

const RESERVED: u8 = 1 << 0;
const CLEAN_START: u8 = 1 << 1;
const WILL: u8 = 1 << 2;
const WILL_QOS_SHIFT: u8 = 3;
const WILL_RETAIN: u8 = 1 << 5;
const PASSWORD: u8 = 1 << 6;
const USERNAME: u8 = 1 << 7;
/// Mosquitto's bridges, and others after them, set this bit of the Protocol Level.
const BRIDGE: u8 = 1 << 7;

/// CONNECT (3.1)
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Connect<'a> {
    pub version: Version,
    /// The client says that it is another broker.
    pub is_bridge: bool,
    pub clean_start: bool,
    pub keep_alive_seconds: u16,
    pub properties: Properties<'a>,
    pub client_id: &'a str,
    pub will: Option<Will<'a>>,
    pub username: Option<&'a str>,
    pub password: Option<&'a [u8]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Will<'a> {
    pub qos: QoS,
    pub retain: bool,
    pub properties: Properties<'a>,
    pub topic: &'a [u8],
    pub payload: &'a [u8],
}

impl<'a> Connect<'a> {
    /// A clean start with no keep-alive, will or credentials.
    pub fn new(version: Version, client_id: &'a str) -> Self {
        Self {
            version,
            is_bridge: false,
            clean_start: true,
            keep_alive_seconds: 0,
            properties: Properties::default(),
            client_id,
            will: None,
            username: None,
            password: None,
        }
    }

    /// The version that a CONNECT asks for. It is known even if the rest is malformed, so that a
    /// refusal can be worded in it.
    pub fn version_of(frame: Frame<'_>) -> Result<Version, Violation> {
        read_version(&mut Reader(frame.body())).map(|(version, _)| version)
    }

    pub(crate) fn decode(
        mut reader: Reader<'a>,
        strictness: Strictness,
    ) -> Result<Self, Violation> {
        let (version, is_bridge) = read_version(&mut reader)?;
        let mut flags = reader.u8()?;
        // MQTT 3.1 disregards the flags that are not in use.
        if version == Version::V31 {
            let will_options = 3 << WILL_QOS_SHIFT | WILL_RETAIN;
            flags &= !if flags & WILL == 0 { RESERVED | will_options } else { RESERVED };
        }
        let has = |flag: u8| flags & flag != 0;
        let will_qos = QoS::from_level(flags >> WILL_QOS_SHIFT & 3)
            .ok_or_else(|| Violation::malformed("the will's QoS is 3"))?;
        if has(RESERVED) {
            return Err(Violation::malformed("the reserved connect flag is set"));
        }
        if !has(WILL) && (has(WILL_RETAIN) || will_qos.is_acknowledged()) {
            return Err(Violation::malformed("will flags are set without a will"));
        }
        if has(PASSWORD) && !has(USERNAME) && !version.is_v5() {
            return Err(Violation::malformed("a password comes without a user name"));
        }
        let keep_alive_seconds = reader.u16()?;
        let properties = Properties::decode(&mut reader, version, place::CONNECT)?;
        let client_id = reader.text()?;
        let will = if has(WILL) {
            let properties =
                Properties::decode_with(&mut reader, version, place::WILL, strictness)?;
            let topic = reader.binary()?;
            topic::check_name(topic, strictness)?;
            let payload = reader.binary()?;
            Some(Will { qos: will_qos, retain: has(WILL_RETAIN), properties, topic, payload })
        } else {
            None
        };
        // MQTT 3.1 lets the packet's length overrule these two flags.
        let is_there =
            |flag, rest: &Reader| has(flag) && !(version == Version::V31 && rest.is_empty());
        let username = is_there(USERNAME, &reader).then(|| reader.text()).transpose()?;
        let password = is_there(PASSWORD, &reader).then(|| reader.binary()).transpose()?;
        reader.finish()?;
        let clean_start = has(CLEAN_START);
        Ok(Self {
            version,
            is_bridge,
            clean_start,
            keep_alive_seconds,
            properties,
            client_id,
            will,
            username,
            password,
        })
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        let flag = |flag: u8, is_set: bool| if is_set { flag } else { 0 };
        let will_flags = self.will.map_or(0, |will| {
            WILL | (will.qos as u8) << WILL_QOS_SHIFT | flag(WILL_RETAIN, will.retain)
        });
        put_packet(out, PacketType::Connect.first_byte(), |out| {
            put_binary(out, self.version.protocol_name().as_bytes());
            out.push(self.version as u8 | flag(BRIDGE, self.is_bridge));
            out.push(
                will_flags
                    | flag(CLEAN_START, self.clean_start)
                    | flag(USERNAME, self.username.is_some())
                    | flag(PASSWORD, self.password.is_some()),
            );
            put_u16(out, self.keep_alive_seconds);
            self.properties.encode(self.version, out);
            put_binary(out, self.client_id.as_bytes());
            if let Some(will) = self.will {
                will.properties.encode(self.version, out);
                put_binary(out, will.topic);
                put_binary(out, will.payload);
            }
            for credential in [self.username.map(str::as_bytes), self.password].iter().flatten() {
                put_binary(out, credential);
            }
        });
    }
}

/// Leaves out the password.
impl fmt::Debug for Connect<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connect")
            .field("version", &self.version)
            .field("client_id", &self.client_id)
            .field("clean_start", &self.clean_start)
            .field("will", &self.will)
            .field("username", &self.username)
            .finish_non_exhaustive()
    }
}

/// The version, and whether the client is a bridge.
fn read_version(reader: &mut Reader<'_>) -> Result<(Version, bool), Violation> {
    let (name, level) = (reader.binary()?, reader.u8()?);
    let is_bridge = level & BRIDGE != 0;
    match (name, level & !BRIDGE) {
        (b"MQIsdp", 3) => Ok((Version::V31, is_bridge)),
        (b"MQTT", 4) => Ok((Version::V311, is_bridge)),
        (b"MQTT", 5) => Ok((Version::V5, is_bridge)),
        (b"MQTT" | b"MQIsdp", _) => Err(Violation::new(
            ReasonCode::UNSUPPORTED_PROTOCOL_VERSION,
            "the protocol level is not that of MQTT 3.1, 3.1.1 or 5",
        )),
        _ => Err(Violation::malformed("the protocol name is not MQTT")),
    }
}

/// CONNACK (3.2)
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ConnAck<'a> {
    pub session_present: bool,
    pub code: ReasonCode,
    pub properties: Properties<'a>,
}

/// What MQTT 3's return codes 0 to 5 mean.
const RETURN_CODES: [ReasonCode; 6] = [
    ReasonCode::SUCCESS,
    ReasonCode::UNSUPPORTED_PROTOCOL_VERSION,
    ReasonCode::CLIENT_ID_NOT_VALID,
    ReasonCode::SERVER_UNAVAILABLE,
    ReasonCode::BAD_USER_NAME_OR_PASSWORD,
    ReasonCode::NOT_AUTHORIZED,
];
const RETURN_CODE_UNAVAILABLE: usize = 3;

impl<'a> ConnAck<'a> {
    pub(crate) fn decode(mut reader: Reader<'a>, version: Version) -> Result<Self, Violation> {
        let (flags, code) = (reader.u8()?, reader.u8()?);
        if flags > 1 {
            return Err(Violation::malformed("a reserved acknowledge flag is set"));
        }
        let code = if version.is_v5() {
            ReasonCode(code)
        } else {
            *RETURN_CODES
                .get(usize::from(code))
                .ok_or_else(|| Violation::malformed("the return code is unknown"))?
        };
        let properties = Properties::decode(&mut reader, version, place::CONNACK)?;
        reader.finish()?;
        Ok(Self { session_present: flags == 1 && version != Version::V31, code, properties })
    }

    pub fn encode(&self, version: Version, out: &mut Vec<u8>) {
        put_packet(out, PacketType::ConnAck.first_byte(), |out| {
            // The byte is reserved in MQTT 3.1.
            out.push(u8::from(self.session_present && version != Version::V31));
            out.push(if version.is_v5() {
                self.code.0
            } else {
                let known = RETURN_CODES.iter().position(|&code| code == self.code);
                known.unwrap_or(RETURN_CODE_UNAVAILABLE) as u8
            });
            self.properties.encode(version, out);
        });
    }
}
