//! A walk over a table of all shards. A shard is asked for a few rows at a time, and serves its
//! clients in between.

use std::sync::Arc;
use std::vec;

use ringmq_broker::Shard;
use ringmq_model::ShardId;

use crate::ApiError;
use crate::http::Exchange;
use crate::memory::{Charge, Purpose};

/// Rows that a shard looks at in one turn.
pub const STEPS_MAX: usize = 512;
/// Names and topics can be 64 KB each, so a turn also ends after this many bytes of them.
const TURN_SIZE_MAX: usize = 1 << 20;
/// Rows between two looks at that size.
const STRIDE: usize = 16;

/// A row of a table that every shard has a part of.
pub trait Row: Sized + Send + 'static {
    /// Looks at so many rows from a cursor, and gives the next cursor.
    fn step(shard: &Shard, cursor: usize, count: usize, visit: impl FnMut(Self)) -> Option<usize>;

    /// The bytes of its names, which it shares with the shard.
    fn text_size(&self) -> usize;
}

pub struct Scan<'a, T> {
    exchange: &'a Exchange,
    keep: Arc<dyn Fn(&T) -> bool + Send + Sync>,
    shard: ShardId,
    cursor: usize,
    rows: vec::IntoIter<T>,
    charge: Charge,
}

impl<'a, T: Row> Scan<'a, T> {
    /// Gives the rows that `keep` passes. `keep` runs on the row's shard.
    pub fn new(exchange: &'a Exchange, keep: impl Fn(&T) -> bool + Send + Sync + 'static) -> Self {
        let (keep, rows) = (Arc::new(keep), vec::IntoIter::default());
        Self {
            exchange,
            keep,
            shard: ShardId(0),
            cursor: 0,
            rows,
            charge: exchange.account.charge(0),
        }
    }

    pub async fn next(&mut self) -> Result<Option<T>, ApiError> {
        let shard_count = self.exchange.control().topology().shard_count();
        while self.rows.len() == 0 && self.shard.index() < shard_count {
            self.rows = vec::IntoIter::default();
            self.charge.set(0);
            let (keep, cursor) = (self.keep.clone(), self.cursor);
            let look = move |shard: &mut Shard| slice(shard, cursor, &*keep);
            let (rows, next) = self.exchange.visit_at_length(self.shard, look).await?;
            self.charge.grow(rows.capacity() * size_of::<T>(), Purpose::Response)?;
            self.rows = rows.into_iter();
            self.cursor = next.unwrap_or(0);
            self.shard.0 += u8::from(next.is_none());
        }
        Ok(self.rows.next())
    }
}

fn slice<T: Row>(
    shard: &Shard,
    cursor: usize,
    keep: &dyn Fn(&T) -> bool,
) -> (Vec<T>, Option<usize>) {
    let (mut rows, mut next, mut count, mut size) = (Vec::new(), Some(cursor), 0, 0);
    for _ in 0..STEPS_MAX / STRIDE {
        let Some(at) = next.filter(|_| count < STEPS_MAX && size < TURN_SIZE_MAX) else { break };
        next = T::step(shard, at, STRIDE, |row| {
            (count, size) = (count + 1, size + row.text_size());
            rows.extend(keep(&row).then_some(row));
        });
    }
    (rows, next)
}
