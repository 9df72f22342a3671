use std::net::SocketAddr;

use ringmq_codec::{Connect, Packet, PropertyId, PropertyList, QoS, ReasonCode, Version, Will};

use super::{Client, Incoming, Message, Transport, open_socket};

/// A CONNECT being put together: MQTT 5, a clean start and no keep-alive unless told otherwise.
#[derive(Clone)]
pub struct Login {
    address: SocketAddr,
    version: Version,
    is_bridge: bool,
    client_id: String,
    clean_start: bool,
    keep_alive_seconds: u16,
    properties: PropertyList,
    will: Option<Message>,
    credentials: Option<(String, String)>,
}

impl Login {
    pub fn new(address: SocketAddr, client_id: &str) -> Self {
        Self {
            address,
            version: Version::V5,
            is_bridge: false,
            client_id: client_id.into(),
            clean_start: true,
            keep_alive_seconds: 0,
            properties: PropertyList::default(),
            will: None,
            credentials: None,
        }
    }

    pub fn version(self, version: Version) -> Self {
        Self { version, ..self }
    }

    pub fn bridge(self) -> Self {
        Self { is_bridge: true, ..self }
    }

    /// Resumes the session if there is one, and keeps it for an hour.
    pub fn persistent(self) -> Self {
        self.resume().with_integer(PropertyId::SessionExpiryInterval, 3600)
    }

    pub fn resume(self) -> Self {
        Self { clean_start: false, ..self }
    }

    pub fn keep_alive(self, keep_alive_seconds: u16) -> Self {
        Self { keep_alive_seconds, ..self }
    }

    pub fn with_integer(mut self, id: PropertyId, value: u32) -> Self {
        self.properties.integer(id, value);
        self
    }

    pub fn will(self, will: Message) -> Self {
        Self { will: Some(will), ..self }
    }

    pub fn user(self, username: &str, password: &str) -> Self {
        Self { credentials: Some((username.into(), password.into())), ..self }
    }

    pub fn to_vec(&self) -> Vec<u8> {
        let will = self.will.as_ref().map(|will| Will {
            qos: will.qos,
            retain: will.retain,
            properties: will.properties.as_properties(),
            topic: will.topic.as_bytes(),
            payload: &will.payload,
        });
        let connect = Connect {
            is_bridge: self.is_bridge,
            clean_start: self.clean_start,
            keep_alive_seconds: self.keep_alive_seconds,
            properties: self.properties.as_properties(),
            will,
            username: self.credentials.as_ref().map(|(username, _)| username.as_str()),
            password: self.credentials.as_ref().map(|(_, password)| password.as_bytes()),
            ..Connect::new(self.version, &self.client_id)
        };
        Packet::Connect(connect).to_vec(self.version)
    }

    /// A connection on which nothing has been sent.
    pub fn open(&self) -> Client {
        Client::new(open_socket(self.address), self.version)
    }

    #[track_caller]
    pub fn connect(&self) -> Client {
        self.connect_over(open_socket(self.address)).expect("the broker accepts the client")
    }

    /// The code of a refusal, after which the broker must close the connection.
    #[track_caller]
    pub fn refusal(&self) -> ReasonCode {
        self.connect_over(open_socket(self.address)).expect_err("the broker refuses the client")
    }

    #[track_caller]
    pub fn connect_over(&self, transport: impl Transport + 'static) -> Result<Client, ReasonCode> {
        let mut client = Client::new(transport, self.version);
        client.send_bytes(&self.to_vec());
        match client.next() {
            Incoming::ConnAck(ReasonCode::SUCCESS) => Ok(client),
            Incoming::ConnAck(code) => {
                assert_eq!(client.next(), Incoming::Closed);
                Err(code)
            }
            other => panic!("expected CONNACK, got {other:?}"),
        }
    }
}

/// Leaves a session behind that is subscribed to `filter` at QoS 2.
#[track_caller]
pub fn park(login: &Login, filter: &str) {
    let mut client = login.connect();
    client.subscribe_with(filter, QoS::ExactlyOnce.into());
    client.disconnect();
}
