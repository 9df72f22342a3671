//! Topic rules carried by a token, in the two shapes and all the spellings that EMQX reads.

use std::fmt;
use std::sync::Arc;

use ringmq_codec::QoS;
use serde_json::Value;

use super::claim_topics::{Attributes, ClaimedTopics};
use super::ranks::{Operations, Rank};
use super::rule_set::RuleSet;

/// EMQX skips a field that it does not know. Here that is refused, as it may be a condition.
const RULE_FIELDS: [&str; 6] = ["permission", "action", "topic", "topics", "qos", "retain"];

/// What is wrong with a token's rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub struct ClaimFault {
    /// In a list of rules, the faulty one, counted from 1.
    rule: Option<usize>,
    cause: &'static str,
}

impl fmt::Display for ClaimFault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.rule {
            Some(rule) => write!(formatter, "the token's ACL claim, rule {rule}: {}", self.cause),
            None => write!(formatter, "the token's ACL claim: {}", self.cause),
        }
    }
}

/// A token's rules.
pub(crate) struct ClaimedRules {
    pub(super) rules: Arc<RuleSet>,
    /// Whether the ACL file decides what these rules do not mention.
    pub(super) defers_to_file: bool,
}

impl ClaimedRules {
    pub fn parse(claim: &Value, attributes: Attributes) -> Result<Self, ClaimFault> {
        let mut topics = ClaimedTopics::new(attributes);
        if let Value::Array(rules) = claim {
            for (position, rule) in rules.iter().enumerate() {
                add_rule(&mut topics, position, rule)
                    .map_err(|cause| ClaimFault { rule: Some(position + 1), cause })?;
            }
        } else {
            add_allow_lists(&mut topics, claim)
                .map_err(|cause| ClaimFault { rule: None, cause })?;
        }
        Ok(Self { rules: Arc::new(topics.into_rules()), defers_to_file: claim.is_array() })
    }
}

/// The older shape: all that the client may do.
fn add_allow_lists(topics: &mut ClaimedTopics, claim: &Value) -> Result<(), &'static str> {
    const EXPECTED: &str = "expected a list of rules, or an object with only pub, sub and all";
    for (action, list) in claim.as_object().ok_or(EXPECTED)? {
        let operations = match action.as_str() {
            "pub" => Operations::WRITE,
            "sub" => Operations::READ,
            "all" => Operations::ALL,
            _ => return Err(EXPECTED),
        };
        for topic in strings(list).ok_or("pub, sub and all must be lists of strings")? {
            topics.add(topic, operations, Rank::TOKEN_ALLOW)?;
        }
    }
    Ok(())
}

fn add_rule(topics: &mut ClaimedTopics, position: usize, rule: &Value) -> Result<(), &'static str> {
    let fields = rule.as_object().ok_or("expected an object with permission, action and topic")?;
    if fields.keys().any(|field| !RULE_FIELDS.contains(&field.as_str())) {
        return Err("only permission, action, topic, topics, qos and retain can be enforced; \
                    remove the other fields");
    }
    let allows = match rule["permission"].as_str() {
        Some("allow") => true,
        Some("deny") => false,
        _ => return Err("permission must be allow or deny"),
    };
    let rank = Rank::in_token(position, allows).ok_or("there are too many rules")?;
    let operations = match rule["action"].as_str() {
        Some("pub" | "publish") => publishes(&rule["retain"])?,
        Some("sub" | "subscribe") => Operations::READ,
        Some("all") => publishes(&rule["retain"])? | Operations::READ,
        _ => return Err("action must be publish, pub, subscribe, sub or all"),
    };
    let levels = qos_levels(&rule["qos"]).ok_or("qos must be 0, 1 or 2, or a list of those")?;
    let filters = match (&rule["topic"], strings(&rule["topics"])) {
        (Value::String(topic), Some(list)) if list.is_empty() => vec![topic.as_str()],
        (Value::Null, Some(list)) if rule["topics"].is_array() => list,
        _ => return Err("expected either a string in topic or a list of strings in topics"),
    };
    filters.into_iter().try_for_each(|filter| topics.add(filter, operations.within(levels), rank))
}

/// Some languages write an empty list as `null`.
fn strings(list: &Value) -> Option<Vec<&str>> {
    match list {
        Value::Null => Some(Vec::new()),
        list => list.as_array()?.iter().map(Value::as_str).collect(),
    }
}

/// EMQX reads `1` and `"1"` alike, and `true` and `"true"`.
fn spelling(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

fn publishes(retain: &Value) -> Result<Operations, &'static str> {
    match spelling(retain).as_str() {
        "true" | "1" => Ok(Operations::PUBLISH_RETAINED),
        "false" | "0" => Ok(Operations::PUBLISH_UNRETAINED),
        text if text == "all" || retain.is_null() => Ok(Operations::WRITE),
        _ => Err("retain must be true, false or \"all\""),
    }
}

fn qos_levels(qos: &Value) -> Option<Operations> {
    let levels: Vec<_> = match qos {
        Value::Null => return Some(Operations::ALL),
        Value::Array(list) => list.iter().map(spelling).collect(),
        one => spelling(one).split(',').map(Into::into).collect(),
    };
    levels.iter().try_fold(Operations::NONE, |so_far, level| {
        Some(so_far | Operations::at(QoS::from_level(level.trim().parse().ok()?)?))
    })
}
