//! The topics in a token's rules: their placeholders, and the limits on what they cost.

use ringmq_matching::has_wildcards;
use serde_json::Value;

use super::ranks::{Operations, Rank};
use super::rule_set::RuleSet;
use super::template::{Placeholder, Spellings, Template};

const PLACEHOLDERS: &Spellings =
    &[("${username}", Placeholder::User), ("${clientid}", Placeholder::ClientId)];

/// What all of one token's topics may hold together. Bytes and levels bound the memory of its
/// rules, and levels and placeholders the work of each check.
const BYTES_MAX: usize = 64 * 1024;
const LEVELS_MAX: usize = 10_000;
const PLACEHOLDERS_MAX: usize = 1000;
const TOO_MUCH: &str = "its topics have more than 64KB, 10000 levels or 1000 placeholders in all; \
                        use wildcards, or the ACL file";

/// The values of the placeholders that are known at the login.
#[derive(Clone, Copy)]
pub(crate) struct Attributes<'a> {
    pub certificate_name: Option<&'a str>,
    /// The token's `client_attrs` claim.
    pub client_attrs: Option<&'a Value>,
}

impl<'a> Attributes<'a> {
    /// A missing value is a fault, as a denial that needs it would otherwise deny nothing.
    fn get(&self, placeholder: &str) -> Result<&'a str, &'static str> {
        let value = match placeholder.strip_prefix("client_attrs.") {
            Some(name) => self.client_attrs.and_then(|all| all[name].as_str()).ok_or(
                "a topic names a string that the claim client_attrs lacks; add it to the token",
            )?,
            None if placeholder == "cert_common_name" => self
                .certificate_name
                .ok_or("a topic has ${cert_common_name}, so the client needs a certificate")?,
            None => {
                return Err("a placeholder must be ${username}, ${clientid}, ${cert_common_name} \
                            or ${client_attrs.NAME}; start the topic with \"eq \" to take it as text");
            }
        };
        if value.is_empty() || value.contains(['+', '#', '/', '$', '{']) {
            return Err("a placeholder's value must not be empty, or hold +, #, /, $ or {");
        }
        Ok(value)
    }
}

/// Collects one token's topics into a rule set.
pub(super) struct ClaimedTopics<'a> {
    attributes: Attributes<'a>,
    rules: RuleSet,
    bytes: usize,
    levels: usize,
    placeholders: usize,
}

impl<'a> ClaimedTopics<'a> {
    pub fn new(attributes: Attributes<'a>) -> Self {
        Self { attributes, rules: RuleSet::default(), bytes: 0, levels: 0, placeholders: 0 }
    }

    pub fn into_rules(self) -> RuleSet {
        self.rules
    }

    pub fn add(
        &mut self,
        topic: &str,
        mut operations: Operations,
        rank: Rank,
    ) -> Result<(), &'static str> {
        self.levels += topic.split('/').count();
        self.charge(topic.len())?;
        // `eq` takes the rest as it stands, placeholders and wildcards included.
        let template = match topic.strip_prefix("eq ") {
            None => Template::parse(&self.put_in_attributes(topic)?, PLACEHOLDERS)?,
            Some(filter) => {
                if has_wildcards(filter.as_bytes()) {
                    self.rules.add_verbatim(filter, operations.within(Operations::SUBSCRIBE), rank);
                    // A subscription that is allowed must get its messages. One that is denied
                    // hides no topic from other subscriptions.
                    let rest = if rank.allows() { Operations::RECEIVE } else { Operations::NONE };
                    operations = operations.within(rest);
                }
                Template::parse(filter, &[])?
            }
        };
        self.rules.add(template, operations, rank);
        Ok(())
    }

    /// Leaves only the placeholders of a [`Template`].
    fn put_in_attributes(&mut self, mut rest: &str) -> Result<String, &'static str> {
        let mut filter = String::new();
        while let Some(start) = rest.find("${") {
            let len = rest[start..].find('}').ok_or("a placeholder lacks its }")? + 1;
            let placeholder = &rest[start..start + len];
            let text = match PLACEHOLDERS.iter().any(|(known, _)| *known == placeholder) {
                true => placeholder,
                false => self.attributes.get(&placeholder[2..len - 1])?,
            };
            self.placeholders += 1;
            self.charge(text.len().saturating_sub(len))?;
            filter.extend([&rest[..start], text]);
            rest = &rest[start + len..];
        }
        Ok(filter + rest)
    }

    fn charge(&mut self, bytes: usize) -> Result<(), &'static str> {
        self.bytes += bytes;
        let fits = self.bytes <= BYTES_MAX
            && self.levels <= LEVELS_MAX
            && self.placeholders <= PLACEHOLDERS_MAX;
        if fits { Ok(()) } else { Err(TOO_MUCH) }
    }
}
