//! A small MQTT 5 broker that can be told to misbehave.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    ops::ControlFlow,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
};

use ringmq_codec::{
    Ack, AckKind, ConnAck, FrameReader, PACKET_SIZE_MAX, Packet, Properties, Publish, ReasonCode,
    SubAck, Version,
};

/// The delivery that a fault strikes.
const VICTIM: usize = 5;

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    None,
    Lose,
    Repeat,
    Reorder,
    Refuse,
    Silence,
}

pub struct State {
    fault: Fault,
    clients: BTreeMap<usize, TcpStream>,
    subscriptions: Vec<(usize, String)>,
    pub retained: BTreeMap<String, Vec<u8>>,
    /// The entries of each SUBSCRIBE so far.
    pub subscribes: Vec<Vec<String>>,
    /// The client and the retain flag of each PUBLISH so far.
    pub publishes: Vec<(usize, bool)>,
    pub client_ids: BTreeSet<String>,
    /// The listener at which each SUBSCRIBE so far arrived, and each PUBLISH.
    pub subscribed_at: BTreeSet<SocketAddr>,
    pub published_at: BTreeSet<SocketAddr>,
    deliveries: usize,
    held: Vec<u8>,
}

pub struct Broker {
    pub address: SocketAddr,
    pub state: Arc<Mutex<State>>,
}

impl Broker {
    pub fn start(fault: Fault) -> Self {
        let state = Arc::new(Mutex::new(State {
            fault,
            clients: BTreeMap::new(),
            subscriptions: Vec::new(),
            retained: BTreeMap::new(),
            subscribes: Vec::new(),
            publishes: Vec::new(),
            client_ids: BTreeSet::new(),
            subscribed_at: BTreeSet::new(),
            published_at: BTreeSet::new(),
            deliveries: 0,
            held: Vec::new(),
        }));
        Self { address: listen(state.clone()), state }
    }

    pub fn add_listener(&self) -> SocketAddr {
        listen(self.state.clone())
    }
}

fn listen(state: Arc<Mutex<State>>) -> SocketAddr {
    static CLIENT_COUNT: AtomicUsize = AtomicUsize::new(0);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let (client, state) = (CLIENT_COUNT.fetch_add(1, Ordering::Relaxed), state.clone());
            thread::spawn(move || serve(client, stream, &state));
        }
    });
    address
}

fn serve(client: usize, mut stream: TcpStream, state: &Mutex<State>) {
    stream.set_nodelay(true).unwrap();
    state.lock().unwrap().clients.insert(client, stream.try_clone().unwrap());
    let (mut reader, mut bytes) = (FrameReader::default(), [0; 4096]);
    while let Ok(len @ 1..) = stream.read(&mut bytes) {
        let read = reader.read(&bytes[..len], PACKET_SIZE_MAX, |frame| {
            state.lock().unwrap().handle(client, Packet::decode(frame, Version::V5)?);
            Ok(ControlFlow::Continue(()))
        });
        assert!(read.unwrap().is_continue());
    }
    let mut state = state.lock().unwrap();
    state.clients.remove(&client);
    state.subscriptions.retain(|(owner, _)| *owner != client);
}

impl State {
    fn handle(&mut self, client: usize, packet: Packet) {
        let ack = |kind, id| Packet::Ack(Ack::new(kind, id, ReasonCode::SUCCESS));
        let properties = Properties::default();
        let answer = match packet {
            _ if self.fault == Fault::Silence => return,
            Packet::Connect(_) if self.fault == Fault::Refuse => {
                Packet::ConnAck(ConnAck { code: ReasonCode::NOT_AUTHORIZED, ..ConnAck::default() })
            }
            Packet::Connect(connect) => {
                self.client_ids.insert(connect.client_id.into());
                Packet::ConnAck(ConnAck::default())
            }
            Packet::Subscribe(subscribe) => {
                self.subscribed_at.extend(self.clients[&client].local_addr());
                self.subscribes
                    .push(subscribe.filters.iter().map(|entry| entry.0.into()).collect());
                let mut codes = Vec::new();
                for (filter, options) in subscribe.filters {
                    self.subscriptions.push((client, filter.into()));
                    codes.push(ReasonCode(options.qos as u8));
                    let replay = self.retained.iter().filter(|(topic, _)| matches(filter, topic));
                    replay.for_each(|(_, packet)| self.write(client, packet));
                }
                Packet::SubAck(SubAck { id: subscribe.id, properties, codes })
            }
            Packet::Unsubscribe(unsubscribe) => {
                self.subscriptions.retain(|(_, filter)| filter != unsubscribe.filters[0]);
                let codes = vec![ReasonCode::SUCCESS];
                Packet::UnsubAck(SubAck { id: unsubscribe.id, properties, codes })
            }
            Packet::Publish(publish) => {
                self.published_at.extend(self.clients[&client].local_addr());
                self.publishes.push((client, publish.retain));
                self.route(publish);
                let Some(id) = publish.id else { return };
                ack([AckKind::PubAck, AckKind::PubRec][publish.qos as usize - 1], id)
            }
            Packet::Ack(Ack { kind: AckKind::PubRec, id, .. }) => ack(AckKind::PubRel, id),
            Packet::Ack(Ack { kind: AckKind::PubRel, id, .. }) => ack(AckKind::PubComp, id),
            _ => return,
        };
        self.write(client, &answer.to_vec(Version::V5));
    }

    fn route(&mut self, publish: Publish) {
        let topic = str::from_utf8(publish.topic).unwrap();
        let packet = Packet::Publish(publish).to_vec(Version::V5);
        if publish.retain && publish.payload.is_empty() {
            self.retained.remove(topic);
        } else if publish.retain {
            self.retained.insert(topic.into(), packet.clone());
        }
        let (mut receivers, mut group) = (Vec::new(), Vec::new());
        for (client, filter) in &self.subscriptions {
            let (filter, expression) = filter.split_once('?').unwrap_or((filter, ""));
            let (filter, list) = match filter.strip_prefix("$share/bench/") {
                Some(filter) => (filter, &mut group),
                None => (filter, &mut receivers),
            };
            if matches(filter, topic) && holds(expression, publish.properties) {
                list.push(*client);
            }
        }
        receivers.extend(group.iter().cycle().nth(self.deliveries));
        receivers.into_iter().for_each(|client| self.deliver(client, &packet));
    }

    fn deliver(&mut self, client: usize, packet: &[u8]) {
        self.deliveries += 1;
        match if self.deliveries == VICTIM { self.fault } else { Fault::None } {
            Fault::Lose => {}
            Fault::Repeat => self.write(client, &packet.repeat(2)),
            Fault::Reorder => self.held = packet.into(),
            _ => {
                let held = std::mem::take(&mut self.held);
                self.write(client, &[packet, &held].concat());
            }
        }
    }

    fn write(&self, client: usize, bytes: &[u8]) {
        // The client may have left.
        let _ = (&self.clients[&client]).write_all(bytes);
    }
}

fn matches(filter: &str, topic: &str) -> bool {
    let mut levels = topic.split('/');
    for wanted in filter.split('/') {
        if wanted == "#" {
            return true;
        }
        if levels.next().is_none_or(|level| wanted != "+" && wanted != level) {
            return false;
        }
    }
    levels.next().is_none()
}

/// Enough for the load generator's predicates, whose numbers all have the same length.
fn holds(expression: &str, properties: Properties) -> bool {
    let value = properties.user_properties().last().unwrap_or_default().1;
    expression.split_terminator('&').all(|clause| match &clause.as_bytes()["value".len()..] {
        [b'=', operand @ ..] => value == operand,
        [b'>', b'=', operand @ ..] => value >= operand,
        [b'<', operand @ ..] => value < operand,
        _ => false,
    })
}
