//! The parts of a subscription string: `[$share/<name>/]<topic filter>[?<expression>]`.

use std::sync::Arc;

use ringmq_codec::topic;
use ringmq_matching::Expression;
use ringmq_model::MqttSettings;
use ringmq_model::storage::SubscriptionRecord;

pub const SHARE_PREFIX: &str = "$share/";

/// Stands for `?` in a group's name, where `?` itself may be text. No MQTT string contains it.
const GROUP_EXPRESSION_MARK: char = '\0';

#[derive(Debug)]
pub struct Selector<'a> {
    /// All before the expression.
    head: &'a str,
    /// The topic filter.
    pub base: &'a str,
    pub expression: Option<Expression>,
}

impl<'a> Selector<'a> {
    /// The error is the SUBACK's Reason String.
    pub fn parse(
        text: &'a str,
        reads_expression: bool,
        settings: &MqttSettings,
    ) -> Result<Self, String> {
        let (head, expression) = match text.split_once('?') {
            Some((head, expression)) if reads_expression => (head, Some(expression)),
            _ => (text, None),
        };
        let selector = Self::from_parts(head, expression, settings.max_filter_clauses)?;
        if topic::is_deeper_than(selector.base.as_bytes(), settings.max_topic_levels) {
            return Err("the topic filter has more levels than mqtt.max_topic_levels".into());
        }
        Ok(selector)
    }

    /// Limits apply when a subscription is made, and not to one that exists.
    pub fn of_record(record: &'a SubscriptionRecord) -> Self {
        let (head, expression) = record.split();
        Self::from_parts(head, expression, usize::MAX).expect("checked at SUBSCRIBE")
    }

    pub fn of_group(name: &'a str) -> Self {
        let mut parts = name.splitn(2, GROUP_EXPRESSION_MARK);
        Self::from_parts(parts.next().unwrap_or(name), parts.next(), usize::MAX)
            .expect("checked at SUBSCRIBE")
    }

    /// The string that a group's members subscribe to.
    pub fn subscription_of_group(name: &str) -> String {
        name.replace(GROUP_EXPRESSION_MARK, "?")
    }

    fn from_parts(
        head: &'a str,
        expression: Option<&str>,
        clauses_max: usize,
    ) -> Result<Self, String> {
        let base = match head.strip_prefix(SHARE_PREFIX).map(|rest| rest.split_once('/')) {
            None => head,
            // [MQTT-4.8.2-1], [MQTT-4.8.2-2]
            Some(Some((name, base))) if !name.is_empty() && !name.contains(['+', '#']) => base,
            Some(_) => return Err("a shared subscription is $share/<name>/<topic filter>".into()),
        };
        topic::check_filter(base).map_err(|violation| violation.reason)?;
        let expression = expression.map(|text| Expression::parse(text, clauses_max)).transpose();
        Ok(Self { head, base, expression: expression.map_err(|error| error.to_string())? })
    }

    pub fn is_shared(&self) -> bool {
        self.head.len() > self.base.len()
    }

    /// The string by which a session knows the subscription. Equal expressions give equal keys.
    pub fn key(&self) -> Arc<str> {
        self.joined('?')
    }

    pub fn group_name(&self) -> Arc<str> {
        self.joined(GROUP_EXPRESSION_MARK)
    }

    fn joined(&self, mark: char) -> Arc<str> {
        match &self.expression {
            Some(expression) => format!("{}{mark}{expression}", self.head).into(),
            None => self.head.into(),
        }
    }
}
