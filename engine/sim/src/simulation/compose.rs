//! Makes up messages and subscriptions.

use ringmq_codec::{PropertyId, QoS, RetainHandling, SubscriptionOptions};

use super::Stage;
use super::world::{EVENTS, FILTERS, GROUPS, Profile, TOPICS};
use crate::Post;
use crate::history::{Filter, Kind, LABEL_KEY, Message, Place, Source};

impl Stage {
    pub(super) fn compose(&mut self, source: Source, kind: Kind, is_v5: bool) -> Message {
        let Self { dice, habits, .. } = self;
        let retain = dice.percent(habits.retained);
        let kind =
            if retain && kind == Kind::Publish && dice.percent(15) { Kind::Clearing } else { kind };
        let (topic, qos) = (dice.pick(&TOPICS[..habits.topic_count]), dice.weighted(&habits.qos));
        let mut message = Message::new(source, kind, topic, qos);
        message.retain = retain;
        message.label = dice.pick(&[None, Some(0), Some(1), Some(2)]).filter(|_| is_v5);
        message.expiry_seconds =
            (is_v5 && dice.percent(habits.expiring)).then(|| dice.pick(&[1, 150]));
        message.payload_len = if dice.percent(habits.large) { 300 } else { 8 };
        message
    }

    /// Notes a new copy of a message, and returns it with its packet.
    pub(super) fn copy_of(&mut self, index: usize, place: Place) -> (usize, Post) {
        let copy = self.history.add_copy(index, place);
        let message = &self.history.messages[index];
        let payload = match message.kind {
            Kind::Clearing => String::new(),
            _ => format!("{copy:<0$}", message.payload_len),
        };
        let mut post =
            Post { retain: message.retain, ..Post::new(&message.topic, payload).at(message.qos) };
        if let Some(label) = message.label {
            post.properties.user_property(LABEL_KEY, &label.to_string());
        }
        if let Some(seconds) = message.expiry_seconds {
            post.properties.integer(PropertyId::MessageExpiryInterval, seconds);
        }
        if let Some(request) = message.answers {
            post.properties.bytes(PropertyId::CorrelationData, request.to_string());
        }
        (copy, post)
    }

    pub(super) fn pick_filter(&mut self, profile: &Profile) -> Filter {
        let Self { dice, habits, .. } = self;
        if let Some(group) = profile.only_group {
            group
        } else if profile.uses_identifiers && dice.percent(habits.shared) {
            dice.pick(&GROUPS)
        } else if dice.percent(habits.events) {
            EVENTS
        } else {
            let has_expression = profile.version.is_v5() && dice.percent(habits.expressions);
            let label_min = has_expression.then(|| dice.pick(&[1, 2]));
            Filter { label_min, ..Filter::plain(dice.pick(&FILTERS)) }
        }
    }

    pub(super) fn pick_options(
        &mut self,
        profile: &Profile,
        filter: Filter,
    ) -> SubscriptionOptions {
        let Self { dice, habits, .. } = self;
        let qos = if dice.percent(50) { QoS::ExactlyOnce } else { dice.weighted(&habits.qos) };
        if !profile.version.is_v5() || filter.group.is_some() || !dice.percent(habits.options) {
            return qos.into();
        }
        let handlings = [RetainHandling::Always, RetainHandling::IfNew, RetainHandling::Never];
        SubscriptionOptions {
            qos,
            no_local: dice.percent(50),
            retain_as_published: dice.percent(50),
            retain_handling: dice.pick(&handlings),
        }
    }
}
