//! The shard: it takes input, calls the features, and hands out effects.
//!
//! A turn is `handle_time`, any number of other `handle_*` calls, `finish_turn`, and `poll_effect`
//! until it is empty. Handlers only queue output; `finish_turn` flushes each socket, each link and
//! the store once. Each submodule has the steps for one kind of input.

mod connect;
mod disconnect;
mod drain;
mod held_wills;
mod input;
mod inspect;
mod peers;
mod publish;
mod reload;
mod subscribe;
mod turn;

use ringmq_model::storage::{Owner, Recovered};
use ringmq_model::{Clocks, ShardId};

use self::drain::Drain;
use self::reload::Review;
use crate::context::ShardContext;
use crate::presence::{HeldWills, Presence};
use crate::publish::{Loopback, Publishing};
use crate::queue_limit::{Holder, LargeQueues, QueueLimit};
use crate::retained::{Replay, RetainedSet};
use crate::routing::{Burst, Deferred, FanOut, Introduction, Introductions, Routes};
use crate::session::{Session, Sessions};
use crate::setup::Setup;
use crate::shared_group::{Groups, SharedGroups};
use crate::subscribe::Subscribing;
use crate::sync_request::{RequestTables, SyncRequests};

pub struct Shard {
    context: ShardContext,
    sessions: Sessions,
    routes: Routes,
    /// Empty except while the bytes of one read, or one batch, are handled.
    burst: Burst,
    deferred: Deferred,
    loopback: Loopback,
    groups: Groups,
    retained: RetainedSet,
    requests: RequestTables,
    large_queues: LargeQueues,
    /// Set while a reload has not reached every session yet.
    review: Option<Review>,
    drain: Option<Drain>,
    held_wills: HeldWills,
    sent_before_turn: u64,
    has_work: bool,
}

/// Defines the method that lends a feature the fields that it may touch.
macro_rules! lend {
    ($method:ident: $feature:ident { $($field:ident),+ }) => {
        #[inline]
        fn $method(&mut self) -> $feature<'_> {
            $feature { $($field: &mut self.$field),+ }
        }
    };
}

impl Shard {
    lend!(fan_out: FanOut { routes, burst, deferred, sessions, context });
    lend!(publishing: Publishing { routes, burst, deferred, loopback, groups, retained, sessions, context });
    lend!(queue_limit: QueueLimit { large_queues, routes, groups, sessions, context });
    lend!(replay: Replay { retained, deferred, sessions, context });
    lend!(shared_groups: SharedGroups { groups, routes, sessions, context });
    lend!(subscribing: Subscribing { routes, groups, sessions, context });
    lend!(sync_requests: SyncRequests { requests, routes, groups, sessions, context });

    fn presence(&mut self) -> Presence<'_> {
        Presence(self.publishing())
    }

    /// Every shard is given all of `recovered`, and takes its own part. No record names a shard, so
    /// their number may have changed. Before its first turn, each must be given what all of them
    /// return here, through [`Self::handle_introductions`].
    pub fn new(
        id: ShardId,
        setup: Setup,
        recovered: &Recovered,
        clocks: Clocks,
    ) -> (Self, Introduction) {
        let mut context = ShardContext::new(id, setup, recovered, clocks);
        let mut shard = Self {
            sessions: Sessions::default(),
            routes: Routes::new(&context),
            burst: Burst::default(),
            deferred: Deferred::default(),
            loopback: Loopback::default(),
            groups: Groups::default(),
            retained: RetainedSet::restore(&recovered.retained, &mut context),
            requests: RequestTables::default(),
            large_queues: LargeQueues::default(),
            review: None,
            drain: None,
            held_wills: HeldWills::default(),
            sent_before_turn: 0,
            has_work: true,
            context,
        };
        shard.restore(recovered);
        let introduction = shard.routes.introduce(id);
        (shard, introduction)
    }

    pub fn handle_introductions(&mut self, introductions: &Introductions) {
        self.routes.remote.handle_introductions(introductions);
    }

    fn restore(&mut self, recovered: &Recovered) {
        let (topology, own) = (self.context.setup.topology.clone(), self.context.shard);
        for queue in &recovered.queues {
            let Owner::Session(record) = &queue.owner else { continue };
            let id = (topology.home_of(&record.client_id) == own).then(|| {
                let id = self.sessions.insert(Session::restore(queue, record, &mut self.context));
                self.sessions.watch_expiry(id, &mut self.context);
                id
            });
            if !self.context.setup.is_deleted(record.user.as_deref(), record.has_password) {
                for subscription in &queue.subscriptions {
                    self.subscribing().restore(&record.client_id, id, subscription);
                }
            }
            id.into_iter().for_each(|id| self.queue_limit().review(Holder::Session(id)));
        }
        for queue in &recovered.queues {
            match &queue.owner {
                Owner::Group(name) if topology.home_of_group(name) == own => {
                    self.shared_groups().restore_queue(name, queue);
                    let id = self.groups.find(name).into_iter();
                    id.for_each(|id| self.queue_limit().review(Holder::Group(id)));
                }
                Owner::Nobody if own == ShardId::FIRST => {
                    self.shared_groups().work_off(queue.id, queue.positions.clone())
                }
                Owner::Will(held) if topology.home_of(&held.author.client_id) == own => {
                    self.held_wills.restore(queue.id, held.clone(), &mut self.context)
                }
                _ => {}
            }
        }
        if own == ShardId::FIRST {
            RetainedSet::warn_of_refusable(&recovered.retained, &self.context);
        }
        recovered.unrouted.iter().for_each(|it| self.publishing().finish_routing(it));
        self.shared_groups().review_dirty();
    }
}
