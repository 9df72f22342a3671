//! The shard: it takes input, calls the features, and hands out effects.
//!
//! A turn is `handle_time`, any number of other `handle_*` calls, `finish_turn`, and `poll_effect`
//! until it is empty. Handlers only queue output; `finish_turn` flushes each socket, each link and
//! the store once. Each submodule has the steps for one kind of input.

mod connect;
mod disconnect;
mod input;
mod inspect;
mod peers;
mod publish;
mod subscribe;
mod turn;

use ringmq_model::storage::{Owner, Recovered};
use ringmq_model::{Clocks, ShardId};

use crate::context::ShardContext;
use crate::presence::{InternalPublishes, Presence};
use crate::publish::Publishing;
use crate::retained::{Replay, RetainedSet};
use crate::routing::{Burst, FanOut, Routes};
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
    groups: Groups,
    retained: RetainedSet,
    requests: RequestTables,
    internal_publishes: InternalPublishes,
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
    lend!(fan_out: FanOut { routes, burst, sessions, context });
    lend!(presence: Presence { internal_publishes, routes, sessions, context });
    lend!(publishing: Publishing { routes, burst, groups, retained, sessions, context });
    lend!(replay: Replay { retained, sessions, context });
    lend!(shared_groups: SharedGroups { groups, routes, sessions, context });
    lend!(subscribing: Subscribing { routes, groups, sessions, context });
    lend!(sync_requests: SyncRequests { requests, routes, groups, sessions, context });

    /// Every shard is given all of `recovered`, and takes its own part and a summary of the rest.
    /// No record names a shard, so their number may have changed.
    pub fn new(id: ShardId, setup: Setup, recovered: &Recovered, clocks: Clocks) -> Self {
        let mut shard = Self {
            context: ShardContext::new(id, setup, recovered, clocks),
            sessions: Sessions::default(),
            routes: Routes::default(),
            burst: Burst::default(),
            groups: Groups::default(),
            retained: RetainedSet::default(),
            requests: RequestTables::default(),
            internal_publishes: InternalPublishes::default(),
            sent_before_turn: 0,
            has_work: true,
        };
        shard.restore(recovered);
        shard
    }

    fn restore(&mut self, recovered: &Recovered) {
        for queue in &recovered.queues {
            let Owner::Session(record) = &queue.owner else { continue };
            let home = self.context.setup.topology.home_of(&record.client_id);
            let id = (home == self.context.shard).then(|| {
                let id = self.sessions.insert(Session::restore(queue, record, &mut self.context));
                self.sessions.watch_expiry(id, &mut self.context);
                id
            });
            if !self.context.setup.is_deleted(record.user.as_deref(), record.has_password) {
                queue.subscriptions.iter().for_each(|it| self.subscribing().restore(home, id, it));
            }
        }
        recovered.queues.iter().for_each(|queue| self.shared_groups().restore_backlog(queue));
        if self.context.is_retained_shard() {
            self.retained.restore(&recovered.retained, self.context.setup.settings.strictness());
        }
        recovered.unrouted.iter().for_each(|it| self.publishing().finish_routing(it));
        self.shared_groups().drain_backlogs();
    }
}
