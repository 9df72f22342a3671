//! What a client may be sent: wanted, intact, in order, and no more often than its QoS allows.

use ringmq_codec::{PropertyId, QoS, RetainHandling, Value};

use super::{Grant, History, Kind, LABEL_KEY, Life, Message, Receipt, Route, copy_with};
use crate::{Moment, Post};

fn subscription_ids(post: &Post) -> Vec<u32> {
    let id = |property| match property {
        (PropertyId::SubscriptionIdentifier, Value::Integer(id)) => Some(id),
        _ => None,
    };
    post.properties.as_properties().iter().filter_map(id).collect()
}

impl History {
    /// Judges a message that a client passes to its application, and returns the receipt's index.
    pub fn receive(&mut self, life: usize, visit: usize, post: &Post, at: Moment) -> usize {
        let (copy, ids) = (self.copy_in(post), subscription_ids(post));
        let mut receipt = Receipt {
            life,
            visit,
            topic: post.topic.clone(),
            copy,
            route: self.shared_route(&self.lives[life], post, &ids).unwrap_or(Route::Live),
            qos: post.qos,
            at,
            is_resend: post.dup
                && (self.lives[life].receipts.iter().map(|&it| &self.receipts[it]))
                    .any(|it| it.copy == copy && !matches!(it.route, Route::Shared(_))),
            is_acknowledged: !post.qos.is_acknowledged(),
        };
        if let Some(copy) = copy {
            let (message, own) = (self.message_of(copy), &self.lives[life]);
            let sent = message.sent.unwrap_or_else(|| panic!("{post:?} came before its cause"));
            check_content(message, post, own);
            if receipt.route == Route::Live && post.retain {
                receipt.route = flagged_route(own, message, post);
            }
            match receipt.route {
                Route::Live => {
                    check_terms(own, message, post, &ids, sent, at);
                    self.check_repeat(&receipt, copy, post, sent);
                    self.check_order(&receipt, copy, post, sent);
                }
                Route::Shared(group) => self.check_share(&receipt, group, copy, post, sent),
                Route::Replay | Route::LiveOrReplay => self.coverage.note("retained replays"),
            }
            self.check_will_delay(copy, at);
            self.messages[self.copies[copy].message].receipts.push(self.receipts.len());
        }
        self.lives[life].receipts.push(self.receipts.len());
        self.receipts.push(receipt);
        self.receipts.len() - 1
    }

    fn copy_in(&self, post: &Post) -> Option<usize> {
        if post.topic.starts_with("$SYS") {
            let event: serde_json::Value = serde_json::from_str(&post.payload).expect("JSON");
            let visit = &self.visits[event["sockport"].as_u64().expect("a port") as usize];
            return Some(visit.events[usize::from(post.topic.ends_with("/disconnected"))]);
        }
        (!post.payload.is_empty()).then(|| copy_with(post.payload.as_bytes()))
    }

    /// A client without identifiers has either one shared subscription or only others.
    fn shared_route(&self, life: &Life, post: &Post, ids: &[u32]) -> Option<Route> {
        let is_its_own = |grant: &&Grant| {
            grant.filter.group.is_some()
                && grant.identifier.as_slice() == ids
                && grant.filter.covers(&post.topic)
        };
        life.grants.iter().find(is_its_own).map(|grant| Route::Shared(grant.filter))
    }

    fn check_repeat(&mut self, receipt: &Receipt, copy: usize, post: &Post, sent: Moment) {
        let (message, has_lost_power) = (self.message_of(copy), self.has_lost_power_since(sent));
        let earlier = message.receipts.iter().map(|&index| &self.receipts[index]);
        let mut repeats = 0;
        for earlier in earlier.filter(|it| it.life == receipt.life && it.route == Route::Live) {
            let is_same_copy = earlier.copy == receipt.copy;
            let is_resend = is_same_copy
                && (earlier.qos, post.qos, post.dup) == (QoS::AtLeastOnce, QoS::AtLeastOnce, true)
                && earlier.visit != receipt.visit;
            let is_publishers_resend = !is_same_copy && message.qos == QoS::AtLeastOnce;
            let is_redone = has_lost_power && earlier.qos < QoS::ExactlyOnce;
            assert!(is_resend || is_publishers_resend || is_redone, "{post:?} repeats {earlier:?}");
            repeats += 1;
        }
        self.coverage.add("repeats at QoS 1", repeats);
    }

    fn check_order(&mut self, receipt: &Receipt, copy: usize, post: &Post, sent: Moment) {
        let (message, place) = (self.message_of(copy), self.copies[copy].place);
        let (source, life) = (message.source, &self.lives[receipt.life]);
        if life.furthest.get(&source).is_none_or(|&furthest| furthest < place) {
            self.lives[receipt.life].furthest.insert(source, place);
            return;
        }
        // Recovery routes a QoS 2 message to the subscriptions that it finds, also to those made
        // since. And a will whose cancelling a power cut has undone is due after all.
        let is_latecomer = message.qos == QoS::ExactlyOnce
            && !life
                .own_grants(message)
                .any(|it| it.filter.wants(message) && it.is_sure(sent, receipt.at));
        if (is_latecomer || message.kind == Kind::Will) && self.has_lost_power_since(sent) {
            return;
        }
        let earlier = || life.receipts.iter().map(|&index| &self.receipts[index]);
        let is_repeat = earlier().any(|earlier| earlier.copy == receipt.copy);
        let is_overtaken = earlier()
            .filter(|earlier| earlier.visit == receipt.visit && earlier.route == Route::Live)
            .filter_map(|earlier| earlier.copy)
            .any(|other| {
                self.message_of(other).source == source && self.copies[other].place > place
            });
        assert!(is_repeat && !is_overtaken, "{} got {post:?} out of order", life.client_id);
    }
}

fn check_content(message: &Message, post: &Post, life: &Life) {
    let properties = post.properties.as_properties();
    let label = properties.user_properties().find(|(key, _)| *key == LABEL_KEY.as_bytes());
    let expiry = properties.integer(PropertyId::MessageExpiryInterval);
    let is_intact = post.topic == message.topic
        && post.qos <= message.qos
        && post.retain <= message.retain
        && (message.kind == Kind::Event || post.payload.len() == message.payload_len)
        && label.map(|(_, value)| value[0] - b'0') == message.label.filter(|_| life.is_v5)
        && expiry.is_some() == (message.expiry_seconds.is_some() && life.is_v5)
        && expiry <= message.expiry_seconds;
    assert!(is_intact, "{post:?} is not {message:?}");
    assert!(!message.is_refused || message.copies.len() > 1, "{post:?} was refused");
}

/// For a message that came with the retain flag.
fn flagged_route(life: &Life, message: &Message, post: &Post) -> Route {
    let grants = || life.own_grants(message).filter(|grant| grant.filter.covers(&message.topic));
    let may_be_replay =
        grants().any(|grant| grant.options.retain_handling != RetainHandling::Never);
    match (grants().any(|grant| grant.options.retain_as_published), may_be_replay) {
        (true, true) => Route::LiveOrReplay,
        (true, false) => Route::Live,
        (false, true) => Route::Replay,
        (false, false) => panic!("{} did not ask for the retained {post:?}", life.client_id),
    }
}

/// One copy serves all matching subscriptions, at their highest QoS and with all their identifiers.
fn check_terms(life: &Life, message: &Message, post: &Post, ids: &[u32], sent: Moment, at: Moment) {
    let routed_by = message.acknowledged.unwrap_or(at);
    let wanting = || life.own_grants(message).filter(|grant| grant.filter.wants(message));
    let possible = || wanting().filter(|grant| grant.is_possible(sent, routed_by));
    let sure = || wanting().filter(|grant| grant.is_sure(sent, routed_by));
    // A full store lowers an event to QoS 0.
    let qos_min = if message.kind == Kind::Event { QoS::AtMostOnce } else { message.qos };
    let is_right = possible().any(|grant| grant.options.qos >= post.qos)
        && ids.iter().all(|&id| possible().any(|grant| grant.identifier == Some(id)))
        && sure().all(|grant| {
            post.qos >= grant.options.qos.min(qos_min)
                && grant.identifier.is_none_or(|id| ids.contains(&id))
                && post.retain >= (message.retain && grant.options.retain_as_published)
        });
    assert!(is_right, "{} got {post:?} through {:#?}", life.client_id, life.grants);
}
