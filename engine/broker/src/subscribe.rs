//! Making and ending one subscription, and keeping the routes and the groups in step with it.

use std::sync::Arc;

use ringmq_codec::{ReasonCode, RetainHandling, SubscriptionOptions};
use ringmq_model::storage::{Change, SubscriptionRecord};
use ringmq_model::{ShardId, Switch};

use crate::context::ShardContext;
use crate::ids::SessionId;
use crate::link::LinkMessage;
use crate::routing::Routes;
use crate::selector::Selector;
use crate::session::{Connection, STORE_FULL, Sessions, Subscriber};
use crate::shared_group::{Groups, SharedGroups};

/// One entry's reason code, and the cause in words.
type Denial = (ReasonCode, String);

pub struct Subscribing<'a> {
    pub routes: &'a mut Routes,
    pub groups: &'a mut Groups,
    pub sessions: &'a mut Sessions,
    pub context: &'a mut ShardContext,
}

impl Subscribing<'_> {
    fn shared_groups(&mut self) -> SharedGroups<'_> {
        let Self { groups, routes, sessions, context } = self;
        SharedGroups { groups, routes, sessions, context }
    }

    fn has_connection(&self, id: SessionId, that: impl FnOnce(&Connection) -> bool) -> bool {
        self.sessions.client(id).connection().is_some_and(that)
    }

    fn reads_expressions(&self, id: SessionId) -> bool {
        self.context.setup.settings.subscription_message_filter == Switch::Enable
            && self.has_connection(id, |it| it.version.is_v5())
    }

    /// Returns the topic filter, unless the session had this subscription already.
    pub fn subscribe<'t>(
        &mut self,
        id: SessionId,
        text: &'t str,
        mut options: SubscriptionOptions,
        identifier: Option<u32>,
    ) -> Result<Option<&'t str>, Denial> {
        let reads_expression = self.reads_expressions(id);
        if !reads_expression
            && !self.context.has_hinted_at_filters
            && text.contains('?')
            && self.has_connection(id, |it| it.version.is_v5())
            && Selector::parse(text, true, &self.context.setup.settings).is_ok()
        {
            self.hint_at_filters(text.into());
        }
        let selector = Selector::parse(text, reads_expression, &self.context.setup.settings)
            .map_err(|fault| (ReasonCode::TOPIC_FILTER_INVALID, fault))?;
        if self.has_connection(id, |it| it.is_mqtt3_bridge) {
            // What it forwards must not come back to it, and what it is sent must stay retained.
            (options.no_local, options.retain_as_published) = (!selector.is_shared(), true);
        }
        let session = &mut self.sessions[id];
        if !session.permissions.may_subscribe_at(selector.base.as_bytes(), options.qos) {
            let fault = "the client may not subscribe to this topic filter";
            return Err((ReasonCode::NOT_AUTHORIZED, fault.into()));
        }
        let has_expression = selector.expression.is_some();
        let record =
            SubscriptionRecord { filter: selector.key(), has_expression, options, identifier };
        let old = session.subscriptions.get(&record.filter);
        let (is_new, is_unchanged) = (old.is_none(), old == Some(&record));
        // The same string means another subscription if its `?` was read the other way.
        let is_replacement = old.is_some_and(|old| old.has_expression == has_expression);
        let over_quota = |fault: &str| (ReasonCode::QUOTA_EXCEEDED, fault.to_owned());
        if !is_replacement {
            session
                .subscriptions
                .check_room(&record, &self.context.setup.settings)
                .map_err(over_quota)?;
        }
        if is_new && session.queue.is_some() && self.context.commit.is_full {
            return Err(over_quota(STORE_FULL.reason));
        }

        if !is_unchanged {
            let old = session.subscriptions.insert(record.clone());
            session.record(self.context, |queue| Change::PutSubscription {
                queue,
                subscription: Box::new(record.clone()),
            });
            if let Some(old) = old.filter(|_| !is_replacement) {
                self.set_route(id, &Selector::of_record(&old), None);
            }
            self.set_route(id, &selector, Some(&record));
        }
        let wants_retained = match options.retain_handling {
            RetainHandling::Always => true,
            RetainHandling::IfNew => is_new,
            RetainHandling::Never => false,
        };
        if wants_retained && !selector.is_shared() {
            self.sessions[id].scans.start(self.context.fresh_serial(), record);
        } else {
            self.sessions[id].scans.update(record);
        }
        Ok((!is_replacement).then_some(selector.base))
    }

    /// The retained shard logs the hint, so that there is one for the whole broker.
    pub fn hint_at_filters(&mut self, subscription: Box<str>) {
        if std::mem::replace(&mut self.context.has_hinted_at_filters, true) {
            return;
        }
        if self.context.is_retained_shard() {
            tracing::warn!(
                ?subscription,
                "this looks like a subscription filter, but was taken as a literal topic filter; \
                 to switch filters on, set mqtt.subscription_message_filter = \"enable\""
            );
        } else {
            self.context.links.send(ShardId::RETAINED_SHARD, LinkMessage::FilterHint(subscription));
        }
    }

    /// Ends the subscription with this string or an equal expression, or else all expressions on
    /// this topic filter.
    pub fn unsubscribe(&mut self, id: SessionId, text: &str) -> ReasonCode {
        let subscriptions = &self.sessions[id].subscriptions;
        let equal = || {
            let has_expression = text.contains('?') && self.reads_expressions(id);
            let selector =
                has_expression.then(|| Selector::parse(text, true, &self.context.setup.settings));
            subscriptions.get(&selector?.ok()?.key())
        };
        if let Some(record) = subscriptions.get(text).or_else(equal) {
            self.end_subscription(id, Arc::clone(&record.filter));
            return ReasonCode::SUCCESS;
        }
        let mut code = ReasonCode::NO_SUBSCRIPTION_EXISTED;
        while let Some(record) = self.sessions[id].subscriptions.first_with_expression_on(text) {
            self.context.work.spend_on_filter(&record.filter);
            self.end_subscription(id, Arc::clone(&record.filter));
            code = ReasonCode::SUCCESS;
        }
        code
    }

    fn end_subscription(&mut self, id: SessionId, filter: Arc<str>) {
        let session = &mut self.sessions[id];
        let Some(record) = session.subscriptions.remove(&filter) else { return };
        session.scans.end(&filter);
        session.record(self.context, |queue| Change::DeleteSubscription { queue, filter });
        self.set_route(id, &Selector::of_record(&record), None);
    }

    /// Takes all of a session's subscriptions out of the routes, or puts them back.
    pub fn set_suspended(&mut self, id: SessionId, is_suspended: bool) {
        if std::mem::replace(&mut self.sessions[id].is_suspended, is_suspended) != is_suspended {
            let subscriptions = std::mem::take(&mut self.sessions[id].subscriptions);
            for record in subscriptions.iter() {
                let routed = Some(record).filter(|_| !is_suspended);
                self.set_route(id, &Selector::of_record(record), routed);
            }
            self.sessions[id].subscriptions = subscriptions;
        }
    }

    /// Puts a subscription into the routes, or with `None` takes it out, and tells the other shards.
    fn set_route(
        &mut self,
        id: SessionId,
        selector: &Selector<'_>,
        record: Option<&SubscriptionRecord>,
    ) {
        let subscriber =
            record.map(|it| Subscriber::new(id, self.sessions[id].queue.is_some(), it));
        if selector.is_shared() {
            self.shared_groups().set_membership(id, &selector.group_name(), subscriber);
        } else if let Some(interest) = self.routes.set_subscriber(selector, id, subscriber) {
            let filter = selector.base.as_bytes();
            self.context
                .links
                .broadcast(|| LinkMessage::Interest { filter: filter.into(), interest });
        }
    }

    /// At a start every shard reads every stored subscription, so none needs to be told.
    /// `id` is given if the session's `home` is this shard.
    pub fn restore(&mut self, home: ShardId, id: Option<SessionId>, record: &SubscriptionRecord) {
        let (selector, own) =
            (Selector::of_record(record), id.map(|id| Subscriber::new(id, true, record)));
        if selector.is_shared() {
            self.shared_groups().restore_membership(&selector.group_name(), home, own);
        } else if let Some(id) = id {
            self.routes.set_subscriber(&selector, id, own);
        } else {
            let is_durable = record.options.qos.is_acknowledged();
            self.routes.add_remote_interest(selector.base.as_bytes(), home, is_durable);
        }
    }
}
