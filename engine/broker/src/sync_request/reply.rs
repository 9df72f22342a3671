//! Recognising the reply to a sync request, on whichever shard it is published.

use ringmq_model::{CallId, Message, Outcome, ShardSet};

use super::SyncRequests;
use super::tables::{DeviceRequest, RequestTables, Watch};
use crate::context::ShardContext;
use crate::ids::{ConnectionKey, FenceId};
use crate::link::{LinkMessage, ReplyProbe, RequestMessage};
use crate::message::RoutedMessage;

impl RequestTables {
    /// Has the other shards show this one what is published on the response topic, if a client
    /// there may reply. They do so from the returned fence on.
    pub(super) fn watch(&mut self, pending: &DeviceRequest, context: &mut ShardContext) -> FenceId {
        let Some(topic) = watched_topic(pending, context) else { return FenceId::default() };
        if let Some(watch) = self.watches.get_mut(topic) {
            watch.request_count += 1;
            return watch.visible_by;
        }
        context.links.broadcast(|| LinkMessage::Request(RequestMessage::Watch(topic.into(), true)));
        let visible_by = context.fences.open();
        self.watches.insert(topic.into(), Watch { request_count: 1, visible_by });
        visible_by
    }

    pub(super) fn unwatch(&mut self, pending: &DeviceRequest, context: &mut ShardContext) {
        let Some(topic) = watched_topic(pending, context) else { return };
        let Some(watch) = self.watches.get_mut(topic) else { return };
        watch.request_count -= 1;
        if watch.request_count == 0 {
            self.watches.remove(topic);
            context
                .links
                .broadcast(|| LinkMessage::Request(RequestMessage::Watch(topic.into(), false)));
        }
    }
}

fn watched_topic<'a>(pending: &'a DeviceRequest, context: &ShardContext) -> Option<&'a [u8]> {
    (!context.links.peers.is_empty() && pending.is_open_to_all()).then(|| pending.response_topic())
}

impl SyncRequests<'_> {
    /// Looks at a message that was published on this shard. It is routed as usual in any case.
    #[inline(always)]
    pub fn observe_reply(&mut self, routed: &mut RoutedMessage<'_>, watchers: ShardSet) {
        if self.requests.awaits_replies() || !watchers.is_empty() {
            self.match_reply(routed, watchers);
        }
    }

    /// Whether a resent message would answer, by order alone, a request that went out on this very
    /// connection. It was first sent on an earlier one, so it is the reply to an earlier request.
    #[cold]
    pub fn predates_request(&self, key: ConnectionKey, routed: &RoutedMessage<'_>) -> bool {
        let own = self.requests.find_own(&routed.message, routed.publisher.client_hash);
        own.map(|call| &self.requests.at_devices[&call])
            .is_some_and(|pending| !pending.is_v5 && pending.connection == key)
    }

    #[inline(never)]
    fn match_reply(&mut self, routed: &mut RoutedMessage<'_>, watchers: ShardSet) {
        if let Some(call) = self.requests.find_own(&routed.message, routed.publisher.client_hash) {
            return self.complete(call, routed.owned().clone());
        }
        let oldest =
            self.requests.find_open(&routed.message).map(|call| (call, self.context.shard));
        if oldest.is_some() || !watchers.is_empty() {
            let message = routed.owned().clone();
            self.move_probe(ReplyProbe { message, remaining: watchers, oldest });
        }
    }

    pub(super) fn continue_probe(&mut self, mut probe: ReplyProbe) {
        if probe.remaining.contains(self.context.shard) {
            probe.remaining.set(self.context.shard, false);
            let call = self.requests.find_open(&probe.message.view());
            let own = call.map(|call| (call, self.context.shard));
            probe.oldest = probe.oldest.into_iter().chain(own).min();
        }
        self.move_probe(probe);
    }

    fn move_probe(&mut self, probe: ReplyProbe) {
        match (probe.remaining.iter().next(), probe.oldest) {
            (None, None) => {}
            (None, Some((call, shard))) if shard == self.context.shard => {
                if self.requests.at_devices.contains_key(&call) {
                    return self.complete(call, probe.message);
                }
                // Another reply came first, so look again.
                let remaining =
                    self.routes.watchers(probe.message.view().topic) | self.context.shard.into();
                self.continue_probe(ReplyProbe { remaining, oldest: None, ..probe });
            }
            (Some(shard), _) | (None, Some((_, shard))) => {
                self.tell(shard, RequestMessage::Reply(Box::new(probe)))
            }
        }
    }

    fn complete(&mut self, call: CallId, reply: Message) {
        let fits =
            reply.view().payload.len() <= self.requests.at_devices[&call].request.reply_size_max;
        let outcome = if fits { Outcome::Reply(reply) } else { Outcome::ReplyTooLarge };
        self.close_at_device(call, Some(outcome));
    }
}
