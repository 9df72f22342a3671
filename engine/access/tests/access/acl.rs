use std::fs;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use ringmq_matching::filter_matches;

use crate::*;

fn permissions(acl: &str, user: Option<&str>, client_id: &str) -> Permissions {
    let identity = user.map_or_else(Identity::anonymous, Identity::named);
    load_acl(acl).unwrap().permissions(&identity, client_id)
}

fn sample(user: Option<&str>) -> Permissions {
    permissions(&fs::read_to_string(fixture("sample.acl")).unwrap(), user, "lamp")
}

/// As `ls` would show it.
fn access(permissions: &Permissions, topic: &str) -> &'static str {
    match (permissions.may_receive(topic.as_bytes()), may_publish(permissions, topic.as_bytes())) {
        (true, true) => "rw",
        (true, false) => "r-",
        (false, true) => "-w",
        (false, false) => "--",
    }
}

#[test]
fn without_an_acl_everything_is_allowed() {
    let permissions = Policy::default().permissions(&Identity::anonymous(), "+");
    assert!(permissions.is_unrestricted() && may_subscribe(&permissions, b"#"));
    assert_eq!(access(&permissions, "$SYS/x"), "rw");
}

#[test]
fn an_empty_acl_file_denies_everything() {
    let permissions = permissions("", Some("alice"), "client");
    assert!(!permissions.is_unrestricted() && !may_subscribe(&permissions, b"a"));
    assert_eq!(access(&permissions, "a"), "--");
}

#[test]
fn each_client_gets_its_own_section_and_the_patterns() {
    for (user, topic, expected) in [
        (None, "public/news", "r-"),
        (None, "home/hall", "--"),
        (None, "devices/lamp/state", "-w"),
        (None, "users//inbox", "--"),
        (Some("alice"), "public/news", "--"),
        (Some("alice"), "home", "rw"),
        (Some("alice"), "home/safe/code", "--"),
        (Some("alice"), "weather/oslo/today", "r-"),
        (Some("alice"), "living room/lamp", "-w"),
        (Some("alice"), "users/alice/inbox", "rw"),
        (Some("alice"), "users/alice/quota", "--"),
        (Some("alice"), "users/bob/inbox", "--"),
        (Some("alice"), "devices/other/state", "--"),
        (Some("bob"), "users/bob/inbox", "rw"),
        (Some("bob"), "home/hall", "--"),
        (Some("zoë smith"), "anything", "rw"),
        (Some("zoë smith"), "users/zoë smith/quota", "--"),
        (Some("zoë smith"), "$SYS/broker/uptime", "r-"),
        (Some("zoë smith"), "$SYS/broker/clients", "--"),
    ] {
        assert_eq!(access(&sample(user), topic), expected, "{user:?} on {topic}");
    }
}

#[test]
fn a_subscription_must_lie_within_a_readable_rule_and_not_within_a_denial() {
    let alice = sample(Some("alice"));
    for filter in ["home/#", "home/+/code", "weather/+/today", "users/alice/+"] {
        assert!(may_subscribe(&alice, filter.as_bytes()), "{filter}");
    }
    for filter in ["#", "+/hall", "home/safe/+", "weather/#", "users/+/inbox", "living room/lamp"] {
        assert!(!may_subscribe(&alice, filter.as_bytes()), "{filter}");
    }
}

#[test]
fn mosquittos_sample_line_lets_a_bridge_write_its_own_state() {
    let acl = "topic read $SYS/#\nuser roger\npattern write $SYS/broker/connection/%c/state";
    for (user, own, other) in [(None, "rw", "r-"), (Some("roger"), "-w", "--")] {
        let bridge = permissions(acl, user, "edge.site");
        assert_eq!(access(&bridge, "$SYS/broker/connection/edge.site/state"), own);
        assert_eq!(access(&bridge, "$SYS/broker/connection/other/state"), other);
    }
}

#[test]
fn long_names_are_not_multiplied_by_the_placeholders_that_take_them() {
    // Written out, the first pattern would take 60 GB.
    let acl = format!("pattern a/{}\npattern a/%c-x", "%c".repeat(1_000_000));
    let name = "n".repeat(60_000);
    let permissions = permissions(&acl, None, &name);
    assert_eq!(access(&permissions, &format!("a/{name}-x")), "rw");
    assert_eq!(access(&permissions, &format!("a/{name}-y")), "--");
}

#[test]
fn a_crafted_name_cannot_widen_a_pattern() {
    let acl = "pattern %c/#\npattern a/%c\npattern %u/#\npattern b/%u";
    for name in ["+", "#", "x/y", "", "$SYS"] {
        let permissions = permissions(acl, Some(name), name);
        for topic in ["x/y", "a/x", "a/x/y", "a/", "b/x", "b/x/y", "b/", "/x", "$SYS/x"] {
            assert_eq!(access(&permissions, topic), "--", "{name:?} on {topic}");
        }
        for filter in ["#", "+/#", "a/+", "a/#", "b/+", "$SYS/#"] {
            assert!(!may_subscribe(&permissions, filter.as_bytes()), "{name:?} on {filter}");
        }
    }
}

#[test]
fn a_name_that_looks_like_a_placeholder_is_plain_text() {
    let permissions = permissions("pattern %c/%u\nuser alice\ntopic t/%u", Some("alice"), "%u");
    for (topic, expected) in
        [("%u/alice", "rw"), ("alice/alice", "--"), ("t/%u", "rw"), ("t/alice", "--")]
    {
        assert_eq!(access(&permissions, topic), expected, "{topic}");
    }
}

#[test]
fn a_crafted_name_widens_a_denial_and_keeps_unrelated_topics() {
    for name in ["x/y", "+", "", "$x"] {
        let permissions = permissions("topic #\npattern deny devices/%c/key", None, name);
        assert_eq!(access(&permissions, "devices/x/y/key"), "--");
        assert_eq!(access(&permissions, "devices//key"), "--");
        assert_eq!(access(&permissions, "news"), "rw");
    }
    let acl = "topic #\npattern deny a/key-%c\npattern deny b/+/key-%c";
    let topics = ["a/key-z", "a/other", "b/other"];
    assert_eq!(topics.map(|it| access(&permissions(acl, None, "x/y"), it)), ["--", "rw", "--"]);
    let reserved = permissions("topic $SYS/#\npattern deny %c/key", None, "$SYS");
    assert_eq!(access(&reserved, "$SYS/key"), "--");
}

#[test]
fn ten_thousand_users_and_thousands_of_rules_keep_their_own_topics() {
    let users = (0..10_000).map(|it| format!("user u{it}\ntopic fleet/{it}/#\n"));
    let rules = (0..5000).map(|it| format!("topic read fleet/{}/+\npattern p/{it}/%c\n", it * 2));
    let policy = load_acl(String::from_iter(users.chain(rules))).unwrap();
    let last = policy.permissions(&Identity::named("u9999"), "me");
    for (topic, expected) in [
        ("fleet/9999/x", "rw"),
        ("fleet/42/x", "r-"),
        ("fleet/43/x", "--"),
        ("p/7/me", "rw"),
        ("p/7/you", "--"),
    ] {
        assert_eq!(access(&last, topic), expected, "{topic}");
    }
}

fn rule() -> impl Strategy<Value = (&'static str, String)> {
    let levels = vec(select(&["a", "b", "+", "%u", "%c", "a%c", "%u%c"][..]), 1..4);
    (select(&["read", "write", "readwrite", "deny"][..]), levels, select(&["", "/#"][..]))
        .prop_map(|(access, levels, ending)| (access, levels.join("/") + ending))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 100, ..ProptestConfig::default() })]

    #[test]
    fn patterns_mean_what_their_text_says_with_the_names_put_in(
        rules in vec(rule(), 0..12),
        topics in vec(vec(select(&["a", "b", "aa", "ab", "ba", "$s"][..]), 1..4), 50),
        user in "[ab]",
        client_id in "[ab]",
    ) {
        let acl = String::from_iter(rules.iter().map(|(word, it)| format!("pattern {word} {it}\n")));
        let permissions = permissions(&acl, Some(&user), &client_id);
        for topic in topics.iter().map(|levels| levels.join("/")) {
            let has = |wanted: &str| rules.iter().any(|(word, pattern)| {
                let filter = pattern.replace("%u", &user).replace("%c", &client_id);
                word.contains(wanted) && filter_matches(filter.as_bytes(), topic.as_bytes())
            });
            let topic = topic.as_bytes();
            prop_assert_eq!(permissions.may_receive(topic), has("read") && !has("deny"));
            prop_assert_eq!(may_subscribe(&permissions, topic), has("read") && !has("deny"));
            prop_assert_eq!(may_publish(&permissions, topic), has("write") && !has("deny"));
        }
    }
}
