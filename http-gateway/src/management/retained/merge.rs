//! The retained messages of all shards in the order of their topics. A few rows of each shard are
//! held at a time.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::mem;
use std::ops::ControlFlow;
use std::sync::Arc;

use ringmq_broker::Shard;
use ringmq_model::{Retained, ShardId, Timestamp};

use super::Summary;
use crate::ApiError;
use crate::http::Exchange;
use crate::management::scan::STEPS_MAX;
use crate::management::shards;
use crate::memory::{Charge, Purpose};

/// A visit ends once its rows take this many bytes.
const BATCH_SIZE: usize = 16 << 10;

type Topic = Box<[u8]>;

pub struct Merge<'a> {
    exchange: &'a Exchange,
    filter: Option<Arc<str>>,
    sources: Vec<Source>,
    /// The topic of each shard's first row, taken out of that row.
    heads: BinaryHeap<Reverse<(Topic, ShardId)>>,
}

/// What has been read from one shard.
struct Source {
    rows: VecDeque<Summary>,
    cursor: Option<Topic>,
    has_ended: bool,
    charge: Charge,
}

struct Batch {
    rows: VecDeque<Summary>,
    size: usize,
    next: Option<Topic>,
}

impl<'a> Merge<'a> {
    pub async fn start(exchange: &'a Exchange, filter: Option<Arc<str>>) -> Result<Self, ApiError> {
        let mut merge = Self { exchange, filter, sources: Vec::new(), heads: BinaryHeap::new() };
        for shard in shards(exchange.control()) {
            let (rows, charge) = (VecDeque::new(), exchange.account.charge(0));
            merge.sources.push(Source { rows, cursor: None, has_ended: false, charge });
            merge.find_head(shard).await?;
        }
        Ok(merge)
    }

    pub async fn next(&mut self) -> Result<Option<Summary>, ApiError> {
        let Some(Reverse((topic, shard))) = self.heads.pop() else { return Ok(None) };
        let row = self.sources[shard.index()].rows.pop_front().expect("a head has its row");
        self.exchange.worker.local.spend(1).await;
        self.find_head(shard).await?;
        Ok(Some(Summary { topic, ..row }))
    }

    async fn find_head(&mut self, id: ShardId) -> Result<(), ApiError> {
        let source = &mut self.sources[id.index()];
        while source.rows.is_empty() && !source.has_ended {
            let (filter, after, now) =
                (self.filter.clone(), source.cursor.take(), self.exchange.now());
            let look =
                move |shard: &mut Shard| read(shard, filter.as_deref(), after.as_deref(), now);
            let Batch { rows, size, next } = self.exchange.visit_at_length(id, look).await?;
            source.charge.set(0);
            source.charge.grow(size, Purpose::Request)?;
            (source.rows, source.has_ended, source.cursor) = (rows, next.is_none(), next);
        }
        self.heads
            .extend(source.rows.front_mut().map(|row| Reverse((mem::take(&mut row.topic), id))));
        Ok(())
    }
}

fn read(shard: &Shard, filter: Option<&str>, after: Option<&[u8]>, now: Timestamp) -> Batch {
    let (mut rows, mut size) = (VecDeque::new(), 0);
    let visit = |topic: &[u8], retained: &Retained| {
        if !retained.message.view().has_expired(now) {
            rows.push_back(Summary::of(retained));
            size += size_of::<Summary>() + topic.len();
        }
        if size < BATCH_SIZE { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    };
    let next = match filter {
        Some(filter) => shard.retained().scan(filter.as_bytes(), after, STEPS_MAX, visit),
        None => shard.retained().scan_all(after, STEPS_MAX, visit),
    };
    rows.shrink_to_fit();
    Batch { rows, size: size + next.as_deref().map_or(0, <[u8]>::len), next }
}
