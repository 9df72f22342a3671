//! A connection's way in: handshakes, CONNECT, login, and the move to its client id's home shard.
//!
//! Input is only put aside when it arrives. The work on it is done once a turn for a bounded time,
//! so that a storm of newcomers waits while connected clients are served.

use std::{
    mem,
    net::SocketAddr,
    os::fd::OwnedFd,
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use ringmq_broker::{ConnectRequest, Refusal};
use ringmq_codec::{ReasonCode, Violation, WireBuffer};
use ringmq_model::Endpoint;
use ringmq_ring::SocketId;
use ringmq_transport::{Flow, Transport};

use super::{
    Pump,
    layers::Layers,
    login::{Pass, fresh_client_id},
    newcomers::{Newcomer, Stage},
    sockets::{Owner, Slot, connection_of},
};
use crate::{Setback, acceptor::Accepted, mailbox::Mail};

/// Admission gets as long as the rest of the last turn took, within these bounds.
const TIME_PER_TURN_MIN: Duration = Duration::from_micros(500);
const TIME_PER_TURN_MAX: Duration = Duration::from_millis(10);
/// A client that has sent this much behind its CONNECT is not read until it is admitted.
const EAGER_BYTES_MAX: usize = 4 << 10;

/// An authenticated connection between two shards.
pub(crate) struct Handover {
    fd: OwnedFd,
    listener: u16,
    layers: Option<Box<Layers>>,
    has_ended: bool,
    newcomer: Newcomer,
}

impl Pump {
    pub(super) fn welcome(&mut self, accepted: Accepted) {
        self.take_up_reload();
        let Accepted { fd, peer, listener: index, seat } = accepted;
        let listener = &self.access.listeners[index];
        let layers = match Transport::accept(&listener.layers) {
            Ok(transport) => transport.map(|transport| Layers::new(transport, peer)),
            Err(error) => return self.note_refusal(Setback::Transport, peer, None, &error),
        };
        let is_plain_http = listener.is_http && layers.is_none();
        let socket = self.sockets.adopt(fd, index as u16, layers);
        if is_plain_http {
            return self.open_stream(socket, peer, seat, &[]);
        }
        let deadline = self.listening_time() + self.shared.settings.idle_timeout.0;
        self.newcomers.insert(socket, peer, self.access.clone(), seat, deadline);
    }

    /// A newcomer has more input, or its input has ended.
    pub(super) fn notice_newcomer(&mut self, socket: SocketId) {
        match self.newcomers.of(socket).stage {
            Stage::Silent | Stage::Greeting => {
                self.newcomers.mark_ready(socket, self.listening_time())
            }
            _ => self.unwrap_input(socket),
        }
        self.limit_memory(socket);
    }

    /// Does this turn's share of the work.
    #[inline]
    pub(super) fn admit(&mut self) {
        let interrupted_at = self.interrupted_at.take();
        if self.has_admission_work() {
            let start = Instant::now();
            let others = interrupted_at.map_or(Duration::ZERO, |at| start - at);
            let end = start + others.clamp(TIME_PER_TURN_MIN, TIME_PER_TURN_MAX);
            while self.has_admission_work() && self.interrupted_at.is_none() {
                self.recheck_next();
                self.check_next_queued();
                if let Some(socket) = self.newcomers.pop_ready(self.listening_time()) {
                    self.greet(socket);
                }
                self.interrupted_at = Some(Instant::now()).filter(|&now| now >= end);
            }
        }
        while let Some(socket) = self.newcomers.first_overdue(self.listening_time()) {
            let cause = "it did not connect within mqtt.idle_timeout";
            self.turn_away(socket, Setback::Timeout, None, &cause, Vec::new());
        }
    }

    fn has_admission_work(&self) -> bool {
        self.newcomers.has_ready() || self.may_check_queued() || !self.unchecked.is_empty()
    }

    fn greet(&mut self, socket: SocketId) {
        let stage = mem::replace(&mut self.newcomers.of(socket).stage, Stage::Greeting);
        let Slot { layers, has_ended, .. } = self.sockets.slots.of(socket);
        let needs_tls =
            layers.as_ref().is_some_and(|layers| layers.transport.is_in_tls_handshake());
        if matches!(stage, Stage::Silent) && *has_ended && needs_tls {
            // It gave up while it waited, so the arithmetic would be wasted.
            return self.dismiss(socket, Vec::new());
        }
        self.unwrap_input(socket);

        let slot = self.sockets.slots.of(socket);
        slot.layers.take_if(|layers| layers.transport.is_transparent());
        let has_ended = slot.has_ended;
        let is_established = slot.layers.as_ref().is_none_or(|it| it.transport.is_established());
        if is_established && self.access.listeners[usize::from(slot.listener)].is_http {
            return self.admit_http(socket);
        }
        let unread = &mut self.newcomers.of(socket).unread;
        let fresh_id = || fresh_client_id(&self.shared.topology, self.id);
        match ConnectRequest::read(unread, &self.shared.settings, fresh_id) {
            Ok(Some((hello, len))) => {
                *unread = unread.split_off(len);
                self.log_in(socket, hello, len);
            }
            Ok(None) if has_ended => self.dismiss(socket, Vec::new()),
            Ok(None) => self.limit_memory(socket),
            Err(Refusal { violation, reply, request: hello }) => {
                self.turn_away(socket, Setback::BadConnect, hello.as_deref(), &violation, reply);
            }
        }
    }

    fn unwrap_input(&mut self, socket: SocketId) {
        let newcomer = self.newcomers.of(socket);
        let wrapped = mem::take(&mut newcomer.wrapped);
        let Some(layers) = &mut self.sockets.slots.of(socket).layers else {
            return newcomer.unread.extend(wrapped);
        };
        if !wrapped.is_empty() {
            let flow = layers.receive(&wrapped, &mut newcomer.unread);
            newcomer.peer = layers.peer;
            if self.follow_layers(socket, flow) == Flow::Ended {
                self.sockets.slots.of(socket).has_ended = true;
            }
        }
    }

    pub(super) fn limit_memory(&mut self, socket: SocketId) {
        let layers = &self.sockets.slots.of(socket).layers;
        let in_layers = layers.as_ref().map_or(0, |layers| layers.transport.buffered_len());
        let len = self.newcomers.recount(socket, in_layers);
        let limits = &self.shared.limits;
        let total_max = limits.max_handshake_memory.bytes();
        let is_full = self.newcomers.buffered_len > total_max / self.shared.topology.shard_count();
        let is_greedy = is_full && len > total_max / limits.max_handshakes;
        let newcomer = self.newcomers.of(socket);
        match newcomer.stage {
            Stage::Leaving(_) => {}
            _ if is_greedy => {
                let cause = "limits.max_handshake_memory is reached";
                self.turn_away(socket, Setback::HandshakeMemory, None, &cause, Vec::new());
            }
            Stage::Greeting | Stage::Silent if newcomer.wrapped.is_empty() => {
                self.sockets.ring.resume(socket);
            }
            _ if len > EAGER_BYTES_MAX => self.sockets.ring.pause(socket),
            _ => {}
        }
    }

    fn admit_http(&mut self, socket: SocketId) {
        let Newcomer { peer, seat, unread, access, .. } = self.newcomers.remove(socket);
        self.sockets.ring.resume(socket);
        if !Arc::ptr_eq(&access, &self.access)
            && let Err(cause) = self.recheck(socket, false)
        {
            self.note_refusal(Setback::Revoked, peer, None, &cause);
            return self.sockets.close(socket, WireBuffer::default());
        }
        self.open_stream(socket, peer, seat, &unread);
    }

    /// Sends an authenticated client to its home shard, which may be this one.
    pub(super) fn send_home(&mut self, socket: SocketId, pass: Pass) {
        let is_home = self.shared.topology.home_of(&pass.hello.client_id) == self.id;
        self.newcomers.of(socket).stage = Stage::Leaving(pass);
        if is_home {
            self.sockets.ring.resume(socket);
            let newcomer = self.newcomers.remove(socket);
            self.join(socket, newcomer);
        } else {
            self.newcomers.restart_clock(socket, self.listening_time());
            self.sockets.ring.release(socket);
        }
    }

    pub(super) fn hand_over(&mut self, socket: SocketId, fd: OwnedFd) {
        let Slot { listener, layers, has_ended, .. } = self.sockets.slots.remove(socket);
        let newcomer = self.newcomers.remove(socket);
        let Stage::Leaving(pass) = &newcomer.stage else { unreachable!("only those are released") };
        let home = self.shared.topology.home_of(&pass.hello.client_id);
        let handover = Handover { fd, listener, layers, has_ended, newcomer };
        self.post(home, Mail::Handover(Box::new(handover)));
    }

    pub(super) fn take_over(&mut self, handover: Handover) {
        let Handover { fd, listener, layers, has_ended, newcomer } = handover;
        let socket = self.sockets.adopt(fd, listener, layers);
        self.sockets.slots.of(socket).has_ended = has_ended;
        self.join(socket, newcomer);
    }

    fn join(&mut self, socket: SocketId, newcomer: Newcomer) {
        let Newcomer { stage: Stage::Leaving(pass), peer, access, unread, .. } = newcomer else {
            unreachable!("only those are sent home")
        };
        self.take_up_reload();
        let is_stale = !Arc::ptr_eq(&access, &self.access);
        if let Err(violation) = self.find_room(socket, &pass, peer, is_stale) {
            return self.sockets.close(socket, pass.hello.refuse(violation).into());
        }
        let slot = self.sockets.slots.of(socket);
        slot.owner = Owner::Shard { is_anonymous: pass.identity.is_none() };
        let listener_port = self.shared.ports[usize::from(slot.listener)];
        let (connection, identity) = (connection_of(socket), pass.identity.unwrap_or_default());
        let endpoint = Endpoint { address: peer, listener_port };
        self.shard.handle_connect(connection, pass.hello, identity, endpoint);
        if !unread.is_empty() {
            self.shard.handle_bytes(connection, &unread);
        }
        if slot.has_ended {
            self.shard.handle_closed(connection);
        }
    }

    /// `is_stale` says that a reload has happened since the client was accepted.
    fn find_room(
        &mut self,
        socket: SocketId,
        pass: &Pass,
        peer: SocketAddr,
        is_stale: bool,
    ) -> Result<(), Violation> {
        if self.is_stopping {
            return Err(Violation::new(ReasonCode::SERVER_UNAVAILABLE, "the broker is stopping"));
        }
        if is_stale && let Err(cause) = self.recheck_pass(socket, pass) {
            self.note_refusal(Setback::Revoked, peer, Some(&pass.hello), &cause);
            return Err(Violation::new(ReasonCode::NOT_AUTHORIZED, "access has been revoked"));
        }
        let connections = &self.shared.meters.connections;
        let is_full =
            connections.fetch_add(1, Ordering::Relaxed) >= self.shared.limits.max_connections.get();
        if is_full && !self.shard.client(&pass.hello.client_id).is_some_and(|it| it.is_connected) {
            connections.fetch_sub(1, Ordering::Relaxed);
            let cause = "limits.max_connections is reached";
            self.note_refusal(Setback::ConnectionLimit, peer, Some(&pass.hello), &cause);
            return Err(Violation::new(ReasonCode::QUOTA_EXCEEDED, cause));
        }
        Ok(())
    }

    pub(super) fn dismiss(&mut self, socket: SocketId, reply: Vec<u8>) {
        self.newcomers.remove(socket);
        self.sockets.close(socket, reply.into());
    }

    pub(super) fn dismiss_newcomers(&mut self) {
        for socket in self.newcomers.sockets() {
            self.dismiss(socket, Vec::new());
        }
    }
}
