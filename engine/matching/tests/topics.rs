use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use proptest::collection::{btree_set, vec};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use ringmq_matching::{
    FilterMap, Fingerprinter, SearchCursor, TopicMap, WildcardDepths, filter_matches, has_wildcards,
};

/// `!` sorts before `/` and `0` right after it, which is where a seek can go wrong.
const LEVELS: &[&str] = &["a", "a!", "a0", "b", "", "$s", "a-level-too-long-to-lie-inline"];

fn topic() -> impl Strategy<Value = String> {
    vec(select(LEVELS), 1..5)
        .prop_map(|levels| levels.join("/"))
        .prop_filter("empty", |it| !it.is_empty())
}

fn filter() -> impl Strategy<Value = String> {
    (vec(prop_oneof![select(LEVELS), Just("+")], 0..4), any::<bool>())
        .prop_map(|(mut levels, is_open)| {
            levels.extend(is_open.then_some("#"));
            levels.join("/")
        })
        .prop_filter("empty", |it| !it.is_empty())
}

fn matches(filter: &str, topic: &str) -> bool {
    filter_matches(filter.as_bytes(), topic.as_bytes())
}

/// Whether `outer` matches every topic that `inner` matches.
fn covers(outer: &str, inner: &str) -> bool {
    // No topic is empty, so in these two filters `#` stands for at least one level.
    let inner = match inner {
        "#" => "+/#",
        "/#" => "/+/#",
        _ => inner,
    };
    matches(outer, inner)
}

/// Every name of up to `depth` of these levels.
fn names(levels: &[&str], depth: usize) -> Vec<String> {
    let mut names: Vec<String> = levels.iter().map(|level| level.to_string()).collect();
    if depth > 1 {
        for tail in self::names(levels, depth - 1) {
            names.extend(levels.iter().map(|level| format!("{level}/{tail}")));
        }
    }
    names
}

/// The topics found, and the number of pages it took.
fn scan_in_pages(
    map: &TopicMap<()>,
    filter: &str,
    steps_max: usize,
    flow: ControlFlow<()>,
) -> (Vec<String>, usize) {
    let (mut found, mut pages, mut cursor) = (Vec::new(), 0, None::<Box<[u8]>>);
    loop {
        pages += 1;
        cursor = map.scan(filter.as_bytes(), cursor.as_deref(), steps_max, |topic, ()| {
            found.push(String::from_utf8(topic.to_vec()).unwrap());
            flow
        });
        if cursor.is_none() {
            return (found, pages);
        }
    }
}

fn topic_map(topics: impl IntoIterator<Item = impl AsRef<[u8]>>) -> TopicMap<()> {
    let mut map = TopicMap::default();
    for topic in topics {
        map.insert(topic.as_ref(), ());
    }
    map
}

#[test]
fn wildcards_mean_what_the_standard_says() {
    for (filter, topic, expected) in [
        ("a/#", "a", true),
        ("a/#", "a/b/c", true),
        ("a/#", "ab", false),
        ("a/+", "a", false),
        ("a/+", "a/", true),
        ("a/+", "a/b/c", false),
        ("+/+", "/a", true),
        ("+", "/a", false),
        ("a", "A", false),
        ("#", "$SYS/a", false),
        ("+/a", "$SYS/a", false),
        ("$SYS/#", "$SYS/a", true),
        ("a/+", "a/$b", true),
    ] {
        assert_eq!(matches(filter, topic), expected, "{filter} on {topic}");
    }
    assert!(has_wildcards(b"a/+") && has_wildcards(b"#") && !has_wildcards(b"a/b"));
}

#[test]
fn a_filter_covers_another_exactly_when_it_matches_all_its_topics() {
    let mut topics = names(&["a", "", "$s", "other"], 4);
    topics.retain(|topic| !topic.is_empty());
    let mut filters = names(&["a", "", "$s", "+", "#"], 3);
    filters.retain(|filter| !filter.is_empty() && !filter.contains("#/"));
    let matched = |filter: &String| -> BTreeSet<usize> {
        (0..topics.len()).filter(|&it| matches(filter, &topics[it])).collect()
    };
    let matched: Vec<_> = filters.iter().map(matched).collect();
    for (outer, outer_topics) in filters.iter().zip(&matched) {
        for (inner, inner_topics) in filters.iter().zip(&matched) {
            let expected = inner_topics.is_subset(outer_topics);
            assert_eq!(covers(outer, inner), expected, "{outer} over {inner}");
        }
    }
}

#[test]
fn the_deepest_filter_a_packet_can_hold_does_not_overflow_the_stack() {
    let (filter, topic) = ("+/".repeat(32_767) + "#", "a/".repeat(32_767));
    let mut map = FilterMap::default();
    *map.get_or_default(filter.as_bytes()) = 7;
    let mut found = Vec::new();
    map.for_each_match(topic.as_bytes(), |&value| found.push(value));
    assert_eq!(found, [7]);
    assert_eq!(map.remove(filter.as_bytes()), Some(7));
}

#[test]
fn a_scan_seeks_past_what_cannot_match() {
    let topic = |number: usize| format!("site/{}/device/{}", number / 1000, number % 1000);
    let map = topic_map((0..10_000).map(topic).chain((0..1000).map(|it| format!("$SYS/{it}"))));
    for (filter, matches, steps_max) in [
        ("site/3/device/7", 1, 6),
        ("site/+/device/7", 10, 45),
        ("+/+/other/#", 0, 15),
        ("site/+", 0, 15),
        ("site/3/#", 1000, 1005),
    ] {
        let (found, steps) = scan_in_pages(&map, filter, 1, ControlFlow::Continue(()));
        assert_eq!(found.len(), matches, "{filter}");
        assert!(steps <= steps_max, "{filter} took {steps} steps");
    }
}

#[test]
fn a_scan_of_everything_includes_reserved_topics_and_outlives_its_cursor() {
    let mut map = topic_map(["$SYS/a", "a", "b"]);
    let mut found = Vec::new();
    let mut collect = |topic: &[u8], _: &()| {
        found.push(topic.to_vec());
        ControlFlow::Continue(())
    };
    let cursor = map.scan_all(None, 2, &mut collect).unwrap();
    assert_eq!(map.remove(&cursor), Some(()));
    assert_eq!(map.scan_all(Some(&cursor), 2, &mut collect), None);
    assert_eq!(found, [&b"$SYS/a"[..], b"a", b"b"]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_filter_map_agrees_with_a_plain_scan_in_an_order_that_replays(
        toggled in vec(filter(), 1..80),
        topics in vec(topic(), 20),
    ) {
        let mut maps = [FilterMap::<String>::default(), FilterMap::default()];
        let mut model = BTreeMap::new();
        for filter in &toggled {
            let old = model.remove(filter);
            for map in &mut maps {
                prop_assert_eq!(map.get(filter.as_bytes()), old.as_ref());
                prop_assert_eq!(map.remove(filter.as_bytes()), old.clone());
                if old.is_none() {
                    map.get_or_default(filter.as_bytes()).push_str(filter);
                    model.insert(filter, filter.clone());
                }
                prop_assert_eq!(map.len(), model.len());
            }
        }
        for topic in &topics {
            let [mut found, replayed] = maps.each_ref().map(|map| {
                let mut found = Vec::new();
                map.for_each_match(topic.as_bytes(), |filter| found.push(filter));
                found
            });
            prop_assert_eq!(&found, &replayed);
            found.sort();
            prop_assert_eq!(found, Vec::from_iter(model.values().filter(|it| matches(it, topic))));
        }
        for inner in &toggled {
            let mut found = Vec::new();
            maps[0].for_each_cover(inner.as_bytes(), |outer| found.push(outer));
            found.sort();
            let expected = model.values().filter(|outer| covers(outer, inner));
            prop_assert_eq!(found, Vec::from_iter(expected));
        }
    }

    #[test]
    fn a_scan_in_pages_of_any_size_gives_each_matching_topic_once_in_order(
        topics in btree_set(topic(), 0..150),
        filters in vec(filter(), 20),
        steps_max in 0..12usize,
        flow in select(&[ControlFlow::Continue(()), ControlFlow::Break(())][..]),
    ) {
        let map = topic_map(&topics);
        for filter in filters {
            let expected = Vec::from_iter(topics.iter().filter(|it| matches(&filter, it)).cloned());
            prop_assert_eq!(scan_in_pages(&map, &filter, steps_max, flow).0, expected);
        }
    }
}

/// All that a search finds when each page takes `page_len` values, and the steps that it took.
fn search(
    map: &mut TopicMap<String>,
    filter: &str,
    steps_max: usize,
    page_len: usize,
) -> (Vec<String>, usize) {
    let (mut found, mut cursor, mut total) = (Vec::new(), SearchCursor::default(), 0);
    loop {
        let (mut steps, end) = (steps_max, found.len() + page_len);
        let is_complete = map.search(filter.as_bytes(), &mut cursor, &mut steps, |topic| {
            (found.len() < end).then(|| found.push(topic.clone())).is_some()
        });
        total += steps_max - steps;
        if is_complete {
            found.sort();
            return (found, total);
        }
    }
}

fn named_map(topics: impl IntoIterator<Item = String>) -> TopicMap<String> {
    let mut map = TopicMap::default();
    topics.into_iter().for_each(|topic| _ = map.insert(topic.as_bytes(), topic.clone()));
    map
}

#[test]
fn a_search_that_matches_few_topics_takes_few_steps() {
    let topics =
        (0..20_000).flat_map(|it| ["state", "temp"].map(|kind| format!("dev/{it}/{kind}")));
    let mut map = named_map(topics);
    assert_eq!(search(&mut map, "+/none", 1000, 1000).0, [""; 0]);
    map.insert(b"dev/7/alarm", "dev/7/alarm".into());
    for (filter, count) in [
        ("dev/+/alarm", 1),
        ("+/+/none", 0),
        ("dev/+", 0),
        ("+/7/#", 3),
        ("dev/7/#", 3),
        ("dev/7/+", 3),
    ] {
        let (found, steps) = search(&mut map, filter, 1000, 1000);
        assert!(found.len() == count && steps < 100, "{filter}: {steps} steps for {found:?}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_search_finds_each_match_once_however_it_is_paged(
        topics in btree_set(topic(), 0..60),
        removed in vec(topic(), 0..60),
        added in vec(topic(), 0..20),
        filter in filter(),
        steps_max in 1..20_usize,
        page_len in 1..4_usize,
    ) {
        let mut map = named_map(topics.iter().cloned());
        // Indexes some of them.
        map.search(b"+", &mut SearchCursor::default(), &mut (30 * steps_max), |_| true);
        removed.iter().for_each(|topic| _ = map.remove(topic.as_bytes()));
        added.iter().for_each(|topic| _ = map.insert(topic.as_bytes(), topic.clone()));
        let kept = topics.into_iter().filter(|it| !removed.contains(it));
        let wanted = BTreeSet::from_iter(kept.chain(added).filter(|it| matches(&filter, it)));
        prop_assert_eq!(search(&mut map, &filter, steps_max, page_len).0, Vec::from_iter(wanted));
    }

    #[test]
    fn fingerprints_find_the_filters_that_match(filters in btree_set(filter(), 0..30), topic in topic()) {
        let fingerprinter = Fingerprinter::new(ahash::RandomState::with_seeds(1, 2, 3, 4));
        let (mut nodes, mut depths, mut ends) = (Vec::new(), WildcardDepths::default(), Vec::new());
        for filter in &filters {
            depths = depths.union(WildcardDepths::of(filter.as_bytes()));
            let end = fingerprinter.of_filter(filter.as_bytes(), |node| nodes.push(node));
            nodes.push(end);
            ends.push((end, filter));
        }
        let mut found = BTreeSet::new();
        fingerprinter.for_each_match(topic.as_bytes(), depths, |it| nodes.contains(&it), |node| {
            found.extend(ends.iter().filter(|it| it.0 == node).map(|it| it.1));
        });
        prop_assert_eq!(found, filters.iter().filter(|it| matches(it, &topic)).collect());
    }
}
