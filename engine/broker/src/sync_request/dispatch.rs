//! A sync request on its caller's shard: finding the one device that is to get it.

use std::sync::Arc;

use ringmq_model::{CallId, Outcome, Progress, ShardId, ShardSet, SyncRequest};

use super::SyncRequests;
use super::tables::{Dispatch, Step};
use crate::link::{LinkMessage, RequestMessage};
use crate::timers::Timer;

impl SyncRequests<'_> {
    pub fn start_request(&mut self, call: CallId, request: Arc<SyncRequest>) {
        let deadline = self.context.now() + request.timeout;
        let dispatch = Dispatch { request: Arc::clone(&request), deadline, step: Step::Starting };
        self.requests.dispatches.insert(call, dispatch);
        self.find_device(call, request);
    }

    pub fn handle_hangup(&mut self, call: CallId) {
        if let Some(Step::Delegated(shard)) =
            self.requests.dispatches.get(&call).map(|dispatch| dispatch.step)
        {
            self.tell(shard, RequestMessage::Cancel(call));
        }
        self.set_step(call, Step::Starting);
        self.requests.dispatches.remove(&call);
    }

    pub fn stop_requests(&mut self) {
        let mut calls: Vec<_> = self.requests.dispatches.keys().copied().collect();
        calls.sort_unstable();
        for call in calls {
            self.handle_hangup(call);
            self.context.answer(call, Outcome::Stopping);
        }
    }

    pub(super) fn tell(&mut self, shard: ShardId, message: RequestMessage) {
        if shard == self.context.shard {
            self.handle_message(shard, message)
        } else {
            self.context.links.send(shard, LinkMessage::Request(message))
        }
    }

    /// This shard comes last, because it answers at once.
    fn tell_each(&mut self, shards: ShardSet, message: impl Fn() -> RequestMessage) {
        let own = ShardSet::from(self.context.shard);
        for shard in (shards - own).iter().chain((shards & own).iter()) {
            self.tell(shard, message());
        }
    }

    /// Those on which the request's device may appear.
    fn possible_homes(&self, request: &SyncRequest) -> ShardSet {
        let topology = &self.context.setup.topology;
        let all = ShardSet::first(topology.shard_count());
        request.client_id.as_ref().map_or(all, |client_id| topology.home_of(client_id).into())
    }

    pub fn review_watches(&mut self) {
        self.requests.watches.handle_timer(self.context);
    }

    pub fn handle_message(&mut self, from: ShardId, message: RequestMessage) {
        match message {
            RequestMessage::Count(call, request) => {
                self.tell(from, RequestMessage::Counted(call, self.count_receivers(&request)))
            }
            RequestMessage::Counted(call, receivers) => self.add_count(call, from, receivers),
            RequestMessage::Deliver(call, request, deadline) => {
                self.open_at_device(from, call, request, deadline)
            }
            RequestMessage::Done(call, outcome) => self.conclude(call, outcome),
            RequestMessage::Await(call, request) => self.start_awaiting(from, call, request),
            RequestMessage::Appeared(call) => {
                if let Some(Dispatch { request, step: Step::Awaiting, .. }) =
                    self.requests.dispatches.get(&call)
                {
                    self.find_device(call, Arc::clone(request));
                }
            }
            RequestMessage::Cancel(call) => self.cancel_at_device(call),
            RequestMessage::Watch(kind, topic, is_on) => {
                self.requests.watches.handle_watch(from, kind, topic, is_on)
            }
            RequestMessage::WantWatches(wants) => {
                self.requests.watches.handle_wish(from, wants, self.context)
            }
            RequestMessage::Watches(topics) => self.requests.watches.handle_list(from, topics),
            RequestMessage::Reply(probe) => self.continue_probe(*probe),
        }
    }

    fn find_device(&mut self, call: CallId, request: Arc<SyncRequest>) {
        let shards = match &request.client_id {
            Some(client_id) => self.context.setup.topology.home_of(client_id).into(),
            None => {
                let topic = request.message.view().topic;
                let mut shards = self.routes.exact_elsewhere(topic);
                shards.set(self.context.shard, self.routes.exact(topic).is_some());
                shards
            }
        };
        match shards.iter().next() {
            None => self.conclude(call, Outcome::NoSubscribers),
            Some(only) if shards.len() == 1 => self.delegate(call, only),
            Some(at) => {
                self.set_step(call, Step::Counting { unanswered: shards, receivers: 0, at });
                self.tell_each(shards, || RequestMessage::Count(call, Arc::clone(&request)));
            }
        }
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
            let message = RequestMessage::Deliver(call, Arc::clone(request), *deadline);
            self.tell(shard, message);
        }
    }

    fn conclude(&mut self, call: CallId, outcome: Outcome) {
        let Some(Dispatch { request, step, .. }) = self.requests.dispatches.get(&call) else {
            return;
        };
        if outcome == Outcome::NoSubscribers && request.wait_for_subscriber {
            let request = Arc::clone(request);
            self.set_step(call, Step::Awaiting);
            return self.tell_each(self.possible_homes(&request), || {
                RequestMessage::Await(call, Arc::clone(&request))
            });
        }
        if !matches!(step, Step::Delegated(_)) {
            self.set_step(call, Step::Starting);
        }
        self.requests.dispatches.remove(&call);
        self.context.answer(call, outcome);
    }

    pub fn time_out_dispatch(&mut self, call: CallId) {
        self.conclude(call, Outcome::Timeout(Progress::NotSent));
    }

    /// Ends what the old step had set up. The deadline is this shard's until the request is delegated.
    fn set_step(&mut self, call: CallId, step: Step) -> Option<&Dispatch> {
        let dispatch = self.requests.dispatches.get_mut(&call)?;
        let (old, deadline) = (std::mem::replace(&mut dispatch.step, step), dispatch.deadline);
        let is_timed = |step| matches!(step, Step::Counting { .. } | Step::Awaiting);
        if is_timed(step) {
            self.context.timers.set(deadline, Timer::Dispatch(call));
        } else if is_timed(old) {
            self.context.timers.cancel(deadline, Timer::Dispatch(call));
        }
        if old == Step::Awaiting {
            let homes = self.possible_homes(&self.requests.dispatches.get(&call)?.request);
            self.tell_each(homes, || RequestMessage::Cancel(call));
        }
        self.requests.dispatches.get(&call)
    }
}
