//! The queues that monitoring names. Clients choose the names, so their number and length are bounded.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use crate::ApiError;
use crate::http::Exchange;
use crate::management::listing::Ranking;
use crate::management::queues::{self, Queue};

/// Of groups, and of large queues.
pub const NAMED_MAX: usize = 100;
const NAME_SIZE_MAX: usize = 256;

pub struct LargeQueues {
    pub named: Vec<Queue>,
    pub count: u64,
}

impl LargeQueues {
    pub async fn read(exchange: &Exchange) -> Result<Self, ApiError> {
        let ranking = queues::rank_large(exchange, Ranking::new(exchange, NAMED_MAX)?).await?;
        let mut named = Vec::new();
        for queue in ranking.leaders() {
            named.push(Queue { name: short_name(exchange, &queue.name).await, ..*queue });
        }
        Ok(Self { named, count: ranking.offered_count() })
    }
}

pub async fn short_name(exchange: &Exchange, name: &Arc<str>) -> Arc<str> {
    exchange.worker.local.spend(1 + name.len() / 1024).await;
    shorten(name)
}

/// A long name ends in a hash of it, since Prometheus cannot tell equal series apart.
fn shorten(name: &Arc<str>) -> Arc<str> {
    if name.len() <= NAME_SIZE_MAX {
        return name.clone();
    }
    let mut hasher = DefaultHasher::new();
    name.hash(&mut hasher);
    format!("{}…{:016x}", &name[..name.floor_char_boundary(NAME_SIZE_MAX)], hasher.finish()).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_that_differ_only_at_the_end_stay_different() {
        let [a, b] = ["a", "b"].map(|end| shorten(&("€".repeat(9000) + end).into()));
        assert!(a != b && a.len() < 300 && a.starts_with("€€€"), "{a} {b}");
    }
}
