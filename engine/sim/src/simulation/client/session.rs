//! How a client comes and goes, and which session it may find.

use std::collections::BTreeSet;

use ringmq_codec::{Notice, Packet, PacketId, PropertyId, PropertyList, QoS, ReasonCode, Version};

use super::{Client, Link, Session};
use crate::history::{Kind, Life, Message, Source, Visit};
use crate::simulation::Stage;
use crate::{Login, Post};

impl Client {
    /// Any earlier connection is left open, for the broker to take over.
    pub fn connect(&mut self, stage: &mut Stage) {
        self.drop_link(stage);
        stage.history.observe(&mut stage.cluster);
        let may_be_another =
            self.is_unanswered && !self.is_session_sure(stage.cluster.now(), stage);
        let is_persistent = stage.dice.percent(stage.habits.persistent);
        let kept = self.session.as_ref().map(|it| stage.history.lives[it.life].expiry_seconds);
        let kept = kept.filter(|seconds| *seconds > 0);
        self.must_clean |= may_be_another
            || stage.dice.percent(if kept.is_some() {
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
            _ if stage.dice.percent(stage.habits.short_expiry) => 1,
            _ => stage.dice.pick(&[3600, u32::MAX]),
        };
        let will = self.add_visit(expiry_seconds, stage);
        let socket = stage.cluster.connect(&self.login(expiry_seconds, will));
        (self.link, self.is_unanswered) = (Some(Link::new(socket, stage.cluster.now())), true);
        if self.must_clean {
            self.begin_session(expiry_seconds, stage);
        }
    }

    fn login(&self, expiry_seconds: u32, will: Option<Post>) -> Login {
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
    fn add_visit(&mut self, expiry_seconds: u32, stage: &mut Stage) -> Option<Post> {
        const EVENT_BYTES_MAX: usize = 500;
        let (index, source) = (stage.history.visits.len(), Source::Client(self.index));
        let events = [("connected", 0), ("disconnected", usize::MAX - 1)].map(|(event, order)| {
            let topic = format!("$SYS/brokers/sim/clients/{}/{event}", self.id);
            let mut message = Message::new(source, Kind::Event, topic, QoS::AtLeastOnce);
            message.payload_len = EVENT_BYTES_MAX;
            let message = stage.history.add_message(message);
            stage.history.add_copy(message, (index, order))
        });
        let (will, post) = (stage.dice.percent(stage.habits.wills))
            .then(|| {
                let message = stage.compose(source, Kind::Will, self.is_v5());
                let message = stage.history.add_message(message);
                stage.copy_of(message, (index, usize::MAX))
            })
            .unzip();
        let will_delay_seconds = if self.is_v5() { stage.dice.pick(&[0, 0, 1, 1000]) } else { 0 };
        stage.history.visits.push(Visit {
            client: self.index,
            is_clean: self.must_clean,
            expiry_seconds,
            will_delay_seconds,
            will,
            events,
            ..Visit::default()
        });
        post.map(|post| post.with(PropertyId::WillDelayInterval, will_delay_seconds))
    }

    fn begin_session(&mut self, expiry_seconds: u32, stage: &mut Stage) {
        self.give_up_session(stage);
        let mut life = Life::new(self.index, &self.id, stage.cluster.moment());
        (life.expiry_seconds, life.is_v5) = (expiry_seconds, self.is_v5());
        life.packet_size_max = self.profile.packet_size_max;
        self.session = Some(Session {
            life: stage.history.lives.len(),
            last_id: PacketId::new(10_000).expect("not 0"),
            outgoing: Vec::new(),
            incoming: BTreeSet::new(),
        });
        stage.history.lives.push(life);
    }

    fn give_up_session(&mut self, stage: &mut Stage) {
        if let Some(session) = self.session.take() {
            stage.history.lives[session.life].is_over = true;
        }
    }

    /// The session's latest connection that was accepted.
    fn last_visit<'a>(&self, stage: &'a Stage) -> Option<&'a Visit> {
        let life = &stage.history.lives[self.session.as_ref()?.life];
        Some(&stage.history.visits[life.visit?])
    }

    /// Whether the broker must still have the session at that time.
    fn is_session_sure(&self, at: ringmq_model::Timestamp, stage: &Stage) -> bool {
        self.last_visit(stage).is_some_and(|visit| {
            visit.expiry_seconds > 0
                && visit
                    .closed
                    .is_none_or(|closed| at < closed.time.plus_seconds(visit.expiry_seconds))
        })
    }

    pub(super) fn handle_connack(&mut self, is_present: bool, index: usize, stage: &mut Stage) {
        let history = &stage.history;
        let visit = &history.visits[index];
        let opened = visit.opened.expect("a shard has answered");
        let must_resume = !visit.is_clean && self.is_session_sure(opened.time, stage);
        // A restart or an unanswered CONNECT may have put the expiry off.
        let previous = history.visits[..index].iter().rfind(|other| other.client == self.index);
        let may_resume = !visit.is_clean
            && self.last_visit(stage).is_some_and(|last| {
                let is_put_off = previous.is_some_and(|previous| previous.accepted.is_none())
                    || last.closed.is_some_and(|closed| history.has_restarted_since(closed));
                must_resume || (last.expiry_seconds > 0 && is_put_off)
            });
        let is_present =
            if self.profile.version == Version::V31 { must_resume } else { is_present };
        assert!(is_present || !must_resume, "{} has lost its session", self.id);
        assert!(!is_present || may_resume, "{} resumes a session that had ended", self.id);

        if !is_present && !visit.is_clean {
            self.begin_session(visit.expiry_seconds, stage);
        }

        (self.is_unanswered, self.must_clean) = (false, false);
        let (now, current) = (stage.cluster.moment(), self.session.as_ref().map(|it| it.life));
        stage.history.visits[index].accepted = Some(now);
        for (number, life) in stage.history.lives.iter_mut().enumerate() {
            if Some(number) == current {
                life.visit = Some(index);
            } else if life.client == self.index {
                life.gone_by.get_or_insert(now);
            }
        }
        if is_present {
            self.resend(stage);
        } else if stage.habits.has_requests {
            self.subscribe_to_requests(stage);
        }
    }

    pub fn leave(&mut self, stage: &mut Stage) {
        let Some(socket) = self.link.as_ref().map(|link| link.socket) else { return };
        match stage.dice.below(6) {
            0 => stage.cluster[socket].reset(),
            1 => stage.cluster[socket].hang_up(),
            2 => {}
            way => {
                self.say_farewell(stage);
                if way == 3 {
                    return;
                }
                stage.cluster[socket].hang_up();
            }
        }
        self.drop_link(stage);
    }

    fn say_farewell(&mut self, stage: &mut Stage) {
        let [keeps_will, ends_session] = [20, 10].map(|it| self.is_v5() && stage.dice.percent(it));
        let Some((link, _)) = self.speaker() else { return };
        let mut properties = PropertyList::default();
        if ends_session {
            properties.integer(PropertyId::SessionExpiryInterval, 0);
        }
        let code = if keeps_will { ReasonCode::DISCONNECT_WITH_WILL } else { ReasonCode::SUCCESS };
        link.send(
            &Packet::Disconnect(Notice { code, properties: properties.as_properties() }),
            stage,
        );
        link.is_leaving = true;
        let visit = &mut stage.history.visits[link.socket.0];
        (visit.has_said_farewell, visit.is_cut_short) = (!keeps_will, ends_session);
        if ends_session {
            self.forget_session(stage);
        }
    }

    pub fn be_kicked(&mut self, stage: &mut Stage) {
        stage.cluster.trace(format_args!("{} is kicked", self.id));
        stage.cluster.visit(stage.cluster.home_of(&self.id), |shard| shard.kick(&self.id));
        let visits = stage.history.visits.iter_mut().filter(|visit| visit.client == self.index);
        visits.for_each(|visit| visit.is_cut_short = true);
        self.forget_session(stage);
    }

    fn forget_session(&mut self, stage: &mut Stage) {
        self.drop_link(stage);
        self.give_up_session(stage);
        self.must_clean = true;
    }

    pub(super) fn drop_link(&mut self, stage: &mut Stage) {
        let Some(link) = self.link.take() else { return };
        let socket = &mut stage.cluster[link.socket];
        // Otherwise this CONNECT could overtake the next, and take its session.
        if socket.opened.is_none() {
            socket.reset();
        }
        socket.is_deaf = stage.dice.percent(50);
        // MQTT 3 replies count by their order, which a new connection cannot continue.
        if !self.is_v5() {
            self.requests.clear();
        }
    }
}
