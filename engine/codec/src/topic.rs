//! The syntax of topic names and topic filters (4.7).

use crate::text::{as_text, is_unprintable};
use crate::{ReasonCode, Strictness, Violation};

/// Checks a topic name. Callers that allow an empty one, beside a Topic Alias, test for it first.
#[inline]
pub fn check_name(topic: &[u8], strictness: Strictness) -> Result<(), Violation> {
    // One branch-free pass settles nearly every topic.
    let unusual = |byte: u8| is_unprintable(byte) | (byte == b'+') | (byte == b'#');
    if (1..=65_535).contains(&topic.len()) && !topic.iter().fold(false, |any, &b| any | unusual(b))
    {
        return Ok(());
    }
    check_unusual_name(topic, strictness)
}

#[cold]
fn check_unusual_name(topic: &[u8], strictness: Strictness) -> Result<(), Violation> {
    let reason = match as_text(topic)? {
        "" => "the topic name is empty",
        topic if topic.len() > 65_535 => "the topic name is longer than 65,535 bytes",
        topic if topic.contains(['+', '#']) => "the topic name contains a wildcard",
        topic => return strictness.check_topic(topic),
    };
    Err(Violation::new(ReasonCode::TOPIC_NAME_INVALID, reason))
}

/// Checks where a topic filter has its wildcards (4.7.1).
pub fn check_filter(filter: &str) -> Result<(), Violation> {
    let invalid = |reason| Err(Violation::new(ReasonCode::TOPIC_FILTER_INVALID, reason));
    if filter.is_empty() {
        return invalid("the topic filter is empty");
    }
    let mut levels = filter.split('/').peekable();
    while let Some(level) = levels.next() {
        if level.len() > 1 && level.contains(['+', '#']) {
            return invalid("a wildcard shares its level with other text");
        }
        if level == "#" && levels.peek().is_some() {
            return invalid("'#' is not the last level");
        }
    }
    Ok(())
}

/// Whether a topic name or filter has more than `levels_max` levels.
#[inline]
pub fn is_deeper_than(topic: &[u8], levels_max: usize) -> bool {
    topic.len() >= levels_max && topic.iter().filter(|&&byte| byte == b'/').count() >= levels_max
}
