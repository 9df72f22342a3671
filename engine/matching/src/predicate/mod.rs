//! Subscription filters: expressions over a message's User Properties.

mod expression;
mod facts;
mod index;
mod number;
mod small_map;
mod spans;

pub use expression::{Expression, ExpressionError};
pub use facts::Facts;
pub use index::PredicateIndex;
