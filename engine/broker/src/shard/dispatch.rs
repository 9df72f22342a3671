//! A sync request on its caller's shard: finding the one device that is to get it.

use std::sync::Arc;

use ringmq_model::{CallId, Outcome, Progress, ShardId, ShardSet, SyncRequest};

use super::Shard;
use crate::link::Item;
use crate::request::{Dispatch, Note, Step};
use crate::timers::Timer;

impl Shard {
    pub(super) fn start_request(&mut self, call: CallId, request: Arc<SyncRequest>) {
        let deadline = self.commons.now() + request.timeout;
        self.requests.dispatches.insert(
            call,
            Dispatch { request: Arc::clone(&request), deadline, step: Step::Starting },
        );
        self.find_device(call, request);
    }

    /// The caller is gone, and will get no outcome.
    pub fn handle_hangup(&mut self, call: CallId) {
        if let Some(Step::Delegated(shard)) =
            self.requests.dispatches.get(&call).map(|dispatch| dispatch.step)
        {
            self.tell(shard, Note::Cancel(call));
        }
        self.set_step(call, Step::Starting);
        self.requests.dispatches.remove(&call);
    }

    pub(super) fn stop_requests(&mut self) {
        let mut calls: Vec<_> = self.requests.dispatches.keys().copied().collect();
        calls.sort_unstable();
        for call in calls {
            self.handle_hangup(call);
            self.answer(call, Outcome::Stopping);
        }
    }

    pub(super) fn tell(&mut self, shard: ShardId, note: Note) {
        if shard == self.id {
            self.handle_note(shard, note)
        } else {
            self.links.send(shard, Item::Request(note))
        }
    }

    /// This shard comes last, because it answers at once.
    fn tell_each(&mut self, shards: ShardSet, note: impl Fn() -> Note) {
        let own = ShardSet::from(self.id);
        for shard in (shards - own).iter().chain((shards & own).iter()) {
            self.tell(shard, note());
        }
    }

    fn all_shards(&self) -> ShardSet {
        self.links.peers | self.id.into()
    }

    pub(super) fn handle_note(&mut self, from: ShardId, note: Note) {
        match note {
            Note::Count(call, request) => {
                self.tell(from, Note::Counted(call, self.find_receivers(&request).len()))
            }
            Note::Counted(call, receivers) => self.add_count(call, from, receivers),
            Note::Deliver(call, request, deadline) => {
                self.open_exchange(from, call, request, deadline)
            }
            Note::Done(call, outcome) => self.conclude(call, outcome),
            Note::Await(call, request) => self.start_awaiting(from, call, request),
            Note::Appeared(call) => {
                if let Some(Dispatch { request, step: Step::Awaiting, .. }) =
                    self.requests.dispatches.get(&call)
                {
                    self.find_device(call, Arc::clone(request));
                }
            }
            Note::Cancel(call) => self.cancel_exchange(call),
            Note::Watch(topic, is_watching) => self.routes.set_watcher(&topic, from, is_watching),
            Note::Reply(tour) => self.continue_tour(*tour),
        }
    }

    fn find_device(&mut self, call: CallId, request: Arc<SyncRequest>) {
        let shards = match &request.client_id {
            Some(client_id) => self.setup.topology.home_of(client_id).into(),
            None if self.is_shared_topic(&request) => {
                return self.conclude(call, Outcome::Conflict);
            }
            None => {
                self.routes.get(request.message.view().topic).map_or(ShardSet::EMPTY, |route| {
                    let mut shards = route.remote;
                    shards.set(self.id, route.plain.subscribers.len() > 0);
                    shards
                })
            }
        };
        match shards.iter().next() {
            None => self.conclude(call, Outcome::NoSubscribers),
            Some(only) if shards.len() == 1 => self.delegate(call, only),
            Some(at) => {
                self.set_step(call, Step::Counting { unanswered: shards, receivers: 0, at });
                self.tell_each(shards, || Note::Count(call, Arc::clone(&request)));
            }
        }
    }

    /// Whether a shared subscription with an online member has exactly the request's topic.
    fn is_shared_topic(&self, request: &SyncRequest) -> bool {
        let groups = self
            .routes
            .get(request.message.view().topic)
            .map_or(&[][..], |route| &route.plain.groups);
        groups.iter().any(|&group| self.groups[group].total(|shard| shard.online) > 0)
    }

    fn add_count(&mut self, call: CallId, from: ShardId, count: usize) {
        let Some(Dispatch { step: Step::Counting { unanswered, receivers, at }, .. }) =
            self.requests.dispatches.get_mut(&call)
        else {
            return;
        };
        unanswered.set(from, false);
        *receivers += count;
        if count > 0 {
            *at = from;
        }
        match (unanswered.is_empty(), *receivers, *at) {
            (false, ..) => {}
            (true, 0, _) => self.conclude(call, Outcome::NoSubscribers),
            (true, 1, at) => self.delegate(call, at),
            (true, ..) => self.conclude(call, Outcome::Conflict),
        }
    }

    fn delegate(&mut self, call: CallId, shard: ShardId) {
        if let Some(Dispatch { request, deadline, .. }) =
            self.set_step(call, Step::Delegated(shard))
        {
            let note = Note::Deliver(call, Arc::clone(request), *deadline);
            self.tell(shard, note);
        }
    }

    fn conclude(&mut self, call: CallId, outcome: Outcome) {
        let Some(Dispatch { request, step, .. }) = self.requests.dispatches.get(&call) else {
            return;
        };
        if outcome == Outcome::NoSubscribers && request.wait_for_subscriber {
            let request = Arc::clone(request);
            self.set_step(call, Step::Awaiting);
            return self.tell_each(self.all_shards(), || Note::Await(call, Arc::clone(&request)));
        }
        if !matches!(step, Step::Delegated(_)) {
            self.set_step(call, Step::Starting);
        }
        self.requests.dispatches.remove(&call);
        self.answer(call, outcome);
    }

    pub(super) fn time_out_dispatch(&mut self, call: CallId) {
        self.conclude(call, Outcome::Timeout(Progress::NotSent));
    }

    /// Ends what the old step had set up. The deadline is this shard's until the request is delegated.
    fn set_step(&mut self, call: CallId, step: Step) -> Option<&Dispatch> {
        let dispatch = self.requests.dispatches.get_mut(&call)?;
        let (old, deadline) = (std::mem::replace(&mut dispatch.step, step), dispatch.deadline);
        let is_timed = |step| matches!(step, Step::Counting { .. } | Step::Awaiting);
        if is_timed(step) {
            self.timers.set(deadline, Timer::Dispatch(call));
        } else if is_timed(old) {
            self.timers.cancel(deadline, Timer::Dispatch(call));
        }
        if old == Step::Awaiting {
            self.tell_each(self.all_shards(), || Note::Cancel(call));
        }
        self.requests.dispatches.get(&call)
    }
}
