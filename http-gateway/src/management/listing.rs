//! Paged listings. Only the rows of the page are kept.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::num::NonZeroU64;

use ringmq_model::Gauge;
use ringmq_runtime::{Control, Stopped};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::shards;
use crate::ApiError;
use crate::http::{Answer, Exchange, JsonList};
use crate::memory::{Charge, Purpose};

/// A ranking is held whole until its scan ends.
const RANKED_MAX: u64 = 1000;
const LIMIT_MAX: u64 = 10_000;
/// Bytes in the rows of one reply.
pub const ROWS_SIZE_MAX: usize = 32 << 20;

#[derive(Deserialize, JsonSchema)]
pub struct Paging {
    /// From 1.
    page: Option<NonZeroU64>,
    /// Rows in a page: 100 unless given, at most 10,000.
    limit: Option<NonZeroU64>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "{T}Page", bound = "T: JsonSchema")]
pub struct Page<T> {
    data: Vec<T>,
    meta: Meta,
}

#[derive(Serialize, JsonSchema)]
struct Meta {
    page: u64,
    limit: u64,
    hasnext: bool,
    /// All rows that match. A filtered listing gives it on its last page only.
    #[serde(skip_serializing_if = "Option::is_none")]
    count: Option<u64>,
}

/// Picks one page out of the rows that it is offered in order.
pub struct Pager {
    rows: JsonList,
    page: u64,
    limit: u64,
    offered_count: u64,
}

impl Pager {
    pub fn new(exchange: &Exchange) -> Result<Self, ApiError> {
        let Paging { page, limit } = exchange.query()?;
        let (page, limit) = (page.map_or(1, u64::from), limit.map_or(100, u64::from));
        if limit > LIMIT_MAX {
            return Err(ApiError::invalid_parameter("limit: must be at most 10000"));
        }
        Ok(Self { rows: JsonList::new(exchange), page, limit, offered_count: 0 })
    }

    /// The rows of this page and of those before it.
    fn end(&self) -> u64 {
        self.page.saturating_mul(self.limit)
    }

    /// False once it has seen a row past the page.
    pub fn wants_more(&self) -> bool {
        self.offered_count <= self.end()
    }

    pub async fn offer<T: Serialize>(&mut self, row: impl FnOnce() -> T) -> Result<(), ApiError> {
        self.offered_count += 1;
        if self.wants_more() && self.offered_count > self.end() - self.limit {
            self.rows.push(&row()).await?;
        }
        if self.rows.size() > ROWS_SIZE_MAX {
            return Err(ApiError::too_large("The page exceeds 32 MiB. Ask for a lower limit."));
        }
        Ok(())
    }

    /// An empty ranking that reaches as far as this page.
    pub fn ranking<T>(&self, exchange: &Exchange) -> Result<Ranking<T>, ApiError> {
        if self.end() > RANKED_MAX {
            let message = "A sorted listing reaches only the first 1000 rows.";
            return Err(ApiError::invalid_parameter(message));
        }
        // One more than the page tells whether another follows.
        Ranking::new(exchange, self.end() as usize + 1)
    }

    pub async fn finish_with<T, R: Serialize>(
        mut self,
        ranking: Ranking<T>,
        row: impl Fn(T) -> R,
    ) -> Answer {
        for leader in ranking.leaders.into_values() {
            self.offer(|| row(leader)).await?;
        }
        self.finish(Some(ranking.offered_count))
    }

    /// `total` is the number of all rows, where that is known without a scan.
    pub fn finish(self, total: Option<u64>) -> Answer {
        let hasnext = !self.wants_more();
        let count = if hasnext { total } else { Some(self.offered_count) };
        let meta = Meta { page: self.page, limit: self.limit, hasnext, count };
        self.rows.into_field(&Page::<()> { data: Vec::new(), meta }, "data")
    }
}

/// Keeps the rows with the highest scores. Of equal ones, the first comes first.
pub struct Ranking<T> {
    leaders: BTreeMap<(Reverse<u64>, u64), T>,
    len_max: usize,
    offered_count: u64,
    _charge: Charge,
}

impl<T> Ranking<T> {
    pub fn new(exchange: &Exchange, len_max: usize) -> Result<Self, ApiError> {
        // The nodes of a B-tree may be half empty.
        let size = 2 * len_max * size_of::<(u128, T)>();
        let charge = exchange.account.claim(size, Purpose::Response)?;
        Ok(Self { leaders: BTreeMap::new(), len_max, offered_count: 0, _charge: charge })
    }

    pub fn offer(&mut self, score: u64, row: T) {
        self.offered_count += 1;
        let place = (Reverse(score), self.offered_count);
        let is_full = self.leaders.len() >= self.len_max;
        if !is_full || self.leaders.last_key_value().is_some_and(|(last, _)| place < *last) {
            self.leaders.insert(place, row);
            if is_full {
                self.leaders.pop_last();
            }
        }
    }

    pub fn offered_count(&self) -> u64 {
        self.offered_count
    }

    pub fn leaders(&self) -> impl Iterator<Item = &T> {
        self.leaders.values()
    }
}

pub async fn total(control: &Control, gauge: Gauge) -> Result<u64, Stopped> {
    let mut total = 0;
    for shard in shards(control) {
        total += control.visit(shard, move |shard| shard.gauges()[gauge]).await?;
    }
    Ok(total)
}

/// Whether a filter that may be absent lets `value` pass.
pub fn passes<T: PartialEq>(wanted: Option<T>, value: T) -> bool {
    wanted.is_none_or(|wanted| wanted == value)
}
