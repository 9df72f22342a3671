//! Topic rules carried by a token, in the two shapes that EMQX documents.

use std::sync::Arc;

use ringmq_codec::QoS;
use ringmq_matching::has_wildcards;
use serde::Deserialize;
use serde_json::Value;

use super::ranks::{Operations, Rank};
use super::rule_set::RuleSet;
use super::template::{Placeholder, Spellings, Template};

const PLACEHOLDERS: &Spellings =
    &[("${username}", Placeholder::User), ("${clientid}", Placeholder::ClientId)];

/// A rule with a condition unknown here is refused, as ignoring the condition could widen it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rule {
    permission: Permission,
    action: Action,
    topic: String,
    qos: Option<Vec<u8>>,
    retain: Option<bool>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Permission {
    Allow,
    Deny,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Action {
    #[serde(alias = "pub")]
    Publish,
    #[serde(alias = "sub")]
    Subscribe,
    All,
}

/// The older shape: all that the client may do.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct AllowLists {
    r#pub: Vec<String>,
    sub: Vec<String>,
    all: Vec<String>,
}

/// A token's rules.
pub(crate) struct ClaimedRules {
    pub(super) rules: Arc<RuleSet>,
    /// Whether the ACL file decides what these rules do not mention.
    pub(super) defers_to_file: bool,
}

impl ClaimedRules {
    /// `None` if any part of the claim is malformed.
    pub fn parse(claim: &Value) -> Option<Self> {
        let mut rules = RuleSet::default();
        if claim.is_array() {
            for (position, rule) in Vec::<Rule>::deserialize(claim).ok()?.iter().enumerate() {
                let rank = Rank::in_token(position, rule.permission == Permission::Allow)?;
                add_rule(&mut rules, &rule.topic, rule.operations()?, rank)?;
            }
        } else {
            let AllowLists { r#pub, sub, all } = AllowLists::deserialize(claim).ok()?;
            let lists =
                [(r#pub, Operations::WRITE), (sub, Operations::READ), (all, Operations::ALL)];
            for (topics, operations) in lists {
                for topic in topics {
                    add_rule(&mut rules, &topic, operations, Rank::in_token(0, true)?)?;
                }
            }
        }
        Some(Self { rules: Arc::new(rules), defers_to_file: claim.is_array() })
    }
}

impl Rule {
    fn operations(&self) -> Option<Operations> {
        let write = self.retain.map_or(Operations::WRITE, Operations::publish);
        let operations = match self.action {
            Action::Publish => write,
            Action::Subscribe => Operations::READ,
            Action::All => write | Operations::READ,
        };
        let Some(levels) = &self.qos else { return Some(operations) };
        levels.iter().try_fold(Operations::NONE, |so_far, &level| {
            Some(so_far | operations.within(Operations::at(QoS::from_level(level)?)))
        })
    }
}

fn add_rule(
    rules: &mut RuleSet,
    topic: &str,
    mut operations: Operations,
    rank: Rank,
) -> Option<()> {
    // `eq` takes the rest as it stands, placeholders and wildcards included.
    let Some(filter) = topic.strip_prefix("eq ") else {
        let is_known = |at| PLACEHOLDERS.iter().any(|(text, _)| topic[at..].starts_with(text));
        let template = Template::parse(topic, PLACEHOLDERS).ok()?;
        let is_understood = topic.match_indices("${").all(|(at, _)| is_known(at));
        return is_understood.then(|| rules.add(template, operations, rank));
    };
    if has_wildcards(filter.as_bytes()) {
        rules.add_verbatim(filter, operations.within(Operations::SUBSCRIBE), rank);
        // A subscription that is allowed must get its messages. One that is denied hides no topic
        // from other subscriptions.
        operations =
            operations.within(if rank.allows() { Operations::RECEIVE } else { Operations::NONE });
    }
    rules.add(Template::parse(filter, &[]).ok()?, operations, rank);
    Some(())
}
