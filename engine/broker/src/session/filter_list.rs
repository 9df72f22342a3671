//! The entries of one SUBSCRIBE or UNSUBSCRIBE, which may take several turns to work off.

use ringmq_codec::{
    Packet, PacketId, PropertyId, ReasonCode, SubAck, Subscribe, SubscriptionOptions, Unsubscribe,
    Violation,
};

use super::Connection;
use crate::connect_request::encode_with_reason;
use crate::context::ShardContext;
use crate::selector::SHARE_PREFIX;

#[derive(Clone, Copy)]
pub enum FilterAction {
    Subscribe { identifier: Option<u32> },
    Unsubscribe,
}

pub struct FilterList {
    packet_id: PacketId,
    pub action: FilterAction,
    /// The topic filters, end to end.
    text: String,
    /// Each with the end of its topic filter in `text`.
    entries: Vec<(u32, SubscriptionOptions)>,
    /// One for each entry that is done.
    codes: Vec<ReasonCode>,
    /// Why the first entry that failed did.
    fault: Option<String>,
}

impl FilterList {
    pub fn of_subscribe(
        packet: &Subscribe<'_>,
        connection: &Connection,
    ) -> Result<Self, Violation> {
        let filters = packet.filters.iter().copied();
        if filters.clone().any(|(text, options)| options.no_local && text.starts_with(SHARE_PREFIX))
        {
            return Err(Violation::protocol("No Local is set on a shared subscription")); // [MQTT-3.8.3-4]
        }
        let identifier = packet.properties.integer(PropertyId::SubscriptionIdentifier);
        Self::new(packet.id, FilterAction::Subscribe { identifier }, filters, connection)
    }

    pub fn of_unsubscribe(
        packet: &Unsubscribe<'_>,
        connection: &Connection,
    ) -> Result<Self, Violation> {
        let filters = packet.filters.iter().map(|&filter| (filter, SubscriptionOptions::default()));
        Self::new(packet.id, FilterAction::Unsubscribe, filters, connection)
    }

    fn new<'a>(
        packet_id: PacketId,
        action: FilterAction,
        filters: impl ExactSizeIterator<Item = (&'a str, SubscriptionOptions)>,
        connection: &Connection,
    ) -> Result<Self, Violation> {
        // The answer has a code for each entry, and may not be too large for the client [MQTT-3.1.2-24].
        let codes = vec![ReasonCode::SUCCESS; filters.len()];
        let answer =
            Packet::SubAck(SubAck { id: packet_id, properties: Default::default(), codes });
        if answer.to_vec(connection.version).len() > connection.packet_size_max as usize {
            let reason = "the answer to so many topic filters would exceed the client's \
                          Maximum Packet Size; send fewer in each packet";
            return Err(Violation::new(ReasonCode::PACKET_TOO_LARGE, reason));
        }
        let mut text = String::new();
        let entry = |(filter, options)| {
            text.push_str(filter);
            (text.len() as u32, options)
        };
        let entries = filters.map(entry).collect();
        Ok(Self { packet_id, action, text, entries, codes: Vec::new(), fault: None })
    }

    /// The first entry that has no code yet.
    pub fn next_entry(&self) -> Option<(&str, SubscriptionOptions)> {
        let index = self.codes.len();
        let &(end, options) = self.entries.get(index)?;
        let start = index.checked_sub(1).map_or(0, |previous| self.entries[previous].0);
        Some((&self.text[start as usize..end as usize], options))
    }

    /// An error has the code, and the cause in words.
    pub fn note_result(&mut self, result: Result<ReasonCode, (ReasonCode, String)>) {
        self.codes.push(result.unwrap_or_else(|(code, fault)| {
            self.fault.get_or_insert(fault);
            code
        }));
    }

    /// Writes the SUBACK or UNSUBACK.
    pub fn confirm(&self, connection: &mut Connection, context: &mut ShardContext) {
        let fault =
            self.fault.as_deref().filter(|_| connection.wants_reason_strings).unwrap_or_default();
        let bytes = encode_with_reason(fault, connection.packet_size_max, |properties| {
            let ack = SubAck { id: self.packet_id, properties, codes: self.codes.clone() };
            let packet = match self.action {
                FilterAction::Subscribe { .. } => Packet::SubAck(ack),
                FilterAction::Unsubscribe => Packet::UnsubAck(ack),
            };
            packet.to_vec(connection.version)
        });
        connection.write(context, |out| out.extend_from_slice(&bytes));
    }
}
