//! Recognising the reply to a sync request, on whichever shard it is published.

use ringmq_codec::PropertyId;
use ringmq_model::{CallId, Message, MessageRef, Outcome, ShardSet};

use super::SyncRequests;
use super::tables::{DeviceRequest, RequestTables};
use crate::context::ShardContext;
use crate::fence::{Fence, Needs};
use crate::ids::ConnectionKey;
use crate::link::{ReplyKind, ReplyProbe, RequestMessage};
use crate::message::RoutedMessage;

impl RequestTables {
    /// Has the other shards show this one what may be a reply, if a client there may reply. They do
    /// so from the returned fence on.
    pub(super) fn watch(&mut self, pending: &DeviceRequest, context: &mut ShardContext) -> Fence {
        let mut unseen = Needs::NOTHING;
        for &kind in watched_kinds(pending, context) {
            let visible_by = self.watches.add(kind, pending.response_topic(), context);
            if !context.fences.has_passed(visible_by) {
                unseen |= visible_by.needs;
            }
        }
        context.fences.here(unseen)
    }

    pub(super) fn unwatch(&mut self, pending: &DeviceRequest, context: &mut ShardContext) {
        for &kind in watched_kinds(pending, context) {
            self.watches.remove(kind, pending.response_topic(), context);
        }
    }
}

fn watched_kinds(pending: &DeviceRequest, context: &ShardContext) -> &'static [ReplyKind] {
    if context.is_alone() { &[] } else { pending.open_kinds() }
}

impl SyncRequests<'_> {
    /// Looks at a message that was published on this shard. It is routed as usual in any case.
    /// `may_be_correlated` is false if it is known to have no Correlation Data.
    #[inline(always)]
    pub fn observe_reply(&mut self, routed: &mut RoutedMessage<'_>, may_be_correlated: bool) {
        if may_be_correlated || self.requests.awaits_replies() || self.requests.watches.has_remote()
        {
            self.match_reply(routed);
        }
    }

    fn watchers(&mut self, message: &MessageRef<'_>) -> ShardSet {
        let kind = match message.properties.bytes(PropertyId::CorrelationData) {
            Some(_) => ReplyKind::Correlated,
            None => ReplyKind::InOrder,
        };
        self.requests.watches.watchers(kind, message.topic, self.context)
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
    fn match_reply(&mut self, routed: &mut RoutedMessage<'_>) {
        if let Some(call) = self.requests.find_own(&routed.message, routed.publisher.client_hash) {
            return self.complete(call, routed.owned().clone());
        }
        let oldest =
            self.requests.find_open(&routed.message).map(|call| (call, self.context.shard));
        let watchers = self.watchers(&routed.message);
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
                let remaining = self.watchers(&probe.message.view()) | self.context.shard.into();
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
