//! The filter map and the topic map against the standard's definition. Each line of the input is
//! toggled in the one as a filter and in the other as a topic, where it is valid as such.

#![no_main]

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use libfuzzer_sys::fuzz_target;
use ringmq_codec::topic::{check_filter, check_name};
use ringmq_fuzz as _;
use ringmq_matching::{FilterMap, TopicMap, filter_matches};

/// MQTT 5, section 4.7, sharing no code with the broker.
fn matches(filter: &str, topic: &str) -> bool {
    if topic.starts_with('$') && filter.starts_with(['+', '#']) {
        return false;
    }
    let mut levels = topic.split('/');
    for wanted in filter.split('/') {
        match levels.next() {
            _ if wanted == "#" => return true,
            Some(level) if wanted == "+" || wanted == level => {}
            _ => return false,
        }
    }
    levels.next().is_none()
}

/// Whether `outer` matches every topic that `inner` matches.
fn covers(outer: &str, inner: &str) -> bool {
    // No topic is empty, so in these two filters `#` stands for at least one level.
    let inner = match inner {
        "#" => "+/#",
        "/#" => "/+/#",
        _ => inner,
    };
    let depth = |filter: &str| filter.split('/').count();
    let covers_the_rest = outer.ends_with('#') && depth(outer) <= depth(inner);
    matches(outer, inner) && (covers_the_rest || !inner.ends_with('#'))
}

fn is_valid_filter(filter: &str) -> bool {
    let is_valid = |level: &str| level == "+" || !level.contains(['+', '#']);
    let head = filter.strip_suffix("/#").unwrap_or(filter);
    !filter.is_empty() && (filter == "#" || head.split('/').all(is_valid))
}

fn scan(map: &TopicMap<&str>, filter: &str, steps_max: usize) -> Vec<String> {
    let (mut found, mut cursor) = (Vec::new(), None::<Box<[u8]>>);
    loop {
        cursor = map.scan(filter.as_bytes(), cursor.as_deref(), steps_max, |_, topic| {
            found.push(topic.to_string());
            ControlFlow::Continue(())
        });
        if cursor.is_none() {
            return found;
        }
    }
}

fuzz_target!(|input: (u8, &str)| {
    let (steps_max, text) = input;
    let (mut filter_map, mut filters) = (FilterMap::<&str>::default(), BTreeSet::new());
    let (mut topic_map, mut topics) = (TopicMap::default(), BTreeSet::new());
    for line in text.split(['\n', '\0']).take(64) {
        let bytes = line.as_bytes();
        assert_eq!(check_filter(line).is_ok(), is_valid_filter(line), "{line:?}");
        if is_valid_filter(line) {
            let old = filters.take(line);
            assert_eq!(filter_map.remove(bytes), old);
            if old.is_none() {
                *filter_map.get_or_default(bytes) = line;
                filters.insert(line);
            }
        }
        if !line.is_empty()
            && check_name(bytes, ringmq_codec::Strictness::Lenient).is_ok()
            && topics.insert(line)
        {
            topic_map.insert(bytes, line);
        }
    }
    assert_eq!(filter_map.len(), filters.len());

    for topic in &topics {
        let mut found = Vec::new();
        filter_map.for_each_match(topic.as_bytes(), |&filter| found.push(filter));
        found.sort_unstable();
        assert_eq!(found, Vec::from_iter(filters.iter().copied().filter(|it| matches(it, topic))));
    }
    for filter in &filters {
        let expected = Vec::from_iter(topics.iter().copied().filter(|it| matches(filter, it)));
        assert_eq!(scan(&topic_map, filter, usize::from(steps_max % 8)), expected);
        for topic in &topics {
            assert_eq!(filter_matches(filter.as_bytes(), topic.as_bytes()), matches(filter, topic));
        }
        let mut found = Vec::new();
        filter_map.for_each_cover(filter.as_bytes(), |&outer| found.push(outer));
        for outer in &filters {
            let does_cover = covers(outer, filter);
            assert_eq!(found.contains(outer), does_cover, "{outer:?} over {filter:?}");
            assert!(!does_cover || expected.iter().all(|topic| matches(outer, topic)));
        }
    }
});
