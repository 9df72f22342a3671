//! A sync request on its device's shard: sending it, and ending it.

use std::sync::Arc;

use ringmq_codec::{PacketId, QoS};
use ringmq_model::{CallId, Outcome, Progress, ShardId, SyncRequest, Timestamp, Undeliverable};
use smallvec::SmallVec;

use super::SyncRequests;
use super::tables::{Awaited, DeviceRequest};
use crate::context::ShardContext;
use crate::fence::Fence;
use crate::ids::SessionId;
use crate::link::RequestMessage;
use crate::session::{Connected, PublishHeader, RequestAck, WaitReason};
use crate::subscriber::Subscriber;
use crate::timers::Timer;

/// An online session with the subscriptions through which it would get a request.
type Receiver = (SessionId, SmallVec<Subscriber, 2>);

impl SyncRequests<'_> {
    /// Two at most, as that is enough for a conflict.
    pub(super) fn find_receivers(&self, request: &SyncRequest) -> SmallVec<Receiver, 2> {
        let topic = request.message.view().topic;
        let is_online = |id: &SessionId| self.sessions.is_connected(*id);
        if let Some(client_id) = &request.client_id {
            let receiver = self
                .sessions
                .find(client_id, self.context)
                .filter(is_online)
                .map(|id| (id, self.routes.plain_subscriptions(topic, id)));
            return receiver
                .into_iter()
                .filter(|(_, subscriptions)| !subscriptions.is_empty())
                .collect();
        }
        let exact = self.routes.exact(topic).into_iter().flat_map(|it| it.subscribers.iter());
        let online = exact.filter(|subscriber| is_online(&subscriber.session));
        online
            .take(2)
            .map(|subscriber| (subscriber.session, SmallVec::from([*subscriber])))
            .collect()
    }

    /// Whether a shared group with an online member has exactly the request's topic, and its home here.
    fn is_shared_topic(&self, request: &SyncRequest) -> bool {
        let audience = self.routes.exact(request.message.view().topic);
        let mut groups = audience.into_iter().flat_map(|audience| &audience.groups);
        request.client_id.is_none() && groups.any(|&id| self.groups[id].has_online_member())
    }

    /// A shared group is a conflict by itself.
    pub(super) fn count_receivers(&self, request: &SyncRequest) -> usize {
        if self.is_shared_topic(request) { 2 } else { self.find_receivers(request).len() }
    }

    pub(super) fn open_at_device(
        &mut self,
        origin: ShardId,
        call: CallId,
        request: Arc<SyncRequest>,
        deadline: Timestamp,
    ) {
        let (receivers, is_shared) =
            (self.find_receivers(&request), self.is_shared_topic(&request));
        let refusal = match receivers.first().and_then(|(id, _)| self.sessions.connected(*id)) {
            _ if is_shared || receivers.len() > 1 => Outcome::Conflict,
            None => Outcome::NoSubscribers,
            Some(device) if !device.session.may_receive(request.message.view().topic) => {
                Outcome::Undeliverable(Undeliverable::NotAuthorized)
            }
            Some(device) if device.is_full(request.message.size(), self.context) => {
                Outcome::Undeliverable(Undeliverable::QueueFull)
            }
            Some(Connected { session, connection }) => {
                session.requests.unsent.push_back(call);
                connection.mark_dirty(self.context);
                let subscriptions = receivers[0].1.iter();
                let granted = subscriptions.clone().map(|it| it.qos).max().unwrap_or_default();
                let mut pending = DeviceRequest {
                    origin,
                    ends_at: deadline,
                    device: session.client_hash,
                    connection: connection.key,
                    is_v5: connection.version.is_v5(),
                    qos: request.message.view().qos.min(granted),
                    subscription_ids: subscriptions
                        .filter_map(|it| it.identifier.map(u32::from))
                        .collect(),
                    visible_by: Fence::default(),
                    progress: Progress::NotSent,
                    is_placeholder: false,
                    request,
                };
                pending.visible_by = self.requests.watch(&pending, self.context);
                connection.wake_at(pending.visible_by.needs, self.context);
                self.context.timers.set(deadline, Timer::DeviceRequest(call));
                self.requests.at_devices.insert(call, pending);
                return;
            }
        };
        self.tell(origin, RequestMessage::Done(call, refusal));
    }

    /// Requests go ahead of queued messages, but only onto a connection that is taking bytes.
    pub fn send_requests(&mut self, id: SessionId) {
        let mut index = 0;
        while let Some(mut device) = self.sessions.connected(id)
            && let Some(&call) = device.session.requests.unsent.get(index)
        {
            let pending = &self.requests.at_devices[&call];
            if device.connection.waits_for(WaitReason::Confirmation)
                || !device.has_room_for(pending.qos, self.context)
                || !self.context.fences.has_passed(pending.visible_by)
            {
                return;
            }
            if pending.ends_at <= self.context.now() || self.requests.is_order_in_doubt(pending) {
                index += 1;
                continue;
            }
            let packet_id = pending
                .qos
                .is_acknowledged()
                .then(|| device.claim_request_id(pending.qos, self.context));
            if packet_id == Some(None) {
                return;
            }
            if write(&mut device, call, pending, packet_id.flatten(), false, self.context) {
                device.session.requests.unsent.remove(index);
                self.requests.mark_sent(call);
            } else {
                self.fail(call, Undeliverable::PacketTooLarge);
            }
        }
    }

    fn fail(&mut self, call: CallId, cause: Undeliverable) {
        self.close_at_device(call, Some(Outcome::Undeliverable(cause)));
    }

    pub fn handle_request_ack(&mut self, RequestAck { call, is_accepted }: RequestAck) {
        if !is_accepted {
            self.fail(call, Undeliverable::Rejected);
        } else if let Some(pending) = self.requests.at_devices.get_mut(&call) {
            pending.progress = Progress::Acknowledged;
        }
    }

    pub fn fail_unsent_requests(&mut self, id: SessionId) {
        for call in std::mem::take(&mut self.sessions[id].requests.unsent) {
            self.fail(call, Undeliverable::Left);
        }
    }

    /// Unlike other messages [MQTT-4.4.0-1], a request is resent only while its caller waits, and
    /// only where a second reply could be told from the next request's.
    pub fn resume_requests(&mut self, id: SessionId) {
        let Some(mut device) = self.sessions.connected(id) else { return };
        device.resume_requests(self.context, |device, call, packet_id, context| {
            if let Some(pending) = self.requests.at_devices.get(&call)
                && pending.is_v5
                && pending.ends_at > context.now()
                && device.connection.version.is_v5()
                && device.has_room_for(QoS::AtLeastOnce, context)
            {
                write(device, call, pending, Some(packet_id), true, context);
            }
        });
        let (session, awaited) = (&self.sessions[id], &self.requests.awaited);
        if !awaited.is_empty() {
            let topics =
                session.subscriptions.iter().map(|it| Awaited::Topic(it.filter.as_bytes()));
            let keys = topics.chain([Awaited::Client(&session.client_id)]);
            self.review_awaiting(keys.flat_map(|key| awaited.get(key)).copied().collect());
        }
    }

    pub fn time_out_at_device(&mut self, call: CallId) {
        match self.requests.at_devices.get(&call) {
            Some(pending) if pending.is_placeholder => self.close_at_device(call, None),
            Some(&DeviceRequest { origin, progress, .. }) => {
                self.cancel_at_device(call);
                self.tell(origin, RequestMessage::Done(call, Outcome::Timeout(progress)));
            }
            None => {}
        }
    }

    pub(super) fn cancel_at_device(&mut self, call: CallId) {
        if let Some((_, request)) = self.requests.awaits.remove(&call) {
            self.requests.awaited.remove(Awaited::of(&request), call);
        }
        let Some(pending) =
            self.requests.at_devices.get_mut(&call).filter(|pending| !pending.is_placeholder)
        else {
            return;
        };
        if pending.is_v5 || pending.progress == Progress::NotSent {
            return self.close_at_device(call, None);
        }
        // Only its place in the order will tell an MQTT 3 device's late reply from the next one.
        self.context.timers.cancel(pending.ends_at, Timer::DeviceRequest(call));
        pending.ends_at = self.context.now() + pending.request.late_reply_grace;
        self.context.timers.set(pending.ends_at, Timer::DeviceRequest(call));
        self.requests.mark_placeholder(call);
    }

    pub(super) fn close_at_device(&mut self, call: CallId, outcome: Option<Outcome>) {
        let Some(pending) = self.requests.remove_at_device(call) else { return };
        self.context.timers.cancel(pending.ends_at, Timer::DeviceRequest(call));
        self.requests.unwatch(&pending, self.context);
        // Other requests may have waited behind this one.
        if (pending.progress == Progress::NotSent || !pending.is_v5)
            && let Some(id) = self.sessions.find_by_hash(pending.device)
            && let Some(Connected { session, connection }) = self.sessions.connected(id)
            && let unsent = &mut session.requests.unsent
            && !unsent.is_empty()
        {
            unsent.iter().position(|other| *other == call).and_then(|index| unsent.remove(index));
            connection.mark_dirty(self.context);
        }
        if let Some(outcome) = outcome.filter(|_| !pending.is_placeholder) {
            self.tell(pending.origin, RequestMessage::Done(call, outcome));
        }
    }

    pub(super) fn start_awaiting(
        &mut self,
        origin: ShardId,
        call: CallId,
        request: Arc<SyncRequest>,
    ) {
        let has_appeared = !self.find_receivers(&request).is_empty();
        self.requests.awaited.add(Awaited::of(&request), call);
        self.requests.awaits.insert(call, (origin, request));
        if has_appeared {
            self.tell(origin, RequestMessage::Appeared(call));
        }
    }

    /// This client has subscribed, or someone has subscribed to this topic.
    pub fn offer_to_awaiting(&mut self, key: Awaited<'_>) {
        if !self.requests.awaited.is_empty() {
            self.review_awaiting(self.requests.awaited.get(key).to_vec());
        }
    }

    fn review_awaiting(&mut self, calls: Vec<CallId>) {
        for call in calls {
            if let Some((origin, request)) = self.requests.awaits.get(&call)
                && !self.find_receivers(request).is_empty()
            {
                self.tell(*origin, RequestMessage::Appeared(call));
            }
        }
    }
}

fn write(
    device: &mut Connected<'_>,
    call: CallId,
    pending: &DeviceRequest,
    id: Option<PacketId>,
    dup: bool,
    context: &mut ShardContext,
) -> bool {
    let DeviceRequest { qos, ref subscription_ids, ref request, .. } = *pending;
    let header = PublishHeader { qos, retain: false, dup, id, subscription_ids };
    device.write_request(call, request.message.view(), header, context)
}
