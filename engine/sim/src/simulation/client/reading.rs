//! What a client does with the broker's packets.

use ringmq_codec::{AckKind, PacketId, QoS, ReasonCode};

use super::{Client, Link, Session};
use crate::simulation::Stage;
use crate::{Post, Seen};

impl Client {
    pub fn read_some(&mut self, stage: &mut Stage) {
        let Some(link) = &self.link else { return };
        let len = if stage.dice.percent(25) { 1 + stage.dice.below(40) } else { usize::MAX };
        stage.cluster[link.socket].transmit(len);
        self.read(stage);
        if !self.profile.is_slow_to_acknowledge {
            self.acknowledge(usize::MAX, stage);
        }
    }

    /// Returns how many packets there were.
    pub(super) fn read(&mut self, stage: &mut Stage) -> usize {
        let Some(link) = &self.link else { return 0 };
        let packets = stage.cluster.take(link.socket);
        if !packets.is_empty() {
            stage.history.observe(&mut stage.cluster);
        }
        packets.iter().for_each(|packet| self.handle(packet, stage));
        packets.len()
    }

    fn handle(&mut self, packet: &Seen, stage: &mut Stage) {
        let Some(link) = &mut self.link else { return };
        match *packet {
            Seen::ConnAck { session_present, code } if !link.is_accepted => {
                if code.is_error() {
                    return self.drop_link(stage);
                }
                link.is_accepted = true;
                let visit = link.socket.0;
                return self.handle_connack(session_present, visit, stage);
            }
            Seen::Closed => return self.drop_link(stage),
            _ => assert!(link.is_accepted, "{} got {packet:?} before CONNACK", self.id),
        }
        let session = self.session.as_mut().expect("it was accepted");
        let mut receipt = None;
        match *packet {
            Seen::Publish(ref post)
                if link.is_new(post, session, self.profile.receive_maximum, stage) =>
            {
                if let Some(request) = post.payload.strip_prefix('?') {
                    let request = request.parse().expect("a request that was made");
                    stage.history.receive_request(request, self.index);
                    self.requests.push_back(request);
                } else {
                    let at = stage.cluster.moment();
                    receipt = Some(stage.history.receive(session.life, link.socket.0, post, at));
                }
            }
            Seen::Ack(AckKind::PubRel, id, _) => _ = session.incoming.remove(&id),
            Seen::Ack(kind, id, code) => session.handle_ack(kind, id, code, stage),
            Seen::SubAck(id, ref codes) => link.end_change(id, Some(codes), session, stage),
            Seen::UnsubAck(id) => link.end_change(id, None, session, stage),
            Seen::PingResp => link.open_pings -= 1,
            Seen::ConnAck { .. } => panic!("{} got a second CONNACK", self.id),
            Seen::Publish(_) | Seen::Disconnect(_) | Seen::Closed => {}
        }
        link.owed.extend(packet.answer().map(|(kind, id)| (kind, id, receipt)));
    }
}

impl Link {
    /// Whether the message is for the application, and no repeat at QoS 2.
    fn is_new(
        &mut self,
        post: &Post,
        session: &mut Session,
        receive_maximum: Option<u16>,
        stage: &Stage,
    ) -> bool {
        let Some(id) = post.id else { return true };
        let own_limit = stage.cluster.setup().settings.max_inflight.get();
        let window = receive_maximum.map_or(own_limit, |max| max.min(own_limit));
        assert!(self.unacknowledged.insert(id), "{post:?} has an id that is in use");
        assert!(self.unacknowledged.len() <= window.into(), "{post:?} is past the window");
        post.qos != QoS::ExactlyOnce || session.incoming.insert(id)
    }

    fn end_change(
        &mut self,
        id: PacketId,
        codes: Option<&[ReasonCode]>,
        session: &Session,
        stage: &mut Stage,
    ) {
        let change = self.changes.remove(&id).expect("the answer is to a packet that was sent");
        let now = stage.cluster.moment();
        let (earlier, own) =
            stage.history.lives[session.life].grants.split_at_mut(change.grant_count);
        for (index, filter) in change.filters.iter().enumerate() {
            if let Some(code) = codes.map(|codes| codes[index]) {
                if code.is_error() {
                    assert!(stage.history.was_store_full, "{filter:?} was refused with {code:?}");
                    own[index].revoked = Some(own[index].sent);
                    continue;
                }
                assert_eq!(code, ReasonCode(own[index].options.qos as u8));
                own[index].confirmed = Some(now);
            }
            for grant in earlier.iter_mut().filter(|grant| grant.filter == *filter) {
                grant.revoked.get_or_insert(now);
            }
        }
    }
}

impl Session {
    fn handle_ack(&mut self, kind: AckKind, id: PacketId, code: ReasonCode, stage: &mut Stage) {
        // Each kind comes in the order of the messages [MQTT-4.6.0-2], [MQTT-4.6.0-3].
        let index = self.outgoing.iter().position(|outgoing| outgoing.awaits == kind);
        let index = index.filter(|&index| self.outgoing[index].id == id);
        let index =
            index.unwrap_or_else(|| panic!("{kind:?} of {id:?} is not the next that is due"));
        if kind != AckKind::PubComp {
            let message = &mut stage.history.messages[self.outgoing[index].message];
            message.is_refused = code.is_error();
            message.acknowledged = (!code.is_error()).then(|| stage.cluster.moment());
            assert!(!code.is_error() || stage.history.was_store_full, "{id:?} got {code:?}");
        }
        if kind == AckKind::PubRec && !code.is_error() {
            self.outgoing[index].awaits = AckKind::PubComp;
        } else {
            self.outgoing.remove(index);
        }
    }
}
