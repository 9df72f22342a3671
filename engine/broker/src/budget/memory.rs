//! Counts the bytes that wait for readers, and recycles write buffers.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use ringmq_codec::WireBuffer;
use ringmq_model::{Message, MessageId, Timestamp};

/// A message that waits in queues. It is counted once, however many hold it.
#[derive(Debug)]
pub struct SharedBody {
    pub message: Message,
    pub id: MessageId,
    meter: Rc<Cell<usize>>,
}

impl Drop for SharedBody {
    fn drop(&mut self) {
        self.meter.set(self.meter.get() - self.message.size());
    }
}

#[derive(Default)]
pub struct Memory {
    bodies: Rc<Cell<usize>>,
    /// Queue entries and encoded output.
    other: usize,
    spare_buffers: Vec<WireBuffer>,
    spare_bytes: usize,
    spares_end: Timestamp,
}

impl Memory {
    /// Enough for one turn's output of a busy shard, which is what is needed again next turn.
    const SPARE_BYTES_MAX: usize = 16 << 20;
    const SPARE_BUFFER_BYTES_MAX: usize = 256 << 10;
    const SPARES_LIFETIME: Duration = Duration::from_secs(1);

    #[inline]
    pub fn used(&self) -> usize {
        self.bodies.get() + self.other
    }

    #[inline]
    pub fn charge(&mut self, bytes: usize) {
        self.other += bytes;
    }

    #[inline]
    pub fn refund(&mut self, bytes: usize) {
        self.other -= bytes;
    }

    pub fn hold(&self, message: Message, id: MessageId) -> Rc<SharedBody> {
        self.bodies.set(self.bodies.get() + message.size());
        Rc::new(SharedBody { message, id, meter: Rc::clone(&self.bodies) })
    }

    #[inline]
    pub fn take_buffer(&mut self) -> WireBuffer {
        let buffer = self.spare_buffers.pop().unwrap_or_default();
        self.spare_bytes -= buffer.capacity();
        buffer
    }

    #[inline]
    pub fn recycle(&mut self, mut buffer: WireBuffer) {
        let capacity = buffer.capacity();
        if (1..=Self::SPARE_BUFFER_BYTES_MAX).contains(&capacity)
            && self.spare_bytes + capacity <= Self::SPARE_BYTES_MAX
        {
            buffer.clear();
            self.spare_bytes += capacity;
            self.spare_buffers.push(buffer);
        }
    }

    /// A buffer never shrinks, so spares that were kept for good would each in time be as large as
    /// the largest write.
    #[inline]
    pub fn free_old_spares(&mut self, now: Timestamp) {
        if now >= self.spares_end {
            self.spares_end = now + Self::SPARES_LIFETIME;
            self.spare_buffers.clear();
            self.spare_bytes = 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_write_is_not_remembered_for_good() {
        let mut memory = Memory::default();
        memory.free_old_spares(Timestamp(0));
        let mut capacity_at = |now| {
            memory.recycle(vec![0; 100_000].into());
            memory.free_old_spares(now);
            memory.take_buffer().capacity()
        };
        assert_eq!(capacity_at(Timestamp(1)), 100_000);
        assert_eq!(capacity_at(Timestamp(0) + Memory::SPARES_LIFETIME), 0);
    }
}
