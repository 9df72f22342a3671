//! SUBSCRIBE and UNSUBSCRIBE (3.8, 3.10), entry by entry. A long one is spread over several turns.

use ringmq_codec::{
    Packet, PacketId, PropertyId, ReasonCode, SubAck, Subscribe, Unsubscribe, Violation,
};
use ringmq_model::Counter;

use super::Shard;
use crate::fence::Stage;
use crate::hello::encode_with_reason;
use crate::request::Awaited;
use crate::selector::SHARE_PREFIX;
use crate::session::{FilterAction, FilterList, SessionId};

impl Shard {
    pub(super) fn handle_subscribe(
        &mut self,
        id: SessionId,
        subscribe: &Subscribe<'_>,
    ) -> Result<(), Violation> {
        self.commons.count(Counter::Subscribes);
        let mut filters = subscribe.filters.iter();
        if filters.any(|(text, options)| options.no_local && text.starts_with(SHARE_PREFIX)) {
            return Err(Violation::protocol("No Local is set on a shared subscription")); // [MQTT-3.8.3-4]
        }
        self.check_codes_fit(id, subscribe.filters.len())?;
        let identifier = subscribe.properties.integer(PropertyId::SubscriptionIdentifier);
        self.work_on_filters(id, FilterList::of_subscribe(subscribe, identifier));
        Ok(())
    }

    pub(super) fn handle_unsubscribe(
        &mut self,
        id: SessionId,
        unsubscribe: &Unsubscribe<'_>,
    ) -> Result<(), Violation> {
        self.commons.count(Counter::Unsubscribes);
        self.check_codes_fit(id, unsubscribe.filters.len())?;
        self.work_on_filters(id, FilterList::of_unsubscribe(unsubscribe));
        Ok(())
    }

    /// The answer has a code for each entry, and may not be too large for the client [MQTT-3.1.2-24].
    fn check_codes_fit(&mut self, id: SessionId, count: usize) -> Result<(), Violation> {
        let connection = self.sessions[id].connected();
        let codes = vec![ReasonCode::SUCCESS; count];
        let ack = SubAck { id: PacketId::FIRST, properties: Default::default(), codes };
        if Packet::SubAck(ack).to_vec(connection.version).len()
            > connection.packet_size_max as usize
        {
            let reason = "the answer to so many topic filters would exceed the client's \
                          Maximum Packet Size; send fewer in each packet";
            return Err(Violation::new(ReasonCode::PACKET_TOO_LARGE, reason));
        }
        Ok(())
    }

    /// Goes as far as the work budget allows, and leaves the rest with the connection.
    pub(super) fn work_on_filters(&mut self, id: SessionId, mut list: FilterList) {
        // A stored session's changes must be synced; another's need only reach the other shards.
        let is_stored = self.sessions[id].queue.is_some();
        let stage = if is_stored { Stage::Synced } else { Stage::Admitted };
        while let Some((text, options)) = list.next_entry() {
            if self.commons.work.is_spent() {
                let connection = self.sessions[id].connected();
                connection.unfinished_filters = Some(Box::new(list));
                return connection.hold_until(stage, &mut self.commons);
            }
            self.commons.work.spend_on_filter(text);
            let code = match list.action {
                FilterAction::Unsubscribe => self.unsubscribe(id, text),
                FilterAction::Subscribe { identifier } => match self
                    .subscribe(id, text, options, identifier)
                {
                    Ok(()) => ReasonCode(options.qos as u8),
                    Err((code, fault)) => {
                        let refused = self.sessions[id].refused(Some(text.as_bytes()));
                        let cause = format_args!("refused a subscription: {fault}");
                        self.commons.note_refusal(Counter::SubscriptionsRefused, refused, &cause);
                        list.fault.get_or_insert(fault);
                        code
                    }
                },
            };
            list.codes.push(code);
        }
        self.confirm(id, &list);
        let is_subscribe = matches!(list.action, FilterAction::Subscribe { .. });
        if is_subscribe {
            let client_id = self.sessions[id].client_id.clone();
            self.offer_to_awaiting(Awaited::Client(&client_id));
            // Asked for now, the first page arrives ahead of anything published after the SUBACK.
            self.ask_for_retained(id);
        }
        // The confirmation waits until every shard has handled all that this one has announced,
        // also for other subscribers. They need not have heard of an UNSUBSCRIBE: a message that
        // they still send finds no subscriber.
        if (is_subscribe || is_stored) && !self.is_caught_up(stage) {
            self.sessions[id].connected().gate_until(stage, &mut self.commons);
        }
    }

    fn confirm(&mut self, id: SessionId, list: &FilterList) {
        let connection = self.sessions[id].connected();
        let fault = list.fault.as_deref().filter(|_| connection.wants_reason_strings);
        let bytes = encode_with_reason(
            fault.unwrap_or_default(),
            connection.packet_size_max,
            |properties| {
                let ack = SubAck { id: list.packet_id, properties, codes: list.codes.clone() };
                let packet = match list.action {
                    FilterAction::Subscribe { .. } => Packet::SubAck(ack),
                    FilterAction::Unsubscribe => Packet::UnsubAck(ack),
                };
                packet.to_vec(connection.version)
            },
        );
        connection.write(&mut self.commons, |out| out.extend_from_slice(&bytes));
    }
}
