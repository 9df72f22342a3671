//! Making and ending one subscription.

use std::sync::Arc;

use ringmq_codec::{ReasonCode, RetainHandling, SubscriptionOptions};
use ringmq_model::storage::{Change, SubscriptionRecord};
use ringmq_model::{ShardId, Switch};

use super::Shard;
use super::publish::STORE_FULL;
use crate::link::Item;
use crate::request::Awaited;
use crate::routes::{Interest, Subscriber};
use crate::selector::Selector;
use crate::session::SessionId;

/// One entry's reason code, and the cause in words.
type Denial = (ReasonCode, String);

impl Shard {
    fn reads_expressions(&mut self, id: SessionId) -> bool {
        self.setup.settings.subscription_message_filter == Switch::Enable
            && self.sessions[id].connected().version.is_v5()
    }

    pub(super) fn subscribe(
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
        let has_expression = selector.expression.is_some();
        let record = SubscriptionRecord { filter: key, has_expression, options, identifier };
        let old = session.subscriptions.get(&record.filter);
        let (is_new, is_unchanged) = (old.is_none(), old == Some(&record));
        // The same string means another subscription if its `?` was read the other way.
        let is_replacement = old.is_some_and(|old| old.has_expression == has_expression);
        let over_quota = |fault: &str| (ReasonCode::QUOTA_EXCEEDED, fault.to_owned());
        if !is_replacement {
            session.subscriptions.check_room(&record, &self.setup.settings).map_err(over_quota)?;
        }
        if is_new && session.queue.is_some() && self.commons.journal.is_full {
            return Err(over_quota(STORE_FULL.reason));
        }

        if !is_unchanged {
            let old = session.subscriptions.insert(record.clone());
            session.record(&mut self.commons, |queue| Change::PutSubscription {
                queue,
                subscription: Box::new(record.clone()),
            });
            if let Some(old) = old.filter(|_| !is_replacement) {
                self.withdraw_subscription(id, &old);
            }
            self.count_subscription(&selector, isize::from(!is_replacement));
            self.route_subscription(id, &selector, &record);
        }

        let wants_retained = match options.retain_handling {
            RetainHandling::Always => true,
            RetainHandling::IfNew => is_new,
            RetainHandling::Never => false,
        };
        if wants_retained && !selector.is_shared() {
            let serial = self.fresh_serial();
            self.sessions[id].scans.start(serial, record);
        } else {
            self.sessions[id].scans.update(record);
        }
        if !is_replacement {
            self.offer_to_awaiting(Awaited::Topic(selector.base.as_bytes()));
        }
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

    fn route_subscription(
        &mut self,
        id: SessionId,
        selector: &Selector<'_>,
        record: &SubscriptionRecord,
    ) {
        let subscriber = Subscriber::new(id, self.sessions[id].queue.is_some(), record);
        self.set_subscription(id, selector, Some(subscriber));
    }

    /// Takes all of a session's subscriptions out of the routes, or puts them back.
    pub(super) fn set_suspended(&mut self, id: SessionId, is_suspended: bool) {
        if std::mem::replace(&mut self.sessions[id].is_suspended, is_suspended) == is_suspended {
            return;
        }
        let subscriptions = std::mem::take(&mut self.sessions[id].subscriptions);
        for record in subscriptions.iter() {
            if is_suspended {
                self.withdraw_subscription(id, record);
            } else {
                let selector = Selector::of_record(record);
                self.count_subscription(&selector, 1);
                self.route_subscription(id, &selector, record);
            }
        }
        self.sessions[id].subscriptions = subscriptions;
    }

    fn withdraw_subscription(&mut self, id: SessionId, record: &SubscriptionRecord) {
        let selector = Selector::of_record(record);
        self.count_subscription(&selector, -1);
        self.set_subscription(id, &selector, None);
    }

    /// Ends the subscription with this string or an equal expression, or else all expressions on
    /// this topic filter.
    pub(super) fn unsubscribe(&mut self, id: SessionId, text: &str) -> ReasonCode {
        let may_have_expression = self.reads_expressions(id) && text.contains('?');
        let subscriptions = &self.sessions[id].subscriptions;
        let equal = || {
            let selector =
                may_have_expression.then(|| Selector::parse(text, true, &self.setup.settings));
            subscriptions.get(&selector?.ok()?.key())
        };
        if let Some(record) = subscriptions.get(text).or_else(equal) {
            self.end_subscription(id, Arc::clone(&record.filter));
            return ReasonCode::SUCCESS;
        }
        let mut code = ReasonCode::NO_SUBSCRIPTION_EXISTED;
        while let Some(record) = self.sessions[id].subscriptions.first_with_expression_on(text) {
            self.commons.work.spend_on_filter(&record.filter);
            self.end_subscription(id, Arc::clone(&record.filter));
            code = ReasonCode::SUCCESS;
        }
        code
    }

    fn end_subscription(&mut self, id: SessionId, filter: Arc<str>) {
        let session = &mut self.sessions[id];
        let Some(record) = session.subscriptions.remove(&filter) else { return };
        session.scans.end(&filter);
        session.record(&mut self.commons, |queue| Change::DeleteSubscription { queue, filter });
        self.withdraw_subscription(id, &record);
    }
}
