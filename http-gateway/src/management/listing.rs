//! Paged listings. A shard is asked for a few rows at a time and serves its clients in between, and
//! only the rows of the page are kept.

use std::marker::PhantomData;
use std::num::NonZeroU64;
use std::ops::ControlFlow;
use std::sync::Arc;

use ringmq_broker::Shard;
use ringmq_model::Gauge;
use ringmq_runtime::{Control, Stopped};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use super::shards;
use crate::ApiError;
use crate::http::{Answer, Exchange, Reply};

/// Rows that a shard looks at in one turn.
pub const STEPS_MAX: usize = 512;
/// Names and topics can be 64 KB each, so a turn also ends after this many bytes of them.
const TURN_SIZE_MAX: usize = 1 << 20;
/// Rows between two looks at that size.
const STRIDE: usize = 16;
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
    #[schemars(with = "Vec<T>")]
    data: Vec<Box<RawValue>>,
    meta: Meta,
    #[serde(skip)]
    row: PhantomData<T>,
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
    rows: Vec<Box<RawValue>>,
    page: u64,
    limit: u64,
    offered_count: u64,
    size: usize,
}

impl Pager {
    pub fn new(exchange: &Exchange) -> Result<Self, ApiError> {
        let Paging { page, limit } = exchange.query()?;
        let (page, limit) = (page.map_or(1, u64::from), limit.map_or(100, u64::from));
        if limit > LIMIT_MAX {
            return Err(ApiError::invalid_parameter("limit: must be at most 10000"));
        }
        Ok(Self { rows: Vec::new(), page, limit, offered_count: 0, size: 0 })
    }

    /// The rows of this page and of those before it.
    pub fn end(&self) -> u64 {
        self.page.saturating_mul(self.limit)
    }

    /// Breaks at the first row past the page. Rows are written as they come, which spreads that
    /// work over the turns of the scan.
    pub fn offer<T: Serialize>(&mut self, row: impl FnOnce() -> T) -> ControlFlow<()> {
        self.offered_count += 1;
        if self.offered_count > self.end() {
            return ControlFlow::Break(());
        }
        if self.offered_count > self.end() - self.limit {
            self.rows.extend(to_raw_value(&row()).inspect(|row| self.size += row.get().len()));
        }
        if self.size > ROWS_SIZE_MAX { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    /// `total` is the number of all rows, where that is known without a scan.
    pub fn finish(self, total: Option<u64>) -> Answer {
        if self.size > ROWS_SIZE_MAX {
            return Err(ApiError::too_large("The page exceeds 32 MiB. Ask for a lower limit."));
        }
        let hasnext = self.offered_count > self.end();
        let count = if hasnext { total } else { Some(self.offered_count) };
        let meta = Meta { page: self.page, limit: self.limit, hasnext, count };
        let size = self.size + self.rows.len() + 256;
        Ok(Reply::json_of_size(&Page::<()> { data: self.rows, meta, row: PhantomData }, size))
    }
}

/// Looks at so many rows of a shard from a cursor, and gives the next cursor.
pub type Step<T> = fn(&Shard, usize, usize, &mut dyn FnMut(T)) -> Option<usize>;

/// Gives `take` the rows of all shards that `keep` passes. `keep` runs on the row's shard.
pub async fn scan<T: Send + 'static>(
    control: &Control,
    step: Step<T>,
    text_size: fn(&T) -> usize,
    keep: impl Fn(&T) -> bool + Send + Sync + 'static,
    mut take: impl FnMut(T) -> ControlFlow<()>,
) -> Result<(), Stopped> {
    let keep = Arc::new(keep);
    for shard in shards(control) {
        let mut next = Some(0);
        while let Some(cursor) = next {
            let keep = keep.clone();
            let look = move |shard: &mut Shard| {
                let (mut rows, mut next, mut count, mut size) = (Vec::new(), Some(cursor), 0, 0);
                for _ in 0..STEPS_MAX / STRIDE {
                    let Some(at) = next.filter(|_| count < STEPS_MAX && size < TURN_SIZE_MAX)
                    else {
                        break;
                    };
                    next = step(shard, at, STRIDE, &mut |row| {
                        (count, size) = (count + 1, size + text_size(&row));
                        rows.extend(keep(&row).then_some(row));
                    });
                }
                (rows, next)
            };
            let rows;
            (rows, next) = control.visit(shard, look).await?;
            if rows.into_iter().try_for_each(&mut take).is_break() {
                return Ok(());
            }
        }
    }
    Ok(())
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
