//! Reads a connection's packets, and stops reading while it is held.

use std::ops::ControlFlow::{self, Break, Continue};

use ringmq_codec::{Frame, Packet, PacketType, Publish, Version, Violation};
use ringmq_model::{ConnectionId, Counter, Timestamp};

use super::{Effect, Ending, Shard};
use crate::fence::Stage;
use crate::link::Item;
use crate::parcel::Publisher;
use crate::session::{ConnectionKey, SessionId};
use crate::timers::Timer;
use crate::work_budget::WorkBudget;

impl Shard {
    /// The memory that a connection's next input will touch, for the caller to prefetch.
    #[inline]
    pub fn state_of(&self, connection: ConnectionId) -> Option<&impl Sized> {
        self.sessions.of_connection(connection).map(|id| &self.sessions[id])
    }

    pub fn handle_bytes(&mut self, connection: ConnectionId, bytes: &[u8]) {
        let Some(id) = self.sessions.of_connection(connection) else { return };
        let session = &mut self.sessions[id];
        session.connected().last_heard = self.commons.clocks.listening;
        session.traffic.bytes_received += bytes.len() as u64;
        self.commons.counters[Counter::BytesReceived] += bytes.len() as u64;
        self.read(id, bytes);
    }

    /// The socket has ended or failed. What was read before is still handled, and
    /// [`Effect::Close`] follows.
    pub fn handle_closed(&mut self, connection: ConnectionId) {
        if let Some(id) = self.sessions.of_connection(connection) {
            let connection = self.sessions[id].connected();
            connection.has_ended = true;
            self.woken.push_back(connection.key);
        }
    }

    pub(super) fn wake(&mut self, key: ConnectionKey) {
        let Some(session) = self.sessions.still_connected(key) else { return };
        let connection = session.connected();
        let may_read_on = connection.hold.is_active || connection.has_ended;
        connection.catch_up(&mut self.commons);
        if may_read_on && !connection.hold.is_active {
            if let Some(list) = connection.unfinished_filters.take() {
                self.commons.work = WorkBudget::new(self.commons.tuning.work_per_read);
                self.work_on_filters(key.session, *list);
            }
            self.read(key.session, &[]);
        }
    }

    #[inline]
    fn read(&mut self, id: SessionId, bytes: &[u8]) {
        if let Some(ending) = self.handle_unread(id, bytes) {
            return self.disconnect(id, ending);
        }
        let (commons, settings) = (&self.commons, &self.setup.settings);
        let connection = self.sessions[id].connected();
        // Deliveries stop at the write window, so only unread answers can take it this far.
        let output_max = commons.limits.write_window_bytes
            + settings.max_packet_size.bytes()
            + commons.tuning.held_bytes_max;
        if connection.unsent_bytes() > output_max && !connection.has_ended {
            (connection.hold.awaits_output, connection.hold.is_active) = (true, true);
        }
        if connection.has_ended && !connection.hold.is_active && connection.pending_ack_count() == 0
        {
            return self.disconnect(id, Ending::CLOSED);
        }
        // A short hold only keeps the bytes, which is cheaper than stopping the socket.
        let must_pause = connection.hold.is_active
            && connection.input.unread().len() > commons.tuning.held_bytes_max;
        if must_pause != std::mem::replace(&mut connection.is_paused, must_pause) {
            let effect = if must_pause { Effect::PauseReading } else { Effect::ResumeReading };
            self.effects.push_back(effect(connection.id));
        }
    }

    /// Handles packets until the connection is held, and returns its ending if they end it.
    pub(super) fn handle_unread(&mut self, id: SessionId, bytes: &[u8]) -> Option<Ending> {
        let connection = self.sessions[id].connected();
        let (mut input, version) = (std::mem::take(&mut connection.input), connection.version);
        let mut has_said_farewell = false;
        self.commons.work = WorkBudget::new(self.commons.tuning.work_per_read);
        let result = input.read(bytes, self.setup.settings.max_packet_size.bytes(), |frame| {
            self.handle_frame(id, frame, version, &mut has_said_farewell)
        });
        self.end_burst();
        if let Err(violation) = result {
            let refused = self.sessions[id].refused(Publish::peek_topic(input.unread()));
            let cause = format_args!("closed a connection: {violation}");
            self.commons.note_refusal(Counter::Violations, refused, &cause);
            return Some(violation.into());
        }
        self.sessions[id].connected().input = input;
        has_said_farewell.then_some(Ending::NORMAL)
    }

    /// Breaks to have the packet offered again when the hold is over.
    #[inline(always)]
    fn handle_frame(
        &mut self,
        id: SessionId,
        frame: Frame<'_>,
        version: Version,
        has_said_farewell: &mut bool,
    ) -> Result<ControlFlow<()>, Violation> {
        if frame.first_byte() >> 4 != PacketType::Publish as u8 {
            self.end_burst();
        }
        let session = &mut self.sessions[id];
        let connection = session.connected();
        if connection.hold.is_active && !connection.is_leaving {
            let is_subscribe = frame.first_byte() == PacketType::Subscribe.first_byte();
            if !(is_subscribe && connection.may_join_gate(&self.commons)) {
                return Ok(Break(()));
            }
        }
        if self.commons.work.is_spent() && !connection.is_leaving {
            // Waiting for the other shards also keeps it from piling that work up for them.
            connection.hold_until(Stage::Admitted, &mut self.commons);
            return Ok(Break(()));
        }
        match Packet::decode_with(frame, version, self.setup.settings.strictness())? {
            Packet::Publish(publish) => return self.handle_publish(id, &publish, frame, version),
            Packet::Ack(ack) => {
                let request_ack = session.handle_ack(&ack, &mut self.commons)?;
                let connection = session.connected();
                if connection.pending_ack_count() > usize::from(u16::MAX) {
                    connection.hold_until(Stage::Synced, &mut self.commons);
                }
                request_ack.into_iter().for_each(|ack| self.handle_request_ack(ack));
            }
            Packet::Subscribe(subscribe) => self.handle_subscribe(id, &subscribe)?,
            Packet::Unsubscribe(unsubscribe) => self.handle_unsubscribe(id, &unsubscribe)?,
            Packet::PingReq => {
                connection.write(&mut self.commons, |out| Packet::PingResp.encode(version, out))
            }
            Packet::Disconnect(notice) => {
                if connection.pending_ack_count() > 0 && !connection.is_leaving {
                    connection.hold_until(Stage::Synced, &mut self.commons);
                } else {
                    self.handle_farewell(id, notice)?;
                    *has_said_farewell = true;
                }
                return Ok(Break(()));
            }
            Packet::Connect(_) => return Err(Violation::protocol("a second CONNECT arrived")),
            Packet::Auth(_) => {
                return Err(Violation::protocol("AUTH arrived without an authentication method"));
            }
            Packet::ConnAck(_) | Packet::SubAck(_) | Packet::UnsubAck(_) | Packet::PingResp => {
                return Err(Violation::protocol("a packet arrived that only a server sends"));
            }
        }
        Ok(Continue(()))
    }

    /// Holds a publisher until a time, or with `None` lets it go on.
    pub(super) fn pause_until(&mut self, key: ConnectionKey, until: Option<Timestamp>) {
        let Some(session) = self.sessions.still_connected(key) else { return };
        let hold = &mut session.connected().hold;
        self.timers.reset(&mut hold.until, until, Timer::Hold(key));
        match until {
            Some(_) => hold.is_active = true,
            None => self.woken.push_back(key),
        }
    }

    #[inline]
    pub(super) fn apply_slowdowns(&mut self) {
        while let Some((publisher, until)) = self.commons.slowdowns.pop() {
            self.slow_publisher(publisher, until);
        }
    }

    /// Pauses a publisher on any shard for a slow reader. A time that has passed ends the pause.
    pub(super) fn slow_publisher(&mut self, publisher: Publisher, until: Timestamp) {
        let Some((shard, id)) = publisher.session else { return };
        if shard != self.id {
            return self.links.send(shard, Item::Slow { publisher, until });
        }
        let session =
            self.sessions.get_mut(id).filter(|session| session.client == publisher.client);
        let Some(connection) = session.and_then(|session| session.connection.as_ref()) else {
            return;
        };
        let (key, until) =
            (connection.key, Some(until).filter(|until| *until > self.commons.now()));
        if until.is_some() != connection.hold.until.is_some() {
            self.commons.counters[Counter::PublishersSlowed] += u64::from(until.is_some());
            self.pause_until(key, until);
        }
    }
}
