//! SUBSCRIBE and UNSUBSCRIBE (3.8, 3.10).

use std::sync::Arc;

use ringmq_codec::{
    Packet, PacketId, PacketType, PropertyId, ReasonCode, RetainHandling, SubAck, Subscribe,
    SubscriptionOptions, Unsubscribe, Violation,
};
use ringmq_model::storage::{Change, SubscriptionRecord};
use ringmq_model::{Counter, ShardId, Switch};

use super::Shard;
use super::publish::STORE_FULL;
use crate::fence::Stage;
use crate::hello::encode_with_reason;
use crate::link::Item;
use crate::routes::{Interest, Subscriber};
use crate::selector::Selector;
use crate::session::SessionId;

/// One entry's reason code, and the cause in words.
type Denial = (ReasonCode, String);

impl Shard {
    pub(super) fn handle_subscribe(
        &mut self,
        id: SessionId,
        subscribe: &Subscribe<'_>,
    ) -> Result<(), Violation> {
        self.commons.count(Counter::Subscribes);
        if subscribe
            .filters
            .iter()
            .any(|(text, options)| options.no_local && text.starts_with("$share/"))
        {
            return Err(Violation::protocol("No Local is set on a shared subscription")); // [MQTT-3.8.3-4]
        }
        let identifier = subscribe.properties.integer(PropertyId::SubscriptionIdentifier);
        let mut first_fault = None;
        let subscribe_to = |&(text, options): &(&str, SubscriptionOptions)| match self
            .subscribe(id, text, options, identifier)
        {
            Ok(()) => ReasonCode(options.qos as u8),
            Err((code, fault)) => {
                let refused = self.sessions[id].refused(Some(text.as_bytes()));
                let cause = format_args!("refused a subscription: {fault}");
                self.commons.note_refusal(Counter::SubscriptionsRefused, refused, &cause);
                first_fault.get_or_insert(fault);
                code
            }
        };
        let codes = subscribe.filters.iter().map(subscribe_to).collect();
        self.confirm(id, subscribe.id, codes, first_fault, PacketType::SubAck);
        // Asked for now, the first page arrives ahead of anything published after the SUBACK.
        self.ask_for_retained(id);
        self.await_barrier(id);
        Ok(())
    }

    fn reads_expressions(&mut self, id: SessionId) -> bool {
        self.setup.settings.subscription_message_filter == Switch::Enable
            && self.sessions[id].connected().version.is_v5()
    }

    fn subscribe(
        &mut self,
        id: SessionId,
        text: &str,
        mut options: SubscriptionOptions,
        identifier: Option<u32>,
    ) -> Result<(), Denial> {
        let reads_expression = self.reads_expressions(id);
        if !reads_expression {
            self.hint_at_filters(id, text);
        }
        let selector = Selector::parse(text, reads_expression, &self.setup.settings)
            .map_err(|fault| (ReasonCode::TOPIC_FILTER_INVALID, fault))?;
        let (session, key) = (&mut self.sessions[id], selector.key());
        if !session.permissions.may_subscribe_at(selector.base.as_bytes(), options.qos) {
            return Err((
                ReasonCode::NOT_AUTHORIZED,
                "the client may not subscribe to this topic filter".into(),
            ));
        }
        if session.connected().is_mqtt3_bridge {
            // What it forwards must not come back to it, and what it is sent must stay retained.
            (options.no_local, options.retain_as_published) = (!selector.is_shared(), true);
        }
        let is_new = session.subscriptions.get(&key).is_none();
        if is_new && session.subscriptions.len() >= self.setup.settings.max_subscriptions {
            return Err((
                ReasonCode::QUOTA_EXCEEDED,
                "the session has mqtt.max_subscriptions subscriptions".into(),
            ));
        }
        if is_new && session.queue.is_some() && self.commons.journal.is_full {
            return Err((ReasonCode::QUOTA_EXCEEDED, STORE_FULL.reason.into()));
        }

        let has_expression = selector.expression.is_some();
        let record =
            SubscriptionRecord { filter: Arc::clone(&key), has_expression, options, identifier };
        let old = session.subscriptions.insert(record.clone());
        if old.as_ref() != Some(&record) {
            session.record(&mut self.commons, |queue| Change::PutSubscription {
                queue,
                subscription: Box::new(record.clone()),
            });
            // The same string means another subscription if its `?` was read the other way.
            if let Some(old) = old.as_ref().filter(|old| old.has_expression != has_expression) {
                self.withdraw_subscription(id, old);
            }
            let is_replacement = old.is_some_and(|old| old.has_expression == has_expression);
            self.count_subscription(&selector, isize::from(!is_replacement));
            let subscriber = Subscriber::new(id, self.sessions[id].queue.is_some(), &record);
            self.set_subscription(id, &selector, Some(subscriber));
        }

        let wants_retained = match options.retain_handling {
            RetainHandling::Always => true,
            RetainHandling::IfNew => is_new,
            RetainHandling::Never => false,
        };
        let scans = &mut self.sessions[id].scans;
        if !is_new
            && let Some(index) = scans.iter().position(|scan| scan.subscription.filter == key)
        {
            // A set that is still owed starts again, or goes on under the new options.
            if wants_retained {
                scans.remove(index);
            } else {
                scans[index].subscription = record.clone();
            }
        }
        if wants_retained && !selector.is_shared() {
            self.start_scan(id, record);
        }
        self.offer_to_awaiting(id, Some(selector.base));
        Ok(())
    }

    fn hint_at_filters(&mut self, id: SessionId, text: &str) {
        if !self.has_hinted_at_filters
            && text.contains('?')
            && self.sessions[id].connected().version.is_v5()
            && Selector::parse(text, true, &self.setup.settings).is_ok()
        {
            self.tell_of_filter_hint(text.into());
        }
    }

    /// The keeper logs the hint, so that there is one for the whole broker.
    pub(super) fn tell_of_filter_hint(&mut self, subscription: Box<str>) {
        if std::mem::replace(&mut self.has_hinted_at_filters, true) {
            return;
        }
        if self.id == ShardId::KEEPER {
            tracing::warn!(
                ?subscription,
                "this looks like a subscription filter, but was taken as a literal topic filter; \
                 to switch filters on, set mqtt.subscription_message_filter = \"enable\""
            );
        } else {
            self.links.send(ShardId::KEEPER, Item::FilterHint(subscription));
        }
    }

    pub(super) fn count_subscription(&mut self, selector: &Selector<'_>, change: isize) {
        self.subscription_count = self.subscription_count.wrapping_add_signed(change);
        if selector.is_shared() {
            self.shared_subscription_count =
                self.shared_subscription_count.wrapping_add_signed(change);
        }
    }

    /// Puts a subscription into the routes, or takes it out, and tells the other shards.
    pub(super) fn set_subscription(
        &mut self,
        id: SessionId,
        selector: &Selector<'_>,
        subscriber: Option<Subscriber>,
    ) {
        if selector.is_shared() {
            self.set_membership(id, &selector.group_name(), subscriber);
        } else if let Some(interest) = self.routes.set_subscriber(selector, id, subscriber) {
            self.announce_interest(selector.base.as_bytes(), interest);
        }
    }

    fn announce_interest(&mut self, filter: &[u8], interest: Interest) {
        self.links.broadcast(|| Item::Interest { filter: filter.into(), interest });
    }

    pub(super) fn withdraw_subscription(&mut self, id: SessionId, record: &SubscriptionRecord) {
        let selector = Selector::of_record(record);
        self.count_subscription(&selector, -1);
        self.set_subscription(id, &selector, None);
    }

    pub(super) fn handle_unsubscribe(&mut self, id: SessionId, unsubscribe: &Unsubscribe<'_>) {
        self.commons.count(Counter::Unsubscribes);
        let unsubscribe_from = |text: &&str| {
            let keys = self.keys_named_by(id, text);
            for key in &keys {
                let session = &mut self.sessions[id];
                session.record(&mut self.commons, |queue| Change::DeleteSubscription {
                    queue,
                    filter: Arc::clone(key),
                });
                if let Some(record) = session.subscriptions.remove(key) {
                    self.withdraw_subscription(id, &record);
                }
            }
            if keys.is_empty() { ReasonCode::NO_SUBSCRIPTION_EXISTED } else { ReasonCode::SUCCESS }
        };
        let codes = unsubscribe.filters.iter().map(unsubscribe_from).collect();
        let session = &mut self.sessions[id];
        session.scans.retain(|scan| session.subscriptions.get(&scan.subscription.filter).is_some());
        self.confirm(id, unsubscribe.id, codes, None, PacketType::UnsubAck);
        // Other shards need not have heard: a message that they still send finds no subscriber.
        if self.sessions[id].queue.is_some() {
            self.await_barrier(id);
        }
    }

    /// The subscription with this string or an equal expression, or else all expressions on this base.
    fn keys_named_by(&mut self, id: SessionId, text: &str) -> Vec<Arc<str>> {
        let reads_expression = self.reads_expressions(id);
        let subscriptions = &self.sessions[id].subscriptions;
        let equal = || {
            let selector = Selector::parse(text, reads_expression, &self.setup.settings).ok()?;
            subscriptions.get(&selector.key())
        };
        if let Some(record) = subscriptions.get(text).or_else(equal) {
            return vec![Arc::clone(&record.filter)];
        }
        let prefix = format!("{text}?");
        subscriptions
            .starting_with(&prefix)
            .filter(|record| record.split().0 == text)
            .map(|record| Arc::clone(&record.filter))
            .collect()
    }

    fn confirm(
        &mut self,
        id: SessionId,
        packet_id: PacketId,
        codes: Vec<ReasonCode>,
        fault: Option<String>,
        packet_type: PacketType,
    ) {
        let connection = self.sessions[id].connected();
        let fault = fault.filter(|_| connection.wants_reason_strings).unwrap_or_default();
        let bytes = encode_with_reason(&fault, connection.packet_size_max, |properties| {
            let ack = SubAck { id: packet_id, properties, codes: codes.clone() };
            let packet =
                if packet_type == PacketType::SubAck { Packet::SubAck } else { Packet::UnsubAck };
            packet(ack).to_vec(connection.version)
        });
        connection.write(&mut self.commons, |out| out.extend_from_slice(&bytes));
    }

    /// Keeps the confirmation back until every shard has handled all that this one has announced,
    /// also for other subscribers, and until a stored session's change is synced.
    fn await_barrier(&mut self, id: SessionId) {
        let stage = if self.sessions[id].queue.is_some() { Stage::Synced } else { Stage::Admitted };
        if !self.is_caught_up(stage) {
            let connection = self.sessions[id].connected();
            connection.gate_until(stage, &mut self.commons);
        }
    }
}
