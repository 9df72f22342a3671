//! ACL files in Mosquitto's format.

use std::sync::Arc;

use ahash::AHashMap;

use super::ranks::{Operations, Rank};
use super::rule_set::RuleSet;
use super::template::{Placeholder, Spellings, Template};
use crate::text::{self, LineError};

const PLACEHOLDERS: &Spellings = &[("%u", Placeholder::User), ("%c", Placeholder::ClientId)];

/// A parsed ACL file.
#[derive(Debug)]
pub(crate) struct AclFile {
    /// The `topic` lines before the first `user` line.
    anonymous: Option<Arc<RuleSet>>,
    users: AHashMap<Box<str>, Arc<RuleSet>>,
    /// The `pattern` lines, which are for everyone wherever they stand.
    patterns: Option<Arc<RuleSet>>,
}

impl AclFile {
    pub fn parse(bytes: &[u8]) -> Result<Self, LineError> {
        let (mut anonymous, mut patterns) = (None, None);
        let mut users = AHashMap::<&str, RuleSet>::new();
        let mut user = None;
        text::for_each_entry(bytes, |text, _| {
            let (keyword, rest) = split_word(text);
            match (keyword, user) {
                ("user", _) => user = Some(operand(rest, "user name")?),
                ("topic", Some(user)) => add_rule(users.entry(user).or_default(), rest, &[])?,
                ("topic", None) => add_rule(anonymous.get_or_insert_default(), rest, &[])?,
                ("pattern", _) => add_rule(patterns.get_or_insert_default(), rest, PLACEHOLDERS)?,
                _ => return Err("expected user, topic or pattern".into()),
            }
            Ok(())
        })?;
        Ok(Self {
            anonymous: anonymous.map(Arc::new),
            users: users.into_iter().map(|(user, rules)| (user.into(), Arc::new(rules))).collect(),
            patterns: patterns.map(Arc::new),
        })
    }

    pub(super) fn rules_for(&self, user: Option<&str>) -> impl Iterator<Item = &Arc<RuleSet>> {
        let own = user.map_or(self.anonymous.as_ref(), |user| self.users.get(user));
        own.into_iter().chain(&self.patterns)
    }
}

/// `text` is `[read|write|readwrite|deny] <filter>`. A filter with spaces needs the access word.
fn add_rule(rules: &mut RuleSet, text: &str, placeholders: &Spellings) -> Result<(), String> {
    let (operations, rank, filter) = match split_word(text) {
        ("read", filter) => (Operations::READ, Rank::FILE_ALLOW, filter),
        ("write", filter) => (Operations::WRITE, Rank::FILE_ALLOW, filter),
        ("readwrite", filter) => (Operations::ALL, Rank::FILE_ALLOW, filter),
        ("deny", filter) => (Operations::ALL, Rank::FILE_DENY, filter),
        (filter, "") => (Operations::ALL, Rank::FILE_ALLOW, filter),
        _ => return Err("expected read, write, readwrite or deny before the topic".into()),
    };
    rules.add(Template::parse(operand(filter, "topic")?, placeholders)?, operations, rank);
    Ok(())
}

/// The rest of a line, which may hold spaces. A trailing comment would become part of it unnoticed.
fn operand<'a>(text: &'a str, what: &str) -> Result<&'a str, String> {
    if text.is_empty() {
        return Err(format!("the {what} is missing"));
    }
    if text.split_whitespace().skip(1).any(|word| word.starts_with('#')) {
        return Err("a comment needs a line of its own".into());
    }
    Ok(text)
}

fn split_word(text: &str) -> (&str, &str) {
    let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    (word, rest.trim_start())
}
