//! Makes up messages and subscriptions.

use ringmq_codec::{PropertyId, QoS, RetainHandling, SubscriptionOptions};

use super::Context;
use super::world::{EVENTS, FILTERS, GROUPS, Profile, TOPICS};
use crate::Publication;
use crate::history::{Filter, Kind, LABEL_KEY, Message, Position, Source};

impl Context {
    pub(super) fn compose(&mut self, source: Source, kind: Kind, is_v5: bool) -> Message {
        let Self { random, workload, .. } = self;
        let retain = random.percent(workload.retained);
        let kind = if retain && kind == Kind::Publish && random.percent(15) {
            Kind::Clearing
        } else {
            kind
        };
        let (topic, qos) =
            (random.pick(&TOPICS[..workload.topic_count]), random.weighted(&workload.qos));
        let mut message = Message::new(source, kind, topic, qos);
        message.retain = retain;
        message.label = random.pick(&[None, Some(0), Some(1), Some(2)]).filter(|_| is_v5);
        message.expiry_seconds =
            (is_v5 && random.percent(workload.expiring)).then(|| random.pick(&[1, 150]));
        message.payload_len = if random.percent(workload.large) { 300 } else { 8 };
        message
    }

    /// Notes a new copy of a message, and returns it with its packet.
    pub(super) fn copy_of(&mut self, index: usize, position: Position) -> (usize, Publication) {
        let copy = self.history.add_copy(index, position);
        let message = &self.history.messages[index];
        let payload = match message.kind {
            Kind::Clearing => String::new(),
            _ => format!("{copy:<0$}", message.payload_len),
        };
        let mut publish = Publication {
            retain: message.retain,
            ..Publication::new(&message.topic, payload).at(message.qos)
        };
        if let Some(label) = message.label {
            publish.properties.user_property(LABEL_KEY, &label.to_string());
        }
        if let Some(seconds) = message.expiry_seconds {
            publish.properties.integer(PropertyId::MessageExpiryInterval, seconds);
        }
        if let Some(request) = message.answers {
            publish.properties.bytes(PropertyId::CorrelationData, request.to_string());
        }
        (copy, publish)
    }

    pub(super) fn pick_filter(&mut self, profile: &Profile) -> Filter {
        let Self { random, workload, .. } = self;
        if let Some(group) = profile.only_group {
            group
        } else if profile.uses_identifiers && random.percent(workload.shared) {
            random.pick(&GROUPS)
        } else if random.percent(workload.events) {
            EVENTS
        } else {
            let has_expression = profile.version.is_v5() && random.percent(workload.expressions);
            let label_min = has_expression.then(|| random.pick(&[1, 2]));
            Filter { label_min, ..Filter::plain(random.pick(&FILTERS)) }
        }
    }

    pub(super) fn pick_options(
        &mut self,
        profile: &Profile,
        filter: Filter,
    ) -> SubscriptionOptions {
        let Self { random, workload, .. } = self;
        let qos =
            if random.percent(50) { QoS::ExactlyOnce } else { random.weighted(&workload.qos) };
        if !profile.version.is_v5() || filter.group.is_some() || !random.percent(workload.options) {
            return qos.into();
        }
        let handlings = [RetainHandling::Always, RetainHandling::IfNew, RetainHandling::Never];
        SubscriptionOptions {
            qos,
            no_local: random.percent(50),
            retain_as_published: random.percent(50),
            retain_handling: random.pick(&handlings),
        }
    }
}
