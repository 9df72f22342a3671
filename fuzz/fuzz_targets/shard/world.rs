//! Shards, with the links, the store and the sockets that a runtime would give them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use ringmq_access::Identity;
use ringmq_broker::{Batch, ConnectRequest, Effect, Setup, Shard, Topology};
use ringmq_codec::Version;
use ringmq_fuzz::decode_all;
use ringmq_model::storage::{Commit, StoreEvent};
use ringmq_model::{Call, CallId, Clocks, ConnectionId, Endpoint, ShardId, WallTime};
use ringmq_store::MemoryStore;

use crate::client::Client;
use crate::cost::Meter;
use crate::script::{Limits, Login, SOCKET_COUNT};

/// Far more than any script needs, unless shards keep each other busy for ever.
const TURNS_MAX: usize = 200_000;

pub struct World {
    pub setup: Setup,
    pub shards: Vec<Shard>,
    pub store: MemoryStore,
    pub is_store_full: bool,
    /// A socket's number is its connection id.
    pub sockets: [Option<Client>; SOCKET_COUNT],
    /// Unanswered calls, and their shards.
    pub calls: BTreeMap<CallId, usize>,
    pub clocks: Clocks,
    pub meter: Meter,
    links: BTreeMap<(usize, usize), VecDeque<Batch>>,
    unsynced: VecDeque<(usize, Commit)>,
    abandoned: Vec<CallId>,
    serial: u64,
}

impl World {
    pub fn new(shard_count: usize, limits: Limits, store: MemoryStore, clocks: Clocks) -> Self {
        let setup = Setup {
            topology: Topology::new(shard_count, 1),
            settings: limits.settings(),
            policy: Arc::default(),
            has_certificate_users: false,
            node_name: "node".into(),
            tuning: limits.tuning(),
        };
        let recovered = store.recover();
        let mut meter = Meter::default();
        meter.note_recovered(&recovered);
        let start = |id| Shard::new(ShardId(id as u8), setup.clone(), &recovered, clocks);
        Self {
            shards: meter.measure(|| (0..shard_count).map(start).collect()),
            setup,
            store,
            is_store_full: false,
            sockets: Default::default(),
            calls: BTreeMap::new(),
            clocks,
            meter,
            links: BTreeMap::new(),
            unsynced: VecDeque::new(),
            abandoned: Vec::new(),
            serial: 0,
        }
    }

    pub fn on_shard<T>(&mut self, shard: usize, call: impl FnOnce(&mut Shard) -> T) -> T {
        self.meter.measure(|| call(&mut self.shards[shard]))
    }

    pub fn on_all_shards(&mut self, call: impl FnMut(&mut Shard)) {
        self.meter.measure(|| self.shards.iter_mut().for_each(call));
    }

    pub fn wait(&mut self, milliseconds: u64) {
        self.advance_clocks(milliseconds, 0, Duration::MAX);
    }

    pub fn advance_clocks(&mut self, milliseconds: u64, wall_step: i64, sleep_max: Duration) {
        let (mut clocks, elapsed) = (self.clocks, Duration::from_millis(milliseconds));
        let wall = WallTime(clocks.wall.0.saturating_add_signed(wall_step));
        clocks.advance(clocks.steady + elapsed, wall + elapsed, sleep_max);
        self.clocks = clocks;
        self.on_all_shards(|shard| shard.handle_time(clocks));
    }

    pub fn connect(&mut self, socket: usize, login: &Login) {
        if self.sockets[socket].is_some() {
            return;
        }
        self.serial += 1;
        let fresh_id = || format!("fresh{}", self.clocks.steady.0 + self.serial);
        let bytes = login.encode();
        self.meter.note_input(bytes.len());
        self.meter.note_message(bytes.len());
        match self.meter.measure(|| ConnectRequest::read(&bytes, &self.setup.settings, fresh_id)) {
            Err(refusal) => drop(decode_all(&refusal.reply, login.version.0)),
            Ok(hello) => {
                let (hello, _) = hello.expect("the CONNECT is whole");
                let shard = self.setup.topology.home_of(&hello.client_id).index();
                let identity = login.user.map(|user| Identity::named(user.0)).unwrap_or_default();
                let endpoint =
                    Endpoint { address: ([127, 0, 0, 1], 1).into(), listener_port: 1883 };
                let client = Client::new(shard, login.version.0, login.packet_size_max());
                self.sockets[socket] = Some(client);
                let id = ConnectionId(socket as u32);
                self.on_shard(shard, |it| it.handle_connect(id, hello, identity, endpoint));
            }
        }
    }

    pub fn send(&mut self, socket: usize, encode: impl FnOnce(Version) -> Vec<u8>) {
        self.send_many(socket, |version| vec![encode(version)]);
    }

    /// The packets arrive in one read.
    pub fn send_many(&mut self, socket: usize, encode: impl FnOnce(Version) -> Vec<Vec<u8>>) {
        if let Some(client) = self.sockets[socket].as_ref().filter(|client| !client.has_hung_up) {
            let (shard, packets) = (client.shard, encode(client.version));
            packets.iter().for_each(|packet| self.meter.note_message(packet.len()));
            let bytes = packets.concat();
            self.on_shard(shard, |it| it.handle_bytes(ConnectionId(socket as u32), &bytes));
        }
    }

    pub fn hang_up(&mut self, socket: usize) {
        if let Some(client) = self.sockets[socket].as_mut().filter(|client| !client.has_hung_up) {
            client.has_hung_up = true;
            let shard = client.shard;
            self.on_shard(shard, |it| it.handle_closed(ConnectionId(socket as u32)));
        }
    }

    pub fn call(&mut self, shard: usize, call: Call) {
        self.serial += 1;
        let (id, shard) = (CallId(self.serial), shard % self.shards.len());
        self.calls.insert(id, shard);
        let bytes = match &call {
            Call::Sync => 0,
            Call::Request(request) => request.message.size(),
            Call::Publish { message, .. } => message.size(),
        };
        self.meter.note_input(bytes);
        self.meter.note_message(bytes);
        self.on_shard(shard, |it| it.handle_call(id, call));
    }

    pub fn abandon_call(&mut self, which: usize) {
        if let Some((&id, &shard)) = self.calls.iter().nth(which) {
            self.calls.remove(&id);
            self.abandoned.push(id);
            self.on_shard(shard, |it| it.handle_hangup(id));
        }
    }

    pub fn set_store_full(&mut self, is_full: bool) {
        self.is_store_full = is_full;
        self.on_all_shards(|shard| shard.handle_store(StoreEvent::Full(is_full)));
    }

    /// Whether there was a batch.
    pub fn deliver_batch(&mut self, from: usize, to: usize) -> bool {
        let batch = self.links.get_mut(&(from, to)).and_then(VecDeque::pop_front);
        batch
            .map(|batch| self.on_shard(to, |it| it.handle_batch(ShardId(from as u8), batch)))
            .is_some()
    }

    /// Whether there was a commit.
    pub fn sync_one_commit(&mut self) -> bool {
        let Some((shard, commit)) = self.unsynced.pop_front() else { return false };
        commit.changes.iter().for_each(|change| self.store.apply(change));
        self.on_shard(shard, |it| it.handle_store(StoreEvent::Synced(commit.number)));
        for fetch in &commit.fetches {
            let page = self.store.fetch(fetch);
            self.meter.note_store_event(&page);
            self.on_shard(shard, |it| it.handle_store(page));
        }
        true
    }

    pub fn turn(&mut self) {
        for shard in 0..self.shards.len() {
            self.on_shard(shard, Shard::finish_turn);
            self.meter.note_turn(&self.shards[shard]);
            while let Some(effect) = self.on_shard(shard, Shard::poll_effect) {
                self.meter.note_effect(&effect);
                self.carry_out(shard, effect);
            }
        }
    }

    pub fn settle(&mut self) {
        for _ in 0..TURNS_MAX {
            self.turn();
            let is_due =
                |shard: &Shard| shard.deadline().is_some_and(|at| at <= self.clocks.steady);
            let mut is_busy = self.shards.iter().any(is_due);
            for (from, to) in Vec::from_iter(self.links.keys().copied()) {
                is_busy |= self.deliver_batch(from, to);
            }
            is_busy |= self.sync_one_commit();
            is_busy |= self.complete_sends();
            if !is_busy {
                return;
            }
        }
        panic!("the shards never come to rest");
    }

    fn complete_sends(&mut self) -> bool {
        let mut has_completed = false;
        for (socket, client) in self.sockets.iter_mut().enumerate() {
            if let Some(client) = client.as_mut().filter(|client| !client.is_stalled)
                && let Some(spent) = client.sending.take()
            {
                let shard = &mut self.shards[client.shard];
                self.meter.measure(|| shard.handle_sent(ConnectionId(socket as u32), spent));
                has_completed = true;
            }
        }
        has_completed
    }

    fn carry_out(&mut self, shard: usize, effect: Effect) {
        match effect {
            Effect::Commit(commit) => self.unsynced.push_back((shard, commit)),
            Effect::Batch(to, batch) => {
                self.links.entry((shard, to.index())).or_default().push_back(batch);
            }
            Effect::Send(id, output) => {
                let client = self.client(shard, id);
                client.receive(&output);
                assert!(client.sending.replace(output).is_none(), "two sends at once");
            }
            Effect::Close(id, output) => {
                self.client(shard, id).receive(&output);
                self.sockets[id.0 as usize] = None;
            }
            Effect::PauseReading(id) | Effect::ResumeReading(id) => _ = self.client(shard, id),
            Effect::Answer(id, outcome) => {
                let was_open =
                    self.calls.remove(&id) == Some(shard) || self.abandoned.contains(&id);
                assert!(was_open, "{id:?} is answered again, with {outcome:?}");
            }
        }
    }

    fn client(&mut self, shard: usize, id: ConnectionId) -> &mut Client {
        let client = self.sockets[id.0 as usize].as_mut().filter(|client| client.shard == shard);
        client.expect("an effect names a closed connection")
    }
}
