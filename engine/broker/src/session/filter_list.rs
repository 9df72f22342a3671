//! The entries of one SUBSCRIBE or UNSUBSCRIBE, which may take several turns to work off.

use ringmq_codec::{PacketId, ReasonCode, Subscribe, SubscriptionOptions, Unsubscribe};

#[derive(Clone, Copy)]
pub enum FilterAction {
    Subscribe { identifier: Option<u32> },
    Unsubscribe,
}

pub struct FilterList {
    pub packet_id: PacketId,
    pub action: FilterAction,
    /// The topic filters, end to end.
    text: String,
    /// Each with the end of its topic filter in `text`.
    entries: Vec<(u32, SubscriptionOptions)>,
    /// One for each entry that is done.
    pub codes: Vec<ReasonCode>,
    /// Why the first entry that failed did.
    pub fault: Option<String>,
}

impl FilterList {
    pub fn of_subscribe(packet: &Subscribe<'_>, identifier: Option<u32>) -> Self {
        Self::new(packet.id, FilterAction::Subscribe { identifier }, packet.filters.iter().copied())
    }

    pub fn of_unsubscribe(packet: &Unsubscribe<'_>) -> Self {
        let filters = packet.filters.iter().map(|&filter| (filter, SubscriptionOptions::default()));
        Self::new(packet.id, FilterAction::Unsubscribe, filters)
    }

    fn new<'a>(
        packet_id: PacketId,
        action: FilterAction,
        filters: impl Iterator<Item = (&'a str, SubscriptionOptions)>,
    ) -> Self {
        let mut text = String::new();
        let entry = |(filter, options)| {
            text.push_str(filter);
            (text.len() as u32, options)
        };
        let entries = filters.map(entry).collect();
        Self { packet_id, action, text, entries, codes: Vec::new(), fault: None }
    }

    /// The first entry that has no code yet.
    pub fn next_entry(&self) -> Option<(&str, SubscriptionOptions)> {
        let index = self.codes.len();
        let &(end, options) = self.entries.get(index)?;
        let start = index.checked_sub(1).map_or(0, |previous| self.entries[previous].0);
        Some((&self.text[start as usize..end as usize], options))
    }
}
