//! Recognising the reply to a sync request, on whichever shard it is published.

use ringmq_model::{CallId, Message, Outcome, ShardSet};

use super::Shard;
use crate::fence::FenceId;
use crate::link::Item;
use crate::parcel::Parcel;
use crate::request::{Exchange, Note, Tour, Watch};
use crate::session::SessionId;

impl Shard {
    pub(super) fn needs_watch(&self, exchange: &Exchange) -> bool {
        !self.links.peers.is_empty() && exchange.is_open_to_all()
    }

    /// Has the other shards show this one what is published on `topic`, from the returned fence on.
    pub(super) fn watch(&mut self, topic: &[u8]) -> FenceId {
        if let Some(watch) = self.requests.watches.get_mut(topic) {
            watch.exchange_count += 1;
            return watch.visible_by;
        }
        self.links.broadcast(|| Item::Request(Note::Watch(topic.into(), true)));
        let visible_by = self.commons.fences.open();
        self.requests.watches.insert(topic.into(), Watch { exchange_count: 1, visible_by });
        visible_by
    }

    pub(super) fn unwatch(&mut self, topic: &[u8]) {
        let Some(watch) = self.requests.watches.get_mut(topic) else { return };
        watch.exchange_count -= 1;
        if watch.exchange_count == 0 {
            self.requests.watches.remove(topic);
            self.links.broadcast(|| Item::Request(Note::Watch(topic.into(), false)));
        }
    }

    /// Looks at a message that was published on this shard. It is routed as usual in any case.
    #[inline]
    pub(super) fn observe_reply(&mut self, parcel: &mut Parcel<'_>, watchers: ShardSet) {
        if self.requests.awaits_replies() || !watchers.is_empty() {
            self.match_reply(parcel, watchers);
        }
    }

    /// Whether a resent message would answer, by order alone, a request that went out on this very
    /// connection. It was first sent on an earlier one, so it is the reply to an earlier request.
    #[cold]
    pub(super) fn predates_request(&mut self, id: SessionId, parcel: &Parcel<'_>) -> bool {
        let key = self.sessions[id].connected().key;
        let own = self.requests.find_own(&parcel.message, parcel.publisher.client);
        own.map(|call| &self.requests.exchanges[&call])
            .is_some_and(|exchange| !exchange.is_v5 && exchange.connection == key)
    }

    fn match_reply(&mut self, parcel: &mut Parcel<'_>, watchers: ShardSet) {
        if let Some(call) = self.requests.find_own(&parcel.message, parcel.publisher.client) {
            return self.complete(call, parcel.owned().clone());
        }
        let oldest = self.requests.find_open(&parcel.message).map(|call| (call, self.id));
        if oldest.is_some() || !watchers.is_empty() {
            self.move_tour(Tour { message: parcel.owned().clone(), remaining: watchers, oldest });
        }
    }

    pub(super) fn continue_tour(&mut self, mut tour: Tour) {
        if tour.remaining.contains(self.id) {
            tour.remaining.set(self.id, false);
            let own = self.requests.find_open(&tour.message.view()).map(|call| (call, self.id));
            tour.oldest = tour.oldest.into_iter().chain(own).min();
        }
        self.move_tour(tour);
    }

    fn move_tour(&mut self, tour: Tour) {
        match (tour.remaining.iter().next(), tour.oldest) {
            (None, None) => {}
            (None, Some((call, shard))) if shard == self.id => {
                if self.requests.exchanges.contains_key(&call) {
                    return self.complete(call, tour.message);
                }
                // Another reply came first, so look again.
                let remaining = self.routes.watchers(tour.message.view().topic) | self.id.into();
                self.continue_tour(Tour { remaining, oldest: None, ..tour });
            }
            (Some(shard), _) | (None, Some((_, shard))) => {
                self.tell(shard, Note::Reply(Box::new(tour)))
            }
        }
    }

    fn complete(&mut self, call: CallId, reply: Message) {
        let fits =
            reply.view().payload.len() <= self.requests.exchanges[&call].request.reply_size_max;
        self.close_exchange(
            call,
            Some(if fits { Outcome::Reply(reply) } else { Outcome::ReplyTooLarge }),
        );
    }
}
