//! Making and ending one subscription, and keeping the routes and the groups in step with it.

use std::sync::Arc;

use ringmq_codec::{ReasonCode, RetainHandling, SubscriptionOptions};
use ringmq_model::storage::{Change, SubscriptionRecord};
use ringmq_model::{ShardId, Switch};

use crate::context::ShardContext;
use crate::ids::SessionId;
use crate::link::LinkMessage;
use crate::routing::Routes;
use crate::selector::{SHARE_PREFIX, Selector};
use crate::session::{Connection, MEMORY_FULL, STORE_FULL, Sessions};
use crate::shared_group::{Groups, SharedGroups};
use crate::subscriber::Subscriber;

/// One entry's reason code, and the cause in words.
type Denial = (ReasonCode, String);

/// Why a subscription leaves the routes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Leaving {
    /// The client or an operator has ended it.
    ForGood,
    /// Its session has ended, and the client may be back soon with a new one.
    ForNow,
}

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
        if is_new && !self.context.state.has_room(session.queue.is_some()) {
            return Err(over_quota(MEMORY_FULL.reason));
        }

        if !is_unchanged {
            let old = session.subscriptions.insert(record.clone());
            session.record(self.context, |queue| Change::PutSubscription {
                queue,
                subscription: Box::new(record.clone()),
            });
            session.update_size(self.context);
            if let Some(old) = old.filter(|_| !is_replacement) {
                self.remove_route(id, &old, Leaving::ForGood);
            }
        }
        // A membership that an earlier connection has asked for may not be in force yet.
        if !is_unchanged || selector.is_shared() {
            self.add_route(id, &selector, &record);
        }
        let wants_retained = match options.retain_handling {
            RetainHandling::Always => true,
            RetainHandling::IfNew => is_new,
            RetainHandling::Never => false,
        };
        if wants_retained && !selector.is_shared() {
            let unannounced = self.routes.unannounced(self.context);
            self.sessions[id].scans.start(record, unannounced, self.context);
        } else {
            self.sessions[id].scans.update(record);
        }
        Ok((!is_replacement).then_some(selector.base))
    }

    /// The first shard logs the hint, so that there is one for the whole broker.
    pub fn hint_at_filters(&mut self, subscription: Box<str>) {
        if std::mem::replace(&mut self.context.has_hinted_at_filters, true) {
            return;
        }
        if self.context.shard == ShardId::FIRST {
            tracing::warn!(
                ?subscription,
                "this looks like a subscription filter, but was taken as a literal topic filter; \
                 to switch filters on, set mqtt.subscription_message_filter = \"enable\""
            );
        } else {
            self.context.links.send(ShardId::FIRST, LinkMessage::FilterHint(subscription));
        }
    }

    /// Ends the subscription with this string or an equal expression, or else all expressions on
    /// this topic filter. Returns `None` if some of those are left for a later turn.
    pub fn unsubscribe(&mut self, id: SessionId, text: &str) -> Option<ReasonCode> {
        let subscriptions = &self.sessions[id].subscriptions;
        let equal = || {
            let has_expression = text.contains('?') && self.reads_expressions(id);
            let selector =
                has_expression.then(|| Selector::parse(text, true, &self.context.setup.settings));
            subscriptions.get(&selector?.ok()?.key())
        };
        if let Some(record) = subscriptions.get(text).or_else(equal) {
            self.end_subscription(id, Arc::clone(&record.filter));
            return Some(ReasonCode::SUCCESS);
        }
        let mut code = ReasonCode::NO_SUBSCRIPTION_EXISTED;
        while let Some(record) = self.sessions[id].subscriptions.first_with_expression_on(text) {
            if code == ReasonCode::SUCCESS && self.context.work.is_read_spent() {
                return None;
            }
            self.context.work.spend_on_filter(&record.filter, self.context.links.peers);
            self.end_subscription(id, Arc::clone(&record.filter));
            code = ReasonCode::SUCCESS;
        }
        Some(code)
    }

    fn end_subscription(&mut self, id: SessionId, filter: Arc<str>) {
        let session = &mut self.sessions[id];
        let Some(record) = session.subscriptions.remove(&filter) else { return };
        session.scans.end(&filter);
        session.record(self.context, |queue| Change::DeleteSubscription { queue, filter });
        session.update_size(self.context);
        self.remove_route(id, &record, Leaving::ForGood);
    }

    /// Takes all of a session's subscriptions out of the routes.
    pub fn suspend(&mut self, id: SessionId, leaving: Leaving) {
        if !std::mem::replace(&mut self.sessions[id].is_suspended, true) {
            self.for_each_record(id, |this, record| this.remove_route(id, record, leaving));
        }
    }

    /// Like [`Self::suspend`], for a session that is ending. If it has many subscriptions, those
    /// that are not shared are left to [`Self::continue_endings`].
    pub fn begin_ending(&mut self, id: SessionId, leaving: Leaving) {
        if !self.sessions[id].ends_slowly(self.context) {
            return self.suspend(id, leaving);
        }
        for name in Vec::from_iter(self.sessions[id].memberships.keys().cloned()) {
            self.context.work.spend_on_filter(&name, self.context.links.peers);
            self.shared_groups().leave(id, &name, leaving == Leaving::ForNow);
        }
    }

    /// Takes one turn's share of an ended session's subscriptions out of the routes. Returns its id
    /// once none is left, and the id may be used again.
    pub fn continue_endings(&mut self) -> Option<SessionId> {
        self.context.work.begin_read();
        while !self.context.work.is_read_spent() {
            let Some((id, record)) = self.sessions.take_leftover_subscription() else {
                return self.sessions.free_oldest_place(self.context);
            };
            self.context.work.spend_on_filter(&record.filter, self.context.links.peers);
            self.remove_route(id, &record, Leaving::ForGood);
        }
        None
    }

    /// Puts a suspended session's subscriptions back.
    pub fn resume(&mut self, id: SessionId) {
        if std::mem::replace(&mut self.sessions[id].is_suspended, false) {
            self.for_each_record(id, |this, it| this.add_route(id, &Selector::of_record(it), it));
        }
    }

    /// Has the publishes that would go into the session's own queue refused, or taken again.
    pub fn set_refusing(&mut self, id: SessionId, is_refusing: bool) {
        self.sessions[id].is_refusing = is_refusing;
        self.for_each_record(id, |this, record| {
            let selector = Selector::of_record(record);
            if !selector.is_shared() && !this.sessions[id].is_suspended {
                this.add_route(id, &selector, record);
            }
        });
    }

    fn for_each_record(&mut self, id: SessionId, visit: impl Fn(&mut Self, &SubscriptionRecord)) {
        let subscriptions = std::mem::take(&mut self.sessions[id].subscriptions);
        for record in subscriptions.iter() {
            self.context.work.spend_on_filter(&record.filter, self.context.links.peers);
            visit(self, record);
        }
        self.sessions[id].subscriptions = subscriptions;
    }

    fn add_route(&mut self, id: SessionId, selector: &Selector<'_>, record: &SubscriptionRecord) {
        let subscriber = Subscriber::new(id, self.sessions[id].demand(), record);
        if selector.is_shared() {
            self.shared_groups().join(&selector.group_name(), subscriber);
        } else {
            self.routes.set_subscriber(selector, id, Some(subscriber));
        }
    }

    fn remove_route(&mut self, id: SessionId, record: &SubscriptionRecord, leaving: Leaving) {
        let selector = Selector::of_record(record);
        if selector.is_shared() {
            self.shared_groups().leave(id, &selector.group_name(), leaving == Leaving::ForNow);
        } else {
            self.routes.set_subscriber(&selector, id, None);
        }
    }

    /// At a start, for each stored subscription. `id` is given if its session is this shard's.
    pub fn restore(&mut self, client_id: &str, id: Option<SessionId>, record: &SubscriptionRecord) {
        let subscriber = id.map(|id| Subscriber::new(id, self.sessions[id].demand(), record));
        if !record.filter.starts_with(SHARE_PREFIX) {
            if let Some(id) = id {
                self.routes.set_subscriber(&Selector::of_record(record), id, subscriber);
            }
            return;
        }
        let (name, topology) =
            (Selector::of_record(record).group_name(), &self.context.setup.topology);
        if topology.home_of_group(&name) == self.context.shard {
            let client = topology.hash(client_id);
            self.shared_groups().restore_member(&name, client);
        }
        subscriber.into_iter().for_each(|it| self.shared_groups().add_membership(&name, it));
    }
}
