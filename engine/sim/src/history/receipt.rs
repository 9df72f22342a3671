//! What a client may be sent: wanted, intact, in order, and no more often than its QoS allows.

use ringmq_codec::{PropertyId, QoS, RetainHandling, Value};

use super::{
    History, Kind, LABEL_KEY, Message, Receipt, Route, SessionRecord, Subscription, copy_with,
};
use crate::{Moment, Publication};

fn subscription_ids(publish: &Publication) -> Vec<u32> {
    let id = |property| match property {
        (PropertyId::SubscriptionIdentifier, Value::Integer(id)) => Some(id),
        _ => None,
    };
    publish.properties.as_properties().iter().filter_map(id).collect()
}

impl History {
    /// Judges a message that a client passes to its application, and returns the receipt's index.
    pub fn receive(
        &mut self,
        session: usize,
        connection: usize,
        publish: &Publication,
        at: Moment,
    ) -> usize {
        let (copy, ids) = (self.copy_in(publish), subscription_ids(publish));
        let mut receipt = Receipt {
            session,
            connection,
            topic: publish.topic.clone(),
            copy,
            route: self.shared_route(&self.sessions[session], publish, &ids).unwrap_or(Route::Live),
            qos: publish.qos,
            at,
            is_resend: publish.dup
                && (self.sessions[session].receipts.iter().map(|&it| &self.receipts[it]))
                    .any(|it| it.copy == copy && !matches!(it.route, Route::Shared(_))),
            is_acknowledged: !publish.qos.is_acknowledged(),
        };
        if let Some(copy) = copy {
            let (message, own) = (self.message_of(copy), &self.sessions[session]);
            let sent = message.sent.unwrap_or_else(|| panic!("{publish:?} came before its cause"));
            check_content(message, publish, own);
            if receipt.route == Route::Live && publish.retain {
                receipt.route = flagged_route(own, message, publish);
            }
            match receipt.route {
                Route::Live => {
                    check_options(own, message, publish, &ids, sent, at);
                    self.check_repeat(&receipt, copy, publish, sent);
                    self.check_order(&receipt, copy, publish, sent);
                }
                Route::Shared(group) => self.check_share(&receipt, group, copy, publish, sent),
                Route::Replay | Route::LiveOrReplay => self.coverage.note("retained replays"),
            }
            self.check_will_delay(copy, at);
            self.messages[self.copies[copy].message].receipts.push(self.receipts.len());
        }
        self.sessions[session].receipts.push(self.receipts.len());
        self.receipts.push(receipt);
        self.receipts.len() - 1
    }

    fn copy_in(&self, publish: &Publication) -> Option<usize> {
        if publish.topic.starts_with("$SYS") {
            let event: serde_json::Value = serde_json::from_str(&publish.payload).expect("JSON");
            let connection =
                &self.connections[event["sockport"].as_u64().expect("a port") as usize];
            return connection.events[usize::from(publish.topic.ends_with("/disconnected"))];
        }
        (!publish.payload.is_empty()).then(|| copy_with(publish.payload.as_bytes()))
    }

    /// A client without identifiers has either one shared subscription or only others.
    fn shared_route(
        &self,
        session: &SessionRecord,
        publish: &Publication,
        ids: &[u32],
    ) -> Option<Route> {
        let is_its_own = |subscription: &&Subscription| {
            subscription.filter.group.is_some()
                && subscription.identifier.as_slice() == ids
                && subscription.filter.covers(&publish.topic)
        };
        session
            .subscriptions
            .iter()
            .find(is_its_own)
            .map(|subscription| Route::Shared(subscription.filter))
    }

    fn check_repeat(
        &mut self,
        receipt: &Receipt,
        copy: usize,
        publish: &Publication,
        sent: Moment,
    ) {
        let (message, has_lost_power) = (self.message_of(copy), self.has_lost_power_since(sent));
        let earlier = message.receipts.iter().map(|&index| &self.receipts[index]);
        let mut repeats = 0;
        for earlier in earlier.filter(|it| it.session == receipt.session && it.route == Route::Live)
        {
            let is_same_copy = earlier.copy == receipt.copy;
            let is_resend = is_same_copy
                && (earlier.qos, publish.qos, publish.dup)
                    == (QoS::AtLeastOnce, QoS::AtLeastOnce, true)
                && earlier.connection != receipt.connection;
            let is_publishers_resend = !is_same_copy && message.qos == QoS::AtLeastOnce;
            let is_redone = has_lost_power && earlier.qos < QoS::ExactlyOnce;
            assert!(
                is_resend || is_publishers_resend || is_redone,
                "{publish:?} repeats {earlier:?}"
            );
            repeats += 1;
        }
        self.coverage.add("repeats at QoS 1", repeats);
    }

    fn check_order(&mut self, receipt: &Receipt, copy: usize, publish: &Publication, sent: Moment) {
        let (message, position) = (self.message_of(copy), self.copies[copy].position);
        let (source, session) = (message.source, &self.sessions[receipt.session]);
        if session.furthest.get(&source).is_none_or(|&furthest| furthest < position) {
            self.sessions[receipt.session].furthest.insert(source, position);
            return;
        }
        // Recovery routes a QoS 2 message to the subscriptions that it finds, also to those made
        // since. And a will whose cancelling a power cut has undone is due after all.
        let is_latecomer = message.qos == QoS::ExactlyOnce
            && !session
                .own_subscriptions(message)
                .any(|it| it.filter.wants(message) && it.is_sure(sent, receipt.at));
        if (is_latecomer || message.kind == Kind::Will) && self.has_lost_power_since(sent) {
            return;
        }
        let earlier = || session.receipts.iter().map(|&index| &self.receipts[index]);
        let is_repeat = earlier().any(|earlier| earlier.copy == receipt.copy);
        let is_overtaken = earlier()
            .filter(|earlier| {
                earlier.connection == receipt.connection && earlier.route == Route::Live
            })
            .filter_map(|earlier| earlier.copy)
            .any(|other| {
                self.message_of(other).source == source && self.copies[other].position > position
            });
        assert!(is_repeat && !is_overtaken, "{} got {publish:?} out of order", session.client_id);
    }
}

fn check_content(message: &Message, publish: &Publication, session: &SessionRecord) {
    let properties = publish.properties.as_properties();
    let label = properties.user_properties().find(|(key, _)| *key == LABEL_KEY.as_bytes());
    let expiry = properties.integer(PropertyId::MessageExpiryInterval);
    let is_intact = publish.topic == message.topic
        && publish.qos <= message.qos
        && publish.retain <= message.retain
        && (message.kind == Kind::Event || publish.payload.len() == message.payload_len)
        && label.map(|(_, value)| value[0] - b'0') == message.label.filter(|_| session.is_v5)
        && expiry.is_some() == (message.expiry_seconds.is_some() && session.is_v5)
        && expiry <= message.expiry_seconds;
    assert!(is_intact, "{publish:?} is not {message:?}");
    assert!(!message.is_refused || message.copies.len() > 1, "{publish:?} was refused");
}

/// For a message that came with the retain flag.
fn flagged_route(session: &SessionRecord, message: &Message, publish: &Publication) -> Route {
    let subscriptions = || {
        session
            .own_subscriptions(message)
            .filter(|subscription| subscription.filter.covers(&message.topic))
    };
    let may_be_replay = subscriptions()
        .any(|subscription| subscription.options.retain_handling != RetainHandling::Never);
    match (
        subscriptions().any(|subscription| subscription.options.retain_as_published),
        may_be_replay,
    ) {
        (true, true) => Route::LiveOrReplay,
        (true, false) => Route::Live,
        (false, true) => Route::Replay,
        (false, false) => {
            panic!("{} did not ask for the retained {publish:?}", session.client_id)
        }
    }
}

/// One copy serves all matching subscriptions, at their highest QoS and with all their identifiers.
fn check_options(
    session: &SessionRecord,
    message: &Message,
    publish: &Publication,
    ids: &[u32],
    sent: Moment,
    at: Moment,
) {
    let routed_by = message.acknowledged.unwrap_or(at);
    let wanting = || {
        session.own_subscriptions(message).filter(|subscription| subscription.filter.wants(message))
    };
    let possible = || wanting().filter(|subscription| subscription.is_possible(sent, routed_by));
    let sure = || wanting().filter(|subscription| subscription.is_sure(sent, routed_by));
    // A full store lowers an event to QoS 0.
    let qos_min = if message.kind == Kind::Event { QoS::AtMostOnce } else { message.qos };
    let is_right = possible().any(|subscription| subscription.options.qos >= publish.qos)
        && ids.iter().all(|&id| possible().any(|subscription| subscription.identifier == Some(id)))
        && sure().all(|subscription| {
            publish.qos >= subscription.options.qos.min(qos_min)
                && subscription.identifier.is_none_or(|id| ids.contains(&id))
                && publish.retain >= (message.retain && subscription.options.retain_as_published)
        });
    assert!(is_right, "{} got {publish:?} through {:#?}", session.client_id, session.subscriptions);
}
