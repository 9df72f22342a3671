//! The end of a connection, and the end of a session.

use std::ops::Range;
use std::time::Duration;

use ringmq_codec::{Notice, Packet, PropertyId, ReasonCode, Violation};
use ringmq_model::storage::{Change, HeldWill};
use ringmq_model::{Counter, Disconnection, MqttSettings, QueueId, Timestamp};

use super::{DisconnectReason, Session, Sessions, WaitReason};
use crate::connect_request::encode_with_reason;
use crate::context::ShardContext;
use crate::effect::Effect;
use crate::ids::SessionId;
use crate::timers::Timer;

/// The stored queue of a session that has ended, which may hold messages of shared groups.
pub struct AbandonedQueue {
    pub id: QueueId,
    pub positions: Range<u64>,
    /// Earlier positions may have reached the client.
    pub unsent_from: u64,
}

impl Sessions {
    /// Returns whether the session had a connection.
    pub fn disconnect(
        &mut self,
        id: SessionId,
        reason: DisconnectReason,
        context: &mut ShardContext,
    ) -> bool {
        let Some(mut connection) = self.client_mut(id).connection.take() else { return false };
        self.set_connection(connection.id, None);
        let session = &mut self[id];
        tracing::debug!(client_id = ?session.client_id, "disconnected: {}", reason.detail);

        let mut last = connection.take_last_output(context);
        let is_held = connection.waits_for(WaitReason::Confirmation);
        if connection.confirms_commit() || (is_held && session.queue.is_some()) {
            // It confirms something that outlasts the connection, and is not true yet.
            last.clear();
        } else if let Some(code) = reason.code.filter(|_| connection.version.is_v5()) {
            last.tail().extend(encode_with_reason(
                reason.detail,
                connection.packet_size_max,
                |properties| {
                    Packet::Disconnect(Notice { code, properties }).to_vec(connection.version)
                },
            ));
        }
        context.effects.push_back(Effect::Close(connection.id, last));
        connection.watch_token(false, context);
        connection.pause_until(None, context);
        context.connection_count -= 1;
        context.count(Counter::Disconnected);

        session.disconnected_at = Some(context.now());
        let DisconnectReason { name, detail, .. } = reason;
        session.last_disconnect =
            Some(Box::new(Disconnection { at: context.clocks.wall, reason: name, detail }));
        session.unload(connection.tickets, context);
        if session.expiry_seconds > 0 {
            session.save(context);
        }
        true
    }

    /// Ends an offline session. Its stored queue goes with it, unless that is returned.
    pub fn end(&mut self, id: SessionId, context: &mut ShardContext) -> Option<AbandonedQueue> {
        let Session { queue, outbox, mut timer, client_hash, .. } = self.remove(id, context);
        context.timers.reset(&mut timer, None, Timer::Session(id));
        let queue = queue?;
        self.note_ended(client_hash, context);
        if outbox.may_store_shared && outbox.has_waiting() {
            let (positions, unsent_from) = (outbox.open_positions(|_| false), outbox.unsent_from);
            return Some(AbandonedQueue { id: queue, positions, unsent_from });
        }
        context.counters[Counter::DroppedSessionEnded] += outbox.waiting_count();
        context.commit.record(Change::DeleteQueue { queue });
        None
    }

    /// Sets an offline session's timer for the end of its will's delay, or for its own.
    pub fn watch_expiry(&mut self, id: SessionId, context: &mut ShardContext) {
        let session = &mut self[id];
        let due = session.will_is_due_at().into_iter().chain(session.expires_at()).min();
        context.timers.reset(&mut session.timer, due, Timer::Session(id));
    }
}

impl Session {
    /// DISCONNECT from the client (3.14).
    pub fn handle_disconnect(
        &mut self,
        notice: Notice<'_>,
        settings: &MqttSettings,
    ) -> Result<(), Violation> {
        if let Some(seconds) = notice.properties.integer(PropertyId::SessionExpiryInterval) {
            if self.expiry_seconds == 0 && settings.cap_expiry(seconds) > 0 {
                return Err(Violation::protocol(
                    "a session expiry of 0 cannot be raised at DISCONNECT",
                ));
            }
            self.expiry_seconds = settings.cap_expiry(seconds);
        }
        if notice.code == ReasonCode::SUCCESS {
            self.will = None; // [MQTT-3.14.4-3]
        }
        Ok(())
    }

    /// Whether taking its subscriptions out of the routes is too much for one turn.
    pub fn ends_slowly(&self, context: &ShardContext) -> bool {
        !self.is_suspended && self.subscriptions.bytes() > 4 * context.setup.tuning.work_per_read
    }

    /// Whether the store can hold its will, if it has one. A stored session's is there already.
    pub fn has_room_for_will(&self, context: &ShardContext) -> bool {
        self.will.is_none() || self.queue.is_some() || !context.commit.is_full
    }

    /// Comes just before the end of the connection, which stores the session without its will.
    pub fn take_will_to_hold(
        &mut self,
        grace: Duration,
        context: &mut ShardContext,
    ) -> Option<HeldWill> {
        let will = *self.will.take()?;
        self.update_size(context);
        // A Will Delay ends with the session (3.1.3.2.2).
        let own_delay = Duration::from_secs(will.delay_seconds.min(self.expiry_seconds).into());
        let due_at = context.now() + grace.max(own_delay);
        Some(HeldWill { author: self.author(), is_verified: self.owner.is_some(), due_at, will })
    }

    pub fn outlives_connection(&self) -> bool {
        self.expiry_seconds > 0
    }

    pub fn expires_at(&self) -> Option<Timestamp> {
        let since = self.disconnected_at.filter(|_| self.expiry_seconds != u32::MAX)?;
        Some(since.plus_seconds(self.expiry_seconds))
    }

    pub fn will_is_due_at(&self) -> Option<Timestamp> {
        Some(self.disconnected_at?.plus_seconds(self.will.as_ref()?.delay_seconds))
    }
}
