//! How a client comes and goes, and which session it may find.

use std::collections::BTreeSet;

use ringmq_codec::{Notice, Packet, PacketId, PropertyId, PropertyList, QoS, ReasonCode, Version};

use super::{Client, Connection, Session};
use crate::history::{ConnectionRecord, Kind, Message, SessionRecord, Source};
use crate::simulation::Context;
use crate::{Login, Publication};

impl Client {
    /// Any earlier connection is left open, for the broker to take over.
    pub fn connect(&mut self, context: &mut Context) {
        self.drop_connection(context);
        context.history.observe(&mut context.machine);
        let may_be_another =
            self.is_unanswered && !self.is_session_sure(context.machine.now(), context);
        let is_persistent = context.random.percent(context.workload.persistent);
        let kept = self
            .session
            .as_ref()
            .map(|it| context.history.sessions[it.session_record].expiry_seconds);
        let kept = kept.filter(|seconds| *seconds > 0);
        self.must_clean |= may_be_another
            || context.random.percent(if kept.is_some() {
                7
            } else if self.is_v5() {
                50
            } else {
                0
            })
            || (kept.is_none() && !is_persistent && !self.is_v5());
        let expiry_seconds = match kept {
            Some(seconds) if !self.must_clean => seconds,
            _ if !self.is_v5() => u32::MAX * u32::from(!self.must_clean),
            _ if !is_persistent => 0,
            _ if context.random.percent(context.workload.short_expiry) => 1,
            _ => context.random.pick(&[3600, u32::MAX]),
        };
        let will = self.add_connection(expiry_seconds, context);
        let socket = context.machine.connect(&self.login(expiry_seconds, will));
        (self.connection, self.is_unanswered) =
            (Some(Connection::new(socket, context.machine.now())), true);
        if self.must_clean {
            self.begin_session(expiry_seconds, context);
        }
    }

    fn login(&self, expiry_seconds: u32, will: Option<Publication>) -> Login {
        let profile = &self.profile;
        let mut properties = PropertyList::default();
        for (id, value) in [
            (PropertyId::SessionExpiryInterval, Some(expiry_seconds)),
            (PropertyId::ReceiveMaximum, profile.receive_maximum.map(u32::from)),
            (PropertyId::MaximumPacketSize, profile.packet_size_max.map(|max| max as u32)),
            (PropertyId::TopicAliasMaximum, profile.uses_aliases.then_some(2)),
        ] {
            value.into_iter().for_each(|value| _ = properties.integer(id, value));
        }
        Login {
            version: profile.version,
            client_id: self.id.clone(),
            clean_start: self.must_clean,
            keep_alive_seconds: profile.keep_alive_seconds,
            properties,
            will,
        }
    }

    /// Notes the next connection with the messages that it may cause, and returns its will.
    fn add_connection(
        &mut self,
        expiry_seconds: u32,
        context: &mut Context,
    ) -> Option<Publication> {
        const EVENT_BYTES_MAX: usize = 500;
        let (index, source) = (context.history.connections.len(), Source::Client(self.index));
        let events = [("connected", 0), ("disconnected", usize::MAX - 1)].map(|(event, order)| {
            let topic = format!("$SYS/brokers/sim/clients/{}/{event}", self.id);
            let mut message = Message::new(source, Kind::Event, topic, QoS::AtLeastOnce);
            message.payload_len = EVENT_BYTES_MAX;
            let message = context.history.add_message(message);
            context.history.add_copy(message, (index, order))
        });
        let (will, publish) = (context.random.percent(context.workload.wills))
            .then(|| {
                let message = context.compose(source, Kind::Will, self.is_v5());
                let message = context.history.add_message(message);
                context.copy_of(message, (index, usize::MAX))
            })
            .unzip();
        let will_delay_seconds =
            if self.is_v5() { context.random.pick(&[0, 0, 1, 1000]) } else { 0 };
        context.history.connections.push(ConnectionRecord {
            client: self.index,
            is_clean: self.must_clean,
            expiry_seconds,
            will_delay_seconds,
            will,
            events: events.map(Some),
            ..ConnectionRecord::default()
        });
        publish.map(|publish| publish.with(PropertyId::WillDelayInterval, will_delay_seconds))
    }

    fn begin_session(&mut self, expiry_seconds: u32, context: &mut Context) {
        self.give_up_session(context);
        let mut session_record = SessionRecord::new(self.index, &self.id, context.machine.moment());
        (session_record.expiry_seconds, session_record.is_v5) = (expiry_seconds, self.is_v5());
        session_record.packet_size_max = self.profile.packet_size_max;
        self.session = Some(Session {
            session_record: context.history.sessions.len(),
            last_id: PacketId::new(10_000).expect("not 0"),
            outgoing: Vec::new(),
            incoming: BTreeSet::new(),
        });
        context.history.sessions.push(session_record);
    }

    fn give_up_session(&mut self, context: &mut Context) {
        if let Some(session) = self.session.take() {
            context.history.sessions[session.session_record].is_over = true;
        }
    }

    /// The session's latest connection that was accepted.
    fn last_connection<'a>(&self, context: &'a Context) -> Option<&'a ConnectionRecord> {
        let session_record = &context.history.sessions[self.session.as_ref()?.session_record];
        Some(&context.history.connections[session_record.connection?])
    }

    /// Whether the broker must still have the session at that time.
    fn is_session_sure(&self, at: ringmq_model::Timestamp, context: &Context) -> bool {
        self.last_connection(context).is_some_and(|connection_record| {
            connection_record.expiry_seconds > 0
                && connection_record.closed.is_none_or(|closed| {
                    at < closed.time.plus_seconds(connection_record.expiry_seconds)
                })
        })
    }

    pub(super) fn handle_connack(&mut self, is_present: bool, index: usize, context: &mut Context) {
        let history = &context.history;
        let connection_record = &history.connections[index];
        let opened = connection_record.opened.expect("a shard has answered");
        let must_resume = !connection_record.is_clean && self.is_session_sure(opened.time, context);
        // A restart or an unanswered CONNECT may have put the expiry off.
        let previous =
            history.connections[..index].iter().rfind(|other| other.client == self.index);
        let may_resume = !connection_record.is_clean
            && self.last_connection(context).is_some_and(|last| {
                let is_put_off = previous.is_some_and(|previous| previous.accepted.is_none())
                    || last.closed.is_some_and(|closed| history.has_restarted_since(closed));
                must_resume || (last.expiry_seconds > 0 && is_put_off)
            });
        let is_present =
            if self.profile.version == Version::V31 { must_resume } else { is_present };
        assert!(is_present || !must_resume, "{} has lost its session", self.id);
        assert!(!is_present || may_resume, "{} resumes a session that had ended", self.id);

        if !is_present && !connection_record.is_clean {
            self.begin_session(connection_record.expiry_seconds, context);
        }

        (self.is_unanswered, self.must_clean) = (false, false);
        let (now, current) =
            (context.machine.moment(), self.session.as_ref().map(|it| it.session_record));
        context.history.connections[index].accepted = Some(now);
        for (number, session_record) in context.history.sessions.iter_mut().enumerate() {
            if Some(number) == current {
                session_record.connection = Some(index);
            } else if session_record.client == self.index {
                session_record.gone_by.get_or_insert(now);
            }
        }
        if is_present {
            self.resend(context);
        } else if context.workload.has_requests {
            self.subscribe_to_requests(context);
        }
    }

    pub fn leave(&mut self, context: &mut Context) {
        let Some(socket) = self.connection.as_ref().map(|connection| connection.socket) else {
            return;
        };
        match context.random.below(6) {
            0 => context.machine[socket].reset(),
            1 => context.machine[socket].hang_up(),
            2 => {}
            way => {
                self.send_disconnect(context);
                if way == 3 {
                    return;
                }
                context.machine[socket].hang_up();
            }
        }
        self.drop_connection(context);
    }

    fn send_disconnect(&mut self, context: &mut Context) {
        let [keeps_will, ends_session] =
            [20, 10].map(|it| self.is_v5() && context.random.percent(it));
        let Some((connection, _)) = self.sender() else { return };
        let mut properties = PropertyList::default();
        if ends_session {
            properties.integer(PropertyId::SessionExpiryInterval, 0);
        }
        let code = if keeps_will { ReasonCode::DISCONNECT_WITH_WILL } else { ReasonCode::SUCCESS };
        connection.send(
            &Packet::Disconnect(Notice { code, properties: properties.as_properties() }),
            context,
        );
        connection.is_leaving = true;
        let connection_record = &mut context.history.connections[connection.socket.0];
        (connection_record.has_dropped_will, connection_record.is_cut_short) =
            (!keeps_will, ends_session);
        if ends_session {
            self.forget_session(context);
        }
    }

    pub fn be_kicked(&mut self, context: &mut Context) {
        context.machine.trace(format_args!("{} is kicked", self.id));
        context.machine.with_shard(context.machine.home_of(&self.id), |shard| shard.kick(&self.id));
        let connections = context
            .history
            .connections
            .iter_mut()
            .filter(|connection_record| connection_record.client == self.index);
        connections.for_each(|connection_record| connection_record.is_cut_short = true);
        self.forget_session(context);
    }

    fn forget_session(&mut self, context: &mut Context) {
        self.drop_connection(context);
        self.give_up_session(context);
        self.must_clean = true;
    }

    pub(super) fn drop_connection(&mut self, context: &mut Context) {
        let Some(connection) = self.connection.take() else { return };
        let socket = &mut context.machine[connection.socket];
        // Otherwise this CONNECT could overtake the next, and take its session.
        if socket.opened.is_none() {
            socket.reset();
        }
        socket.has_stopped_reading = context.random.percent(50);
        // MQTT 3 replies count by their order, which a new connection cannot continue.
        if !self.is_v5() {
            self.requests.clear();
        }
    }
}
