use serde_json::{Value, json};

use crate::tokens::{hs256, load, sign};
use crate::*;

/// A list of one rule, which allows all on `t` unless `fields` say otherwise.
fn rule(fields: Value) -> Value {
    let mut rule = json!({"permission": "allow", "action": "all", "topic": "t"});
    rule.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    json!([rule])
}

fn refusal(claims: Value) -> String {
    let policy = load(hs256()).unwrap();
    log_in(&policy, "alice", &sign(claims)).unwrap_err().to_string()
}

fn claimed(acl: Value, acl_file: Option<PathBuf>) -> Permissions {
    let policy = Policy::default()
        .reload(&AccessSettings { jwt: Some(hs256()), acl_file, ..Default::default() })
        .unwrap();
    let identity = log_in(&policy, "alice", &sign(json!({"sub": "alice", "acl": acl}))).unwrap();
    policy.permissions(&identity, "lamp")
}

#[test]
fn in_a_list_of_rules_the_first_match_decides_and_the_file_gets_the_rest() {
    let acl = json!([
        {"permission": "allow", "action": "publish", "topic": "t/${clientid}/${username}"},
        {"permission": "deny", "action": "all", "topic": "t/#"},
        {"permission": "allow", "action": "all", "topic": "t/late"},
        {"permission": "deny", "action": "subscribe", "topic": "home/hall"},
    ]);
    let with_file = claimed(acl.clone(), Some(fixture("sample.acl")));
    assert!(may_publish(&with_file, b"t/lamp/alice") && !with_file.may_receive(b"t/lamp/alice"));
    assert!(!may_publish(&with_file, b"t/late") && !may_publish(&with_file, b"t/lamp/bob"));
    assert!(may_publish(&with_file, b"home/hall") && !with_file.may_receive(b"home/hall"));
    assert!(!may_publish(&claimed(acl, None), b"home/hall"));
}

#[test]
fn allow_lists_are_all_that_the_client_may_do() {
    let acl = json!({"pub": ["p/${username}", "eq q/${username}"], "sub": ["s/#"], "all": ["a"]});
    let permissions = claimed(acl, Some(fixture("sample.acl")));
    let topics =
        ["p/alice", "q/${username}", "q/alice", "s/1", "a", "home/hall"].map(str::as_bytes);
    assert_eq!(
        topics.map(|it| may_publish(&permissions, it)),
        [true, true, false, false, true, false]
    );
    assert_eq!(
        topics.map(|it| may_subscribe(&permissions, it)),
        [false, false, false, true, true, false]
    );
}

#[test]
fn a_rule_can_be_limited_to_some_qos_levels_or_to_retained_messages() {
    let acl = json!([
        {"permission": "deny", "action": "publish", "topic": "t", "retain": true},
        {"permission": "allow", "action": "all", "topic": "t", "qos": [0, 1]},
    ]);
    let permissions = claimed(acl, None);
    assert!(permissions.may_publish_as(b"t", QoS::AtLeastOnce, false));
    assert!(!permissions.may_publish_as(b"t", QoS::AtLeastOnce, true));
    assert!(!permissions.may_publish_as(b"t", QoS::ExactlyOnce, false));
    assert!(permissions.may_subscribe_at(b"t", QoS::AtMostOnce) && permissions.may_receive(b"t"));
    assert!(!permissions.may_subscribe_at(b"t", QoS::ExactlyOnce));
}

#[test]
fn an_eq_rule_is_about_one_filter_spelled_exactly_so() {
    let only = claimed(json!([{"permission": "allow", "action": "all", "topic": "eq t/#"}]), None);
    assert!(may_subscribe(&only, b"t/#") && only.may_receive(b"t/1"));
    assert!(!may_subscribe(&only, b"t/1") && !may_publish(&only, b"t/1"));
    let acl = json!([
        {"permission": "deny", "action": "all", "topic": "eq #"},
        {"permission": "allow", "action": "all", "topic": "#"},
    ]);
    let all_but = claimed(acl, None);
    assert!(
        !may_subscribe(&all_but, b"#")
            && may_subscribe(&all_but, b"t/#")
            && all_but.may_receive(b"t")
    );
}

#[test]
fn qos_is_a_number_a_string_or_a_list() {
    for (qos, expected) in [
        (json!(1), [false, true, false]),
        (json!("2"), [false, false, true]),
        (json!("0,2"), [true, false, true]),
        (json!([0, "1"]), [true, true, false]),
        (json!([]), [false; 3]),
        (Value::Null, [true; 3]),
    ] {
        let may = claimed(rule(json!({"qos": qos})), None);
        assert_eq!(LEVELS.map(|level| may.may_publish_as(b"t", level, false)), expected, "{qos}");
        assert_eq!(LEVELS.map(|level| may.may_subscribe_at(b"t", level)), expected, "{qos}");
    }
}

#[test]
fn retain_is_a_flag_in_any_spelling_or_all() {
    for (spellings, expected) in [
        (json!([true, "true", 1, "1"]), [false, true]),
        (json!([false, "false", 0, "0"]), [true, false]),
        (json!(["all", null]), [true, true]),
    ] {
        for retain in spellings.as_array().unwrap() {
            let may = claimed(rule(json!({"action": "pub", "retain": retain})), None);
            let verdicts = [false, true].map(|flag| may.may_publish_as(b"t", LEVELS[0], flag));
            assert_eq!(verdicts, expected, "{retain}");
            assert!(!may_subscribe(&may, b"t"));
        }
    }
}

#[test]
fn a_rule_with_several_topics_holds_for_each() {
    let acl = json!([
        {"permission": "deny", "action": "sub", "topics": ["a/1", "eq a/#", "a/${clientid}"]},
        {"permission": "allow", "action": "sub", "topic": "a/#", "topics": null},
    ]);
    let may = claimed(acl, None);
    let verdicts = ["a/1", "a/#", "a/lamp", "a/2"].map(|it| may_subscribe(&may, it.as_bytes()));
    assert_eq!(verdicts, [false, false, false, true]);
    assert!(may_publish(&claimed(json!({"pub": ["a"], "sub": null}), None), b"a"));
}

#[test]
fn topics_can_name_the_tokens_attributes_and_the_certificate() {
    let acl = json!({"pub": ["${client_attrs.site}/${cert_common_name}-${clientid}/#"]});
    let claims = |site| json!({"sub": "alice", "client_attrs": {"site": site}, "acl": acl});
    let (policy, token) = (load(hs256()).unwrap(), sign(claims("oslo")));
    let login = Login { certificate_name: Some("pump"), ..login("alice", &token) };
    let may = policy.permissions(&policy.authenticate(&login, NOW_MS).unwrap(), "7");
    assert!(may_publish(&may, b"oslo/pump-7/a") && !may_publish(&may, b"rome/pump-7/a"));
    assert!(refusal(claims("oslo")).contains("the client needs a certificate"));
    for site in ["+", "#", "a/b", "", "$SYS", "${clientid}"] {
        assert!(refusal(claims(site)).contains("a placeholder's value must not"), "{site}");
    }
}

#[test]
fn a_token_whose_rules_cannot_all_be_enforced_is_refused_with_the_cause() {
    for (acl, cause) in [
        (rule(json!({"ipaddr": "192.0.2.0/24"})), "rule 1: only permission, action, topic"),
        (rule(json!({"topic": "t/${client_attrs.group}"})), "client_attrs lacks"),
        (rule(json!({"topic": "t/${zone}"})), "a placeholder must be"),
        (rule(json!({"topic": "t/${username"})), "lacks its }"),
        (rule(json!({"topic": "t/#/x"})), "'#' is not the last level"),
        (rule(json!({"topic": null})), "either a string in topic or"),
        (rule(json!({"topics": ["u"]})), "either a string in topic or"),
        (rule(json!({"qos": [3]})), "qos must be"),
        (rule(json!({"qos": ""})), "qos must be"),
        (rule(json!({"retain": "yes"})), "retain must be"),
        (rule(json!({"action": "read"})), "action must be"),
        (rule(json!({"permission": "Deny"})), "permission must be"),
        (json!([rule(json!({}))[0], "t"]), "rule 2: expected an object"),
        (json!({"publish": ["t"]}), "only pub, sub and all"),
        (json!({"pub": "t"}), "must be lists of strings"),
        (json!("t"), "expected a list of rules"),
        (Value::Null, "expected a list of rules"),
    ] {
        let message = refusal(json!({"sub": "alice", "acl": acl}));
        assert!(message.contains(cause), "{acl}: {message}");
    }
}

#[test]
fn what_a_tokens_topics_may_cost_is_limited() {
    let claims = |topic: String| json!({"sub": "alice", "client_attrs": {"a": "x".repeat(1024)}, "acl": {"all": [topic]}});
    let policy = load(hs256()).unwrap();
    for (piece, count_max) in [("/", 9999), ("${clientid}", 1000), ("${client_attrs.a}", 64)] {
        assert!(log_in(&policy, "alice", &sign(claims(piece.repeat(count_max)))).is_ok());
        assert!(refusal(claims(piece.repeat(count_max + 1))).contains("more than 64KB, 10000"));
    }
    assert!(!policy.is_slow(&login("alice", &sign(claims("t".into())))));
    assert!(policy.is_slow(&login("alice", &sign(claims("t".repeat(4096))))));
}
