//! What a topic filter means (MQTT 5.0, 4.7).

pub(crate) const ONE_LEVEL: &[u8] = b"+";
pub(crate) const ALL_LEVELS: &[u8] = b"#";

/// Whether the filter holds a `+` or a `#`.
pub fn has_wildcards(filter: &[u8]) -> bool {
    filter.iter().any(|byte| matches!(byte, b'+' | b'#'))
}

/// Whether the filter matches the topic. `a/#` also matches `a`.
pub fn filter_matches(filter: &[u8], topic: &[u8]) -> bool {
    if hides_from(filter, topic) {
        return false;
    }
    let mut topic_levels = levels(topic);
    for wanted in levels(filter) {
        match (wanted, topic_levels.next()) {
            (ALL_LEVELS, _) => return true,
            // A `#` in the topic stands for any levels, so only another `#` matches it.
            (_, None | Some(ALL_LEVELS)) => return false,
            (_, Some(level)) if wanted != ONE_LEVEL && wanted != level => return false,
            _ => {}
        }
    }
    topic_levels.next().is_none()
}

/// No topic is empty, so in these two filters `#` stands for at least one level.
pub(crate) fn spell_out_required_level(filter: &[u8]) -> &[u8] {
    match filter {
        b"#" => b"+/#",
        b"/#" => b"/+/#",
        _ => filter,
    }
}

/// A filter that starts with a wildcard does not see `$` topics [MQTT-4.7.2-1].
pub(crate) fn hides_from(filter: &[u8], topic: &[u8]) -> bool {
    is_reserved(topic) && matches!(filter.first(), Some(b'+' | b'#'))
}

pub(crate) fn is_reserved(topic: &[u8]) -> bool {
    topic.first() == Some(&b'$')
}

pub(crate) fn levels(name: &[u8]) -> impl Iterator<Item = &[u8]> {
    name.split(|&byte| byte == b'/')
}

/// The first level, and what follows its separator if there is one.
#[inline]
pub(crate) fn split_level(name: &[u8]) -> (&[u8], Option<&[u8]>) {
    match name.iter().position(|&byte| byte == b'/') {
        Some(separator) => (&name[..separator], Some(&name[separator + 1..])),
        None => (name, None),
    }
}
