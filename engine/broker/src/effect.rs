use ringmq_codec::WireBuffer;
use ringmq_model::storage::Commit;
use ringmq_model::{CallId, ConnectionId, Outcome, ShardId};

use crate::link::Batch;

/// What a shard wants done. Effects must be carried out in order.
#[derive(Debug)]
pub enum Effect {
    Commit(Commit),
    Batch(ShardId, Batch),
    /// Hand these over in one step that no other shard's `OrderedBatches` overlaps, so that all
    /// receivers handle such batches in one *common order*. One may be for this shard itself.
    OrderedBatches(Vec<(ShardId, Batch)>),
    /// Answer with `Shard::handle_sent`. Until then the connection gets no other `Send`.
    Send(ConnectionId, WireBuffer),
    /// Write these bytes after any send under way, then close. This frees the id.
    Close(ConnectionId, WireBuffer),
    /// Bytes that still arrive are passed in as usual.
    PauseReading(ConnectionId),
    ResumeReading(ConnectionId),
    Answer(CallId, Outcome),
}
