//! Takes up what the store recovered. No record names a shard, so their number may have changed.

use std::sync::Arc;

use ringmq_codec::Strictness;
use ringmq_model::storage::{Owner, Recipient, Recovered, RecoveredQueue, SessionRecord, Unrouted};
use ringmq_model::{Retained, ShardId};

use super::Shard;
use super::backlog::Backlog;
use super::fan_out::fan_out_merged;
use crate::link::Item;
use crate::parcel::{Parcel, Publisher};
use crate::routes::{Interest, Subscriber};
use crate::selector::Selector;
use crate::session::Session;

impl Shard {
    pub(super) fn restore(&mut self, recovered: &Recovered) {
        for queue in &recovered.queues {
            if let Owner::Session(record) = &queue.owner {
                self.restore_session(queue, record);
            }
        }
        for queue in &recovered.queues {
            self.restore_backlog(queue);
        }
        if self.id == ShardId::KEEPER {
            recovered.retained.iter().for_each(|retained| self.retained.set(retained));
            warn_of_refusable_text(&recovered.retained, self.setup.settings.strictness());
        }
        for unrouted in &recovered.unrouted {
            self.finish_routing(unrouted);
        }
        for queue in self.backlogs.keys().copied().collect::<Vec<_>>() {
            self.drain_backlog(queue);
        }
    }

    /// Every shard reads every session, and so knows the others' interests without being told.
    fn restore_session(&mut self, queue: &RecoveredQueue, record: &SessionRecord) {
        let home = self.setup.topology.home_of(&record.client_id);
        let is_suspended = self.setup.is_deleted(record.user.as_deref(), record.has_password);
        let id = (home == self.id).then(|| {
            self.sessions.insert(Session { is_suspended, ..self.session_from(queue, record) })
        });
        for subscription in queue.subscriptions.iter().filter(|_| !is_suspended) {
            let selector = Selector::of_record(subscription);
            let own = id.map(|id| (id, Subscriber::new(id, true, subscription)));
            self.count_subscription(&selector, isize::from(own.is_some()));
            if selector.is_shared() {
                let group = self.groups.find_or_add(&selector.group_name(), &mut self.routes);
                let presence = &mut self.groups[group].presence[home.index()];
                presence.members += 1;
                presence.stored += 1;
                if let Some((id, subscriber)) = own {
                    self.sessions[id].memberships.insert(group, subscriber);
                }
            } else if let Some((id, subscriber)) = own {
                self.routes.set_subscriber(&selector, id, Some(subscriber));
            } else {
                let filter = selector.base.as_bytes();
                let interest = if subscription.options.qos.is_acknowledged() {
                    Interest::Durable
                } else {
                    Interest::Volatile
                };
                self.routes.set_remote_interest(
                    filter,
                    home,
                    interest.max(self.routes.remote_interest(filter, home)),
                );
            }
        }
        if let Some(id) = id {
            let session = &self.sessions[id];
            if (session.disconnected_at, session.outbox.unsent_from)
                != (record.disconnected_at, record.unsent_from)
            {
                session.save(&mut self.commons.journal);
            }
            self.arm_session_timer(id);
        }
    }

    fn session_from(&self, queue: &RecoveredQueue, record: &SessionRecord) -> Session {
        let client = self.setup.topology.hash(&record.client_id);

        let mut session = Session {
            owner: record.user.clone(),
            has_password: record.has_password,
            subscriptions: queue.subscriptions.iter().cloned().collect(),
            incoming: queue.incoming.iter().copied().collect(),
            will: record.will.clone().map(Box::new),
            expiry_seconds: record.expiry_seconds,
            // The time of a crash is unknown, and too early a guess would expire the session.
            disconnected_at: Some(record.disconnected_at.unwrap_or(self.commons.now())),

            ..Session::new(Arc::clone(&record.client_id), client, Some(queue.id), record.created_at)
        };
        session.outbox.restore(queue, record.disconnected_at.map(|_| record.unsent_from));
        session.restore_request_ids(record.reserved_request_ids);
        session
    }

    fn restore_backlog(&mut self, queue: &RecoveredQueue) {
        let name = match &queue.owner {
            Owner::Session(_) => return,
            Owner::Group(name) => Some(name),
            Owner::Nobody => None,
        };
        // The backlog of a group that has lost its members is worked off like an ended session's.
        let group = name.and_then(|name| self.groups.find(name)).map(|id| &mut self.groups[id]);
        let name = group.filter(|group| !group.has_backlog).map(|group| {
            group.has_backlog = true;
            group.backlog = (self.id == ShardId::KEEPER).then_some(queue.id);
            Arc::clone(&group.name)
        });
        if self.id == ShardId::KEEPER {
            self.backlogs.insert(queue.id, Backlog::new(name, queue.positions.clone()));
        }
    }

    /// Each shard serves those of its own sessions that a crash left out, and the keeper the rest.
    fn finish_routing(&mut self, Unrouted { id, message, served }: &Unrouted) {
        let mut parcel = Parcel::of_owned(
            &message.message,
            *id,
            Publisher {
                client: self.setup.topology.hash(&message.author.client_id),
                session: None,
            },
        );
        let matches = self.routes.matches(&parcel.message);
        let is_left_out = |session: &Session| {
            session.queue.is_some_and(|queue| !served.contains(&Recipient::Queue(queue)))
        };
        fan_out_merged(
            &matches.subscribers,
            &mut parcel,
            &mut self.sessions,
            &mut self.commons,
            is_left_out,
        );
        let groups = matches.groups.clone();
        drop(matches);
        if self.id != ShardId::KEEPER {
            return;
        }
        if parcel.message.retain && !served.contains(&Recipient::Retained) {
            self.retain(&mut parcel, message.author.clone());
        }
        for group in groups {
            if !served.contains(&Recipient::Group(Arc::clone(&self.groups[group].name))) {
                self.share(group, &mut parcel);
            }
        }
        // A shard confirms this only after it has committed its own part.
        self.links.broadcast(|| Item::Ping);
        self.end_routing(*id);
    }
}

/// What was stored without strict mode stays, but its operator should know.
fn warn_of_refusable_text(retained: &[Retained], strictness: Strictness) {
    let messages = retained.iter().map(|retained| retained.message.view());
    let mut refusable =
        messages.filter(|message| !strictness.admits(message.topic, message.properties));
    if let Some(first) = refusable.next() {
        tracing::warn!(
            count = 1 + refusable.count(),
            example = &*String::from_utf8_lossy(first.topic),
            "some retained messages hold characters that mqtt.strict_mode refuses, and common \
             clients disconnect when they get one; delete them through the HTTP API"
        );
    }
}
