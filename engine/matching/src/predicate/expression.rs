//! The text after a subscription's `?`: its grammar.

use std::fmt;
use std::sync::Arc;

use super::Facts;
use super::number::Number;

/// Clauses that must each be satisfied by some value of their key. Their order, repeats, spacing
/// and the spelling of numbers do not tell two expressions apart. Clones share their clauses.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Expression {
    /// Sorted, without repeats, never empty.
    pub(super) clauses: Arc<[Clause]>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Clause {
    pub key: Box<str>,
    pub test: Test,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Test {
    Equals(Box<str>),
    Above(Limit),
    Below(Limit),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Limit {
    pub number: Number,
    pub is_inclusive: bool,
}

/// Why an expression is malformed. Clauses count from 1. The text is short and quotes nothing from
/// the client, so it fits a Reason String.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ExpressionError {
    #[error("the filter expression after '?' is empty")]
    Empty,
    #[error("the filter expression has more than {clauses_max} clauses")]
    TooManyClauses { clauses_max: usize },
    #[error("filter clause {clause} is empty")]
    EmptyClause { clause: usize },
    #[error("filter clause {clause} has no operator; use =, >, >=, < or <=")]
    NoOperator { clause: usize },
    #[error("filter clause {clause} has the unknown operator {operator}; use =, >, >=, < or <=")]
    UnknownOperator { clause: usize, operator: &'static str },
    #[error("filter clause {clause} has an empty key")]
    EmptyKey { clause: usize },
    #[error("filter clause {clause} has an empty value")]
    EmptyValue { clause: usize },
    #[error("filter clause {clause} needs a number after {operator}")]
    NotANumber { clause: usize, operator: &'static str },
}

const OPERATOR_CHARACTERS: [char; 3] = ['=', '<', '>'];

impl Expression {
    /// Parses the text after the `?`.
    pub fn parse(text: &str, clauses_max: usize) -> Result<Self, ExpressionError> {
        if text.trim().is_empty() {
            return Err(ExpressionError::Empty);
        }
        if text.split('&').nth(clauses_max).is_some() {
            return Err(ExpressionError::TooManyClauses { clauses_max });
        }
        let clauses = text.split('&').zip(1..).map(|(text, clause)| Clause::parse(text, clause));
        let mut clauses = clauses.collect::<Result<Vec<_>, _>>()?;
        clauses.sort_unstable();
        clauses.dedup();
        Ok(Self { clauses: clauses.into() })
    }

    /// The key and the value of each `=` clause, in a fixed order.
    pub(crate) fn equalities(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.clauses.iter().filter_map(|clause| match &clause.test {
            Test::Equals(value) => Some((clause.key.as_bytes(), value.as_bytes())),
            Test::Above(_) | Test::Below(_) => None,
        })
    }

    /// Whether a clause compares numbers.
    pub fn has_range(&self) -> bool {
        self.equalities().count() < self.clauses.len()
    }

    /// For one expression alone. A [`PredicateIndex`](super::PredicateIndex) judges many at once.
    pub fn holds(&self, facts: &Facts<'_>) -> bool {
        self.clauses.iter().all(|Clause { key, test }| {
            facts.get(key.as_bytes()).is_some_and(|property| match test {
                Test::Equals(value) => property.has_value(value.as_bytes()),
                Test::Above(limit) => {
                    property.extremes().is_some_and(|it| it.largest >= limit.lowest())
                }
                Test::Below(limit) => {
                    property.extremes().is_some_and(|it| it.smallest <= limit.highest())
                }
            })
        })
    }
}

impl Clause {
    fn parse(text: &str, clause: usize) -> Result<Self, ExpressionError> {
        if text.trim().is_empty() {
            return Err(ExpressionError::EmptyClause { clause });
        }
        let at = text.find(OPERATOR_CHARACTERS).ok_or(ExpressionError::NoOperator { clause })?;
        let (key, rest) = text.split_at(at);
        let unknown = |operator| Err(ExpressionError::UnknownOperator { clause, operator });
        let operator = match rest.as_bytes() {
            [b'=', ..] if key.ends_with('!') => return unknown("!="),
            [b'=', b'=', ..] => return unknown("=="),
            [b'=', b'>', ..] => return unknown("=>"),
            [b'=', b'<', ..] => return unknown("=<"),
            [b'<', b'>', ..] => return unknown("<>"),
            [b'>', b'=', ..] => ">=",
            [b'<', b'=', ..] => "<=",
            [b'>', ..] => ">",
            [b'<', ..] => "<",
            _ => "=",
        };
        let (key, value) = (key.trim(), rest[operator.len()..].trim());
        if key.is_empty() {
            return Err(ExpressionError::EmptyKey { clause });
        }
        if value.is_empty() {
            return Err(ExpressionError::EmptyValue { clause });
        }
        let limit = || match Number::parse(value) {
            Some(number) => Ok(Limit { number, is_inclusive: operator.ends_with('=') }),
            None => Err(ExpressionError::NotANumber { clause, operator }),
        };
        let test = match operator {
            ">" | ">=" => Test::Above(limit()?),
            "<" | "<=" => Test::Below(limit()?),
            _ => Test::Equals(value.into()),
        };
        Ok(Self { key: key.into(), test })
    }
}

impl Limit {
    /// The first number that passes this as a lower bound.
    pub fn lowest(self) -> Number {
        if self.is_inclusive { self.number } else { self.number.next_up() }
    }

    /// The last number that passes this as an upper bound.
    pub fn highest(self) -> Number {
        if self.is_inclusive { self.number } else { self.number.next_down() }
    }
}

/// The canonical text, which parses back to an equal expression.
impl fmt::Display for Expression {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, clause) in self.clauses.iter().enumerate() {
            write!(formatter, "{}{clause}", if position == 0 { "" } else { "&" })?;
        }
        Ok(())
    }
}

impl fmt::Display for Clause {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = &self.key;
        let (direction, limit) = match &self.test {
            // Without the spaces these would read as `!=`, `==`, `=>` or `=<`.
            Test::Equals(value) if key.ends_with('!') || value.starts_with(OPERATOR_CHARACTERS) => {
                return write!(formatter, "{key} = {value}");
            }
            Test::Equals(value) => return write!(formatter, "{key}={value}"),
            Test::Above(limit) => ('>', limit),
            Test::Below(limit) => ('<', limit),
        };
        let or_equal = if limit.is_inclusive { "=" } else { "" };
        write!(formatter, "{key}{direction}{or_equal}{}", limit.number)
    }
}
