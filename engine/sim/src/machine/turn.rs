//! A shard's turn, and the contract that its effects must keep.

use std::hash::Hash;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use ringmq_broker::{Batch, Effect, Shard};
use ringmq_codec::WireBuffer;
use ringmq_model::{ConnectionId, Endpoint, ShardId};

use super::socket::Phase;
use super::{Machine, Probe, SocketId};

const SETTLE_ROUNDS_MAX: usize = 1_000_000;

/// Something that waits for a shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Input {
    /// Up to this many bytes, with the CONNECT before them or the end after them.
    Read(SocketId, usize),
    Sent(SocketId),
    /// The next batch from this shard, unless one from another is before it in the common order.
    Batch(ShardId),
    /// The store's next event.
    Store,
    /// The next call or hang-up.
    Call,
}

impl<P: Probe> Machine<P> {
    /// All that `shard` could be given now. Any part of it, in any order, makes a turn.
    pub fn inputs(&self, shard: ShardId) -> Vec<Input> {
        let (host, mut inputs) = (&self.hosts[shard.index()], Vec::new());
        for &id in self.active.iter().filter(|&&id| self[id].shard() == Some(shard)) {
            if self[id].sending.is_some() && self[id].outbound.is_empty() {
                inputs.push(Input::Sent(id));
            }
            if self[id].is_readable() {
                inputs.push(Input::Read(id, usize::MAX));
            }
        }
        for (from, link) in self.shard_ids().zip(&host.links).filter(|it| host.may_take_batch(it.0))
        {
            inputs.extend(link.batches.iter().map(|_| Input::Batch(from)));
        }
        inputs.extend(self.disk.events[shard.index()].iter().map(|_| Input::Store));
        inputs.extend(host.calls.iter().map(|_| Input::Call));
        inputs
    }

    pub fn is_due(&self, shard: ShardId) -> bool {
        self[shard].deadline().is_some_and(|deadline| deadline <= self.now())
    }

    /// One turn with some of [`Self::inputs`].
    pub fn turn(&mut self, shard: ShardId, inputs: &[Input]) {
        self.trace(format_args!("shard {shard} turns with {inputs:?}"));
        self.begin_turn(shard);
        inputs.iter().for_each(|&input| self.feed(shard, input));
        let is_idle = !self.finish_turn(shard) && inputs.is_empty() && self.is_due(shard);
        let idle_turns = &mut self.hosts[shard.index()].idle_turns;
        *idle_turns = if is_idle { *idle_turns + 1 } else { 0 };
        assert!(*idle_turns < self.idle_turns_max, "shard {shard} spins");
    }

    /// One turn in which `act` has the shard, as the management API does.
    pub fn with_shard<T>(&mut self, shard: ShardId, act: impl FnOnce(&mut Shard) -> T) -> T {
        self.begin_turn(shard);
        let result = self.call_shard(shard, act);
        self.finish_turn(shard);
        result
    }

    /// Tells the shard the time. With [`Self::feed`] and [`Self::finish_turn`] it makes a turn in
    /// parts, between which clients may act.
    pub fn begin_turn(&mut self, shard: ShardId) {
        let clocks = self.clocks;
        self.call_shard(shard, |it| it.handle_time(clocks));
    }

    /// Lets `act` have the shard within a turn.
    pub fn call_shard<T>(&mut self, shard: ShardId, act: impl FnOnce(&mut Shard) -> T) -> T {
        self.probe.measure(|| act(&mut self.hosts[shard.index()].shard))
    }

    /// Gives a socket's shard all that the client has sent, even if the shard has paused reading.
    pub fn feed_regardless(&mut self, id: SocketId) {
        if let Some(shard) = self[id].shard().filter(|_| self[id].has_input()) {
            self.feed_socket(shard, id, usize::MAX);
        }
    }

    /// Moves all that is not held, until nothing is left to move. The clock stands still.
    pub fn settle(&mut self) {
        let has_settled = (0..SETTLE_ROUNDS_MAX).any(|_| !self.step());
        assert!(has_settled, "the shards never come to rest");
    }

    /// Moves the network and the disk once, and turns each shard that has work. Returns whether
    /// anything happened.
    pub fn step(&mut self) -> bool {
        let mut has_moved = self.disk.sync(usize::MAX) | self.disk.read(usize::MAX);
        self.active.retain(|id| {
            let socket = &mut self.sockets[id.0];
            has_moved |= socket.transmit(usize::MAX);
            !(socket.is_closed() && socket.outbound.is_empty())
        });
        for shard in self.shard_ids() {
            let inputs = self.inputs(shard);
            if !self.is_stalled(shard) && (!inputs.is_empty() || self.is_due(shard)) {
                self.turn(shard, &inputs);
                has_moved = true;
            }
        }
        has_moved
    }

    /// Lets time pass, and settles at each deadline on the way.
    pub fn advance(&mut self, duration: Duration) {
        let end = self.now() + duration;
        self.settle();
        while self.now() < end {
            let running = self.hosts.iter().filter(|host| !host.is_stalled);
            let next = running.filter_map(|host| host.shard.deadline()).fold(end, Ord::min);
            self.skip(next.since(self.now()));
            self.settle();
        }
    }

    /// Stops as the runtime does. Nothing is lost by a [`Self::restart`] afterwards.
    pub fn stop(&mut self) {
        self.release_all();
        self.shard_ids().for_each(|shard| self.with_shard(shard, Shard::handle_stop));
        while !self.is_settled() {
            assert!(self.step(), "the stop never ends");
        }
        self.disk.sync(usize::MAX);
    }

    /// Gives the shard one of [`Self::inputs`].
    pub fn feed(&mut self, shard: ShardId, input: Input) {
        const LISTED: &str = "the input waits";
        let host = &mut self.hosts[shard.index()];
        match input {
            Input::Read(id, len) => self.feed_socket(shard, id, len),
            Input::Sent(id) => {
                let socket = &mut self.sockets[id.0];
                if let Phase::Open(_, connection) = socket.phase {
                    let spent = socket.sending.take().expect(LISTED);
                    self.call_shard(shard, |it| it.handle_sent(connection, spent));
                }
            }
            Input::Batch(from) => {
                if host.may_take_batch(from) {
                    let (batch, is_ordered) =
                        host.links[from.index()].batches.pop_front().expect(LISTED);
                    host.common_order.drain(..usize::from(is_ordered));
                    self.call_shard(shard, |it| it.handle_batch(from, batch));
                }
            }
            Input::Store => {
                let event = self.disk.events[shard.index()].pop_front().expect(LISTED);
                self.probe.note_store_event(&event);
                self.call_shard(shard, |it| it.handle_store(event));
            }
            Input::Call => match host.calls.pop_front().expect(LISTED) {
                (id, Some(call)) => self.call_shard(shard, |it| it.handle_call(id, call)),
                (id, None) => {
                    self.open_calls.remove(&id);
                    self.call_shard(shard, |it| it.handle_hangup(id));
                }
            },
        }
    }

    fn feed_socket(&mut self, shard: ShardId, id: SocketId, len: usize) {
        let moment = self.moment();
        let (host, socket) = (&mut self.hosts[shard.index()], &mut self.sockets[id.0]);
        let connection = match std::mem::take(&mut socket.phase) {
            Phase::Open(_, connection) => connection,
            Phase::Connecting(_, request) => {
                let connection = ConnectionId(host.connections.insert(id) as u32);
                let address = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
                let endpoint = Endpoint { address, listener_port: id.0 as u16 };
                let identity = std::mem::take(&mut socket.identity);
                self.probe.measure(|| {
                    host.shard.handle_connect(connection, *request, identity, endpoint)
                });
                (socket.opened, socket.last_read_at) = (Some(moment), self.clocks.listening);
                connection
            }
            Phase::AwaitingConnect | Phase::Closed => panic!("{id:?} is not the shard's to read"),
        };
        (socket.phase, socket.has_late_read) = (Phase::Open(shard, connection), false);
        if !socket.inbound.is_empty() {
            socket.last_read_at = self.clocks.listening;
            let bytes = socket.inbound.drain(..len.min(socket.inbound.len()));
            self.probe.measure(|| host.shard.handle_bytes(connection, bytes.as_slice()));
        }
        if socket.inbound.is_empty() && socket.has_hung_up {
            socket.is_end_told = true;
            self.probe.measure(|| host.shard.handle_closed(connection));
        }
    }

    /// Returns whether the turn had any effect.
    pub fn finish_turn(&mut self, shard: ShardId) -> bool {
        self.call_shard(shard, Shard::finish_turn);
        self.probe.note_turn(&self.hosts[shard.index()].shard);
        let (mut has_effect, mut has_sent_batch) = (false, false);
        while let Some(effect) = self.call_shard(shard, Shard::poll_effect) {
            self.probe.note_effect(&effect);
            let is_late = has_sent_batch && matches!(effect, Effect::Commit(_));
            assert!(!is_late, "a commit follows a batch of its own turn");
            has_sent_batch |= matches!(effect, Effect::Batch(..) | Effect::OrderedBatches(_));
            has_effect = true;
            self.carry_out(shard, effect);
        }
        let connections = &self.hosts[shard.index()].connections;
        if let Some(newest) =
            connections.iter().map(|(_, &id)| id).max_by_key(|&id| self[id].opened)
        {
            let client_id = &self[newest].client_id;
            let count = connections.iter().filter(|(_, id)| self[**id].client_id == *client_id);
            assert_eq!(count.count(), 1, "{client_id} has several live connections");
        }
        has_effect
    }

    fn carry_out(&mut self, shard: ShardId, effect: Effect) {
        (shard, self.now(), std::mem::discriminant(&effect)).hash(&mut self.hasher);
        match effect {
            Effect::Commit(commit) => {
                self.trace(format_args!("  {commit:?}"));
                self.disk.submit(shard, commit);
            }
            Effect::Batch(to, batch) => self.post(shard, to, batch, false),
            Effect::OrderedBatches(batches) => {
                batches.into_iter().for_each(|(to, batch)| self.post(shard, to, batch, true))
            }
            Effect::Send(connection, buffer) => {
                assert!(!buffer.is_empty(), "an empty send");
                let id = self.queue_bytes(shard, connection, &buffer);
                assert!(self[id].sending.replace(buffer).is_none(), "{id:?} has two sends");
            }
            Effect::Close(connection, buffer) => {
                let id = self.queue_bytes(shard, connection, &buffer);
                self.hosts[shard.index()].connections.remove(connection.0 as usize);
                self.close(shard, id);
            }
            Effect::PauseReading(connection) | Effect::ResumeReading(connection) => {
                let pauses = matches!(effect, Effect::PauseReading(_));
                let id = self.socket_of(shard, connection);
                assert_ne!(self[id].is_paused, pauses, "{id:?} is told the same twice");
                (self[id].is_paused, self[id].has_late_read) = (pauses, pauses);
            }
            Effect::Answer(id, outcome) => {
                self.trace(format_args!("  {id:?} ends in {outcome:?}"));
                (id, std::mem::discriminant(&outcome)).hash(&mut self.hasher);
                assert!((1..=self.call_count).contains(&id.0), "{id:?} was never made");
                let asked = self.open_calls.remove(&id);
                assert!(asked.is_none_or(|asked| asked == shard), "another shard answers {id:?}");
                assert!(self.outcomes.insert(id, outcome).is_none(), "{id:?} has two outcomes");
            }
        }
    }

    fn post(&mut self, from: ShardId, to: ShardId, batch: Batch, is_ordered: bool) {
        self.trace(format_args!("  to shard {to}, ordered {is_ordered}: {batch:?}"));
        let host = &mut self.hosts[to.index()];
        host.links[from.index()].batches.push_back((batch, is_ordered));
        host.common_order.extend(is_ordered.then_some(from));
    }

    fn socket_of(&self, shard: ShardId, connection: ConnectionId) -> SocketId {
        let connections = &self.hosts[shard.index()].connections;
        *connections.get(connection.0 as usize).expect("no effect follows Close")
    }

    fn queue_bytes(
        &mut self,
        shard: ShardId,
        connection: ConnectionId,
        buffer: &WireBuffer,
    ) -> SocketId {
        let id = self.socket_of(shard, connection);
        self.trace(format_args!("  {} bytes to {}#{}", buffer.len(), self[id].client_id, id.0));
        buffer.pieces().for_each(|piece| (id, piece).hash(&mut self.hasher));
        self[id].queue(buffer);
        id
    }

    fn close(&mut self, shard: ShardId, id: SocketId) {
        let client_id = &self[id].client_id;
        let info = (self[shard].client(client_id))
            .or_else(|| self[shard].former_client(client_id))
            .filter(|info| info.endpoint.is_some_and(|at| at.listener_port == id.0 as u16));
        let disconnect_reason = info.as_ref().and_then(|info| Some(info.last_disconnect?.reason));
        if let Some(info) = info.filter(|_| disconnect_reason == Some("keepalive_timeout")) {
            let silence = self.clocks.listening.since(self[id].last_read_at).as_millis();
            let is_due = silence >= u128::from(info.keep_alive_seconds) * 1500;
            assert!(is_due, "{client_id} is closed after {silence} ms in which the shard listened");
        }
        self.trace(format_args!("  closes {client_id}#{}: {disconnect_reason:?}", id.0));
        let closed = Some(self.moment());
        let socket = &mut self[id];
        (socket.phase, socket.sending) = (Phase::Closed, None);
        (socket.closed, socket.disconnect_reason) = (closed, disconnect_reason);
    }
}
