//! What a client does with the broker's packets.

use ringmq_codec::{AckKind, PacketId, QoS, ReasonCode};

use super::{Client, Connection, Session};
use crate::simulation::Context;
use crate::{Publication, Received};

impl Client {
    pub fn read_some(&mut self, context: &mut Context) {
        let Some(connection) = &self.connection else { return };
        let len =
            if context.random.percent(25) { 1 + context.random.below(40) } else { usize::MAX };
        context.machine[connection.socket].transmit(len);
        self.read(context);
        if !self.profile.is_slow_to_acknowledge {
            self.acknowledge(usize::MAX, context);
        }
    }

    /// Returns how many packets there were.
    pub(super) fn read(&mut self, context: &mut Context) -> usize {
        let Some(connection) = &self.connection else { return 0 };
        let packets = context.machine.take(connection.socket);
        if !packets.is_empty() {
            context.history.observe(&mut context.machine);
        }
        packets.iter().for_each(|packet| self.handle(packet, context));
        packets.len()
    }

    fn handle(&mut self, packet: &Received, context: &mut Context) {
        let Some(connection) = &mut self.connection else { return };
        match *packet {
            Received::ConnAck { session_present, code } if !connection.is_accepted => {
                if code.is_error() {
                    return self.drop_connection(context);
                }
                connection.is_accepted = true;
                let connection_record = connection.socket.0;
                return self.handle_connack(session_present, connection_record, context);
            }
            Received::Closed => return self.drop_connection(context),
            _ => assert!(connection.is_accepted, "{} got {packet:?} before CONNACK", self.id),
        }
        let session = self.session.as_mut().expect("it was accepted");
        let mut receipt = None;
        match *packet {
            Received::Publish(ref publish)
                if connection.is_new(publish, session, self.profile.receive_maximum, context) =>
            {
                if let Some(request) = publish.payload.strip_prefix('?') {
                    let request = request.parse().expect("a request that was made");
                    context.history.receive_request(request, self.index);
                    self.requests.push_back(request);
                } else {
                    let at = context.machine.moment();
                    receipt = Some(context.history.receive(
                        session.session_record,
                        connection.socket.0,
                        publish,
                        at,
                    ));
                }
            }
            Received::Ack(AckKind::PubRel, id, _) => _ = session.incoming.remove(&id),
            Received::Ack(kind, id, code) => session.handle_ack(kind, id, code, context),
            Received::SubAck(id, ref codes) => {
                connection.end_change(id, Some(codes), session, context)
            }
            Received::UnsubAck(id) => connection.end_change(id, None, session, context),
            Received::PingResp => connection.open_pings -= 1,
            Received::ConnAck { .. } => panic!("{} got a second CONNACK", self.id),
            Received::Publish(_) | Received::Disconnect(_) | Received::Closed => {}
        }
        connection.owed.extend(packet.answer().map(|(kind, id)| (kind, id, receipt)));
    }
}

impl Connection {
    /// Whether the message is for the application, and no repeat at QoS 2.
    fn is_new(
        &mut self,
        publish: &Publication,
        session: &mut Session,
        receive_maximum: Option<u16>,
        context: &Context,
    ) -> bool {
        let Some(id) = publish.id else { return true };
        let own_limit = context.machine.setup().settings.max_inflight.get();
        let window = receive_maximum.map_or(own_limit, |max| max.min(own_limit));
        assert!(self.unacknowledged.insert(id), "{publish:?} has an id that is in use");
        assert!(self.unacknowledged.len() <= window.into(), "{publish:?} is past the window");
        publish.qos != QoS::ExactlyOnce || session.incoming.insert(id)
    }

    fn end_change(
        &mut self,
        id: PacketId,
        codes: Option<&[ReasonCode]>,
        session: &Session,
        context: &mut Context,
    ) {
        let change = self.changes.remove(&id).expect("the answer is to a packet that was sent");
        let now = context.machine.moment();
        let (earlier, own) = context.history.sessions[session.session_record]
            .subscriptions
            .split_at_mut(change.subscription_count);
        for (index, filter) in change.filters.iter().enumerate() {
            if let Some(code) = codes.map(|codes| codes[index]) {
                if code.is_error() {
                    assert!(context.history.was_store_full, "{filter:?} was refused with {code:?}");
                    own[index].removal_confirmed = Some(own[index].sent);
                    continue;
                }
                assert_eq!(code, ReasonCode(own[index].options.qos as u8));
                own[index].confirmed = Some(now);
            }
            for subscription in
                earlier.iter_mut().filter(|subscription| subscription.filter == *filter)
            {
                subscription.removal_confirmed.get_or_insert(now);
            }
        }
    }
}

impl Session {
    fn handle_ack(&mut self, kind: AckKind, id: PacketId, code: ReasonCode, context: &mut Context) {
        // Each kind comes in the order of the messages [MQTT-4.6.0-2], [MQTT-4.6.0-3].
        let index = self.outgoing.iter().position(|outgoing| outgoing.awaits == kind);
        let index = index.filter(|&index| self.outgoing[index].id == id);
        let index =
            index.unwrap_or_else(|| panic!("{kind:?} of {id:?} is not the next that is due"));
        if kind != AckKind::PubComp {
            let message = &mut context.history.messages[self.outgoing[index].message];
            message.is_refused = code.is_error();
            message.acknowledged = (!code.is_error()).then(|| context.machine.moment());
            assert!(!code.is_error() || context.history.was_store_full, "{id:?} got {code:?}");
        }
        if kind == AckKind::PubRec && !code.is_error() {
            self.outgoing[index].awaits = AckKind::PubComp;
        } else {
            self.outgoing.remove(index);
        }
    }
}
