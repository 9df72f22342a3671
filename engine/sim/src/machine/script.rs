//! What a client does, in the words of a test.

use ringmq_access::Identity;
use ringmq_codec::{
    Ack, AckKind, Packet, PacketId, Properties, QoS, ReasonCode, Subscribe, SubscriptionOptions,
};
use ringmq_model::ShardId;

use super::{Login, Machine, Probe, Publication, Received, SocketId};

impl<P: Probe> Machine<P> {
    /// A client id that starts with `name` and has its home on `shard`.
    pub fn id_on(&self, shard: u8, name: &str) -> String {
        assert!(usize::from(shard) < self.hosts.len(), "there is no shard {shard}");
        let mut ids = (0..).map(|number| format!("{name}{number}"));
        ids.find(|id| self.home_of(id) == ShardId(shard)).expect("the ids never end")
    }

    pub fn send(&mut self, id: SocketId, packet: &Packet<'_>) {
        if self.is_tracing {
            let sender = format!("{}#{}", self[id].client_id, id.0);
            match packet {
                Packet::Publish(_) => {
                    self.trace(format_args!("{sender} sends {:?}", Received::from(packet.clone())));
                }
                _ => self.trace(format_args!("{sender} sends {packet:?}")),
            }
        }
        self.write(id, &packet.to_vec(self[id].version()));
    }

    /// Sends CONNECT on a new socket.
    pub fn connect(&mut self, login: &Login) -> SocketId {
        let id = self.open(Identity::anonymous());
        self.send(id, &login.to_packet());
        id
    }

    /// Sends a PUBLISH, with the socket's next packet id if it needs one and has none.
    pub fn publish(&mut self, id: SocketId, mut publish: Publication) {
        if publish.qos.is_acknowledged() && publish.id.is_none() {
            publish.id = Some(self.fresh_packet_id(id));
        }
        self.send(id, &publish.to_packet());
    }

    pub fn send_subscribe(&mut self, id: SocketId, filter: &str, options: SubscriptionOptions) {
        let (packet_id, properties) = (self.fresh_packet_id(id), Properties::default());
        let subscribe = Subscribe { id: packet_id, properties, filters: vec![(filter, options)] };
        self.send(id, &Packet::Subscribe(subscribe));
    }

    pub fn acknowledge(&mut self, id: SocketId, kind: AckKind, packet_id: PacketId) {
        self.send(id, &Packet::Ack(Ack::new(kind, packet_id, ReasonCode::SUCCESS)));
    }

    /// Connects and settles. Leaves what follows the CONNACK to be read.
    pub fn join(&mut self, login: &Login) -> SocketId {
        let id = self.connect(login);
        let answer = self.take_first(id);
        let is_accepted = matches!(answer, Received::ConnAck { code: ReasonCode::SUCCESS, .. });
        assert!(is_accepted, "CONNECT was answered with {answer:?}");
        id
    }

    /// Subscribes and settles. Leaves what follows the SUBACK to be read.
    pub fn subscribe(&mut self, id: SocketId, filter: &str, qos: QoS) {
        self.send_subscribe(id, filter, qos.into());
        let answer = self.take_first(id);
        let is_granted = matches!(&answer, Received::SubAck(_, codes) if !codes[0].is_error());
        assert!(is_granted, "SUBSCRIBE was answered with {answer:?}");
    }

    /// Settles, and reads what has come.
    pub fn read(&mut self, id: SocketId) -> Vec<Received> {
        self.settle();
        self.take(id)
    }

    /// Reads and acknowledges until nothing more comes, and returns the messages.
    pub fn drain(&mut self, id: SocketId) -> Vec<Publication> {
        let mut publications = Vec::new();
        while let received = self.read(id)
            && !received.is_empty()
        {
            for packet in received {
                if let Some((kind, packet_id)) = packet.answer() {
                    self.acknowledge(id, kind, packet_id);
                }
                if let Received::Publish(publish) = packet {
                    publications.push(publish);
                }
            }
        }
        publications
    }

    fn take_first(&mut self, id: SocketId) -> Received {
        let mut received = self.read(id).into_iter();
        let first = received.next().expect("the broker answers");
        self[id].put_back = received.collect();
        first
    }

    fn fresh_packet_id(&mut self, id: SocketId) -> PacketId {
        let last = &mut self[id].last_id;
        *last.insert(last.map_or(PacketId::FIRST, PacketId::next))
    }
}

impl Received {
    /// The acknowledgement that a client owes for it.
    pub fn answer(&self) -> Option<(AckKind, PacketId)> {
        match *self {
            Self::Publish(Publication { qos: QoS::AtLeastOnce, id, .. }) => {
                Some((AckKind::PubAck, id?))
            }
            Self::Publish(Publication { qos: QoS::ExactlyOnce, id, .. }) => {
                Some((AckKind::PubRec, id?))
            }
            Self::Ack(AckKind::PubRec, id, code) if !code.is_error() => Some((AckKind::PubRel, id)),
            Self::Ack(AckKind::PubRel, id, _) => Some((AckKind::PubComp, id)),
            _ => None,
        }
    }
}
