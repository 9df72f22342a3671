//! Carries out a script's steps on the simulator's machine, which checks all that the shards do.

use std::sync::Arc;
use std::time::Duration;

use ringmq_access::Identity;
use ringmq_broker::{Setup, Shard, Topology};
use ringmq_codec::{Ack, AckKind, Packet, PacketId, ReasonCode, Version};
use ringmq_model::{Call, Gauge, ShardId};
use ringmq_sim::{Input, Machine, Received, SocketId, default_setup};

use crate::cost::Meter;
use crate::script::{self, Few, Limits, Login, SOCKET_COUNT, Socket, Step};

/// Longer than any request or pause.
const LONG_WAIT: Duration = Duration::from_secs(1000);
/// Each entry of a long SUBSCRIBE or UNSUBSCRIBE may take a turn that has no effect.
const IDLE_TURNS_MAX: usize = 200_000;

pub struct Run {
    machine: Machine<Meter>,
    /// By the script's socket number.
    clients: [Option<Client>; SOCKET_COUNT],
}

#[derive(Debug)]
struct Client {
    socket: SocketId,
    /// The acknowledgements that it has yet to send.
    owed: Vec<(AckKind, PacketId)>,
}

fn topology(other_shards: Few) -> Topology {
    Topology::new(1 + other_shards.0, 1)
}

impl Run {
    pub fn new(other_shards: Few, limits: Limits) -> Self {
        let (topology, settings, tuning) =
            (topology(other_shards), limits.settings(), limits.tuning());
        let setup = Setup { topology, settings, tuning, ..default_setup(1) };
        let mut machine = Machine::with_probe(setup, Meter::default());
        machine.idle_turns_max = IDLE_TURNS_MAX;
        Self { machine, clients: Default::default() }
    }

    pub fn traffic_bytes(&self) -> usize {
        self.machine.probe.bytes()
    }

    /// The shards get the step's input at once, within the turn that is under way.
    pub fn take_step(&mut self, step: Step<'_>) {
        match step {
            Step::Connect(socket, login) => self.connect(socket, &login),
            Step::Subscribe(socket, request) => self.send(socket, |it| [request.encode(it)]),
            Step::Unsubscribe(socket, filter) => self.send_packet(socket, filter.unsubscribe()),
            Step::Publish(socket, publication, burst) => self.send(socket, |version| {
                (0..[1, 2, 6][burst.0]).map(move |number| publication.encode(version, number))
            }),
            Step::Acknowledge { socket, which, refuses } => {
                let client = self.clients[socket.0].as_mut();
                if let Some(client) = client.filter(|client| which.0 < client.owed.len()) {
                    let (kind, id) = client.owed.remove(which.0);
                    let refuses = refuses && matches!(kind, AckKind::PubAck | AckKind::PubRec);
                    let code =
                        if refuses { ReasonCode::UNSPECIFIED_ERROR } else { ReasonCode::SUCCESS };
                    self.send_packet(socket, Packet::Ack(Ack::new(kind, id, code)));
                }
            }
            Step::AcknowledgeAll(socket) => {
                let owed = self.clients[socket.0].as_mut().map(|it| std::mem::take(&mut it.owed));
                owed.into_iter().flatten().for_each(|(kind, id)| self.send_ack(socket, kind, id));
            }
            Step::StrayAck(socket, kind, id) => self.send_ack(socket, kind.0, id.id()),
            Step::Ping(socket) => self.send_packet(socket, Packet::PingReq),
            Step::Disconnect { socket, keeps_will, expiry } => {
                self.send(socket, |version| [script::disconnect(version, keeps_will, expiry)]);
            }
            Step::Garbage(socket, noise) => self.send(socket, |_| [noise.0.to_vec()]),
            Step::Bulk(socket, bulk) => {
                self.machine.probe.note_input(bulk.aliased_bytes());
                self.send(socket, |version| bulk.encode(version));
            }
            Step::HangUp(socket) => self.hang_up(socket),
            Step::ToggleStall(socket) => {
                if let Some(client) = &self.clients[socket.0] {
                    self.machine[client.socket].has_stopped_reading ^= true;
                }
            }
            Step::Request(shard, request) => {
                if let Some(request) = request.build() {
                    self.call(self.shard(shard), Call::Request(Arc::new(request)));
                }
            }
            Step::PublishByCall(shard, content) => {
                if let Some(message) = content.message() {
                    self.call(self.shard(shard), Call::Publish { message, client_id: "http" });
                }
            }
            Step::AbandonCall(which) => {
                if let Some((&id, &shard)) = self.machine.open_calls().iter().nth(which.0) {
                    self.machine.hang_up_call(id);
                    self.machine.feed(shard, Input::Call);
                }
            }
            Step::Kick(client_id) => {
                let home = self.machine.home_of(client_id.0);
                self.machine.call_shard(home, |shard| shard.kick(client_id.0));
                self.call(home, Call::Sync);
            }
            Step::DeleteRetained(topic) => {
                let shard = self.machine.setup().topology.home_of_topic(topic.0.as_bytes());
                self.machine.call_shard(shard, |it| it.delete_retained(topic.0.as_bytes()));
                self.call(shard, Call::Sync);
            }
            Step::Wait(time) => self.move_clocks(|it| it.skip(Duration::from_millis(time.0))),
            Step::Pause(time) => self.move_clocks(|it| it.pause(Duration::from_millis(time.0))),
            Step::SetWallClock(step) => self.move_clocks(|it| it.step_wall_clock(step.0)),
            Step::DeliverBatch { from, to } => {
                let (batch, to) = (Input::Batch(self.shard(from)), self.shard(to));
                if self.machine.inputs(to).contains(&batch) {
                    self.machine.feed(to, batch);
                }
            }
            Step::SyncOneCommit => {
                self.machine.disk.sync(1);
                self.machine.disk.read(usize::MAX);
                self.feed_store_events();
            }
            Step::ToggleStoreFull => {
                self.machine.disk.set_full(!self.machine.disk.is_full());
                self.feed_store_events();
            }
            Step::Restart { other_shards, is_crash } => {
                if !is_crash {
                    self.stop();
                }
                self.machine.restart(topology(other_shards), 0, Duration::ZERO);
                self.read();
            }
        }
    }

    /// Finishes the turn of each shard.
    pub fn turn(&mut self) {
        self.machine.shard_ids().for_each(|shard| _ = self.machine.finish_turn(shard));
        self.read();
    }

    pub fn settle(&mut self) {
        self.turn();
        self.machine.settle();
        self.read();
    }

    /// Ends every connection and session, after which the shards and the store must hold nothing.
    pub fn finish(mut self) {
        (0..SOCKET_COUNT).for_each(|socket| self.hang_up(Socket(socket)));
        // A paused client's last packets are still handled, each after a wait of its own.
        for _ in 0..1000 {
            self.settle();
            self.move_clocks(|it| it.skip(LONG_WAIT));
            if self.clients.iter().all(Option::is_none) {
                break;
            }
        }
        self.assert_all_ends();
        self.call_shards(|shard| {
            let mut client_ids = Vec::new();
            shard.scan_clients(0, usize::MAX, |client| client_ids.push(client.client_id));
            client_ids.iter().for_each(|client_id| assert!(shard.kick(client_id)));
        });
        self.assert_all_ends();
        // A group's backlog outlives its members for a while.
        self.move_clocks(|it| it.skip(LONG_WAIT));
        self.settle();
        let gauges = self.machine.gauges();
        for (gauge, value) in gauges.iter() {
            let is_retained =
                gauges[Gauge::Retained] > 0 && matches!(gauge, Gauge::Retained | Gauge::StateBytes);
            assert!(value == 0 || is_retained, "{gauge:?} is left at {value}");
        }
        assert!(self.shards().all(Shard::is_vacant), "a shard still holds something");
        assert_eq!(self.machine.disk.recover(false).queues, [], "queues are left in the store");
        self.stop();
    }

    fn stop(&mut self) {
        self.call_shards(Shard::handle_stop);
        self.assert_all_ends();
        assert!(self.machine.is_settled(), "a shard does not settle");
        self.machine.probe.assert_in_proportion(self.shards());
    }

    fn assert_all_ends(&mut self) {
        self.settle();
        assert!(self.clients.iter().all(Option::is_none), "still open: {:?}", self.clients);
        let calls = self.machine.open_calls();
        assert!(calls.is_empty(), "unanswered: {calls:?}");
    }

    fn shard(&self, number: Few) -> ShardId {
        ShardId((number.0 % self.machine.shard_ids().count()) as u8)
    }

    fn shards(&self) -> impl Iterator<Item = &Shard> {
        self.machine.shard_ids().map(|shard| &self.machine[shard])
    }

    fn call_shards(&mut self, act: impl Fn(&mut Shard)) {
        self.machine.shard_ids().for_each(|shard| self.machine.call_shard(shard, &act));
    }

    fn move_clocks(&mut self, change: impl FnOnce(&mut Machine<Meter>)) {
        change(&mut self.machine);
        self.machine.shard_ids().for_each(|shard| self.machine.begin_turn(shard));
    }

    fn feed_store_events(&mut self) {
        for shard in self.machine.shard_ids() {
            let events = self.machine.inputs(shard).into_iter().filter(|&it| it == Input::Store);
            events.for_each(|event| self.machine.feed(shard, event));
        }
    }

    fn call(&mut self, shard: ShardId, call: Call) {
        let bytes = match &call {
            Call::Sync => 0,
            Call::Request(request) => request.message.size(),
            Call::Publish { message, .. } => message.size(),
        };
        self.machine.probe.note_input(bytes);
        self.machine.probe.note_message(bytes);
        self.machine.call(shard, call);
        self.machine.feed(shard, Input::Call);
    }

    fn connect(&mut self, number: Socket, login: &Login) {
        if self.clients[number.0].is_none() {
            let identity = login.user.map(|user| Identity::named(user.0)).unwrap_or_default();
            let (socket, bytes) = (self.machine.open(identity), login.encode());
            self.clients[number.0] = Some(Client { socket, owed: Vec::new() });
            self.machine.probe.note_input(bytes.len());
            self.send(number, |_| [bytes]);
            self.read();
        }
    }

    /// The packets arrive in one read.
    fn send<P: IntoIterator<Item = Vec<u8>>>(
        &mut self,
        number: Socket,
        encode: impl FnOnce(Version) -> P,
    ) {
        let Some(Client { socket, .. }) = self.clients[number.0] else { return };
        for packet in encode(self.machine[socket].version()) {
            self.machine.probe.note_message(packet.len());
            self.machine.write(socket, &packet);
        }
        self.machine.feed_regardless(socket);
    }

    fn send_packet(&mut self, number: Socket, packet: Packet<'_>) {
        self.send(number, |version| [packet.to_vec(version)]);
    }

    fn send_ack(&mut self, number: Socket, kind: AckKind, id: PacketId) {
        self.send_packet(number, Packet::Ack(Ack::new(kind, id, ReasonCode::SUCCESS)));
    }

    fn hang_up(&mut self, number: Socket) {
        if let Some(Client { socket, .. }) = self.clients[number.0] {
            self.machine[socket].hang_up();
            self.machine.feed_regardless(socket);
        }
    }

    /// A stalled client reads too once it is closed, so that no output goes unchecked.
    fn read(&mut self) {
        for entry in &mut self.clients {
            let Some(client) = entry else { continue };
            let socket = &mut self.machine[client.socket];
            let is_closed = socket.is_closed();
            socket.has_stopped_reading &= !is_closed;
            socket.transmit(usize::MAX);
            client
                .owed
                .extend(self.machine.take(client.socket).iter().filter_map(Received::answer));
            if is_closed {
                *entry = None;
            }
        }
    }
}
