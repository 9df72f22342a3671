//! The receive buffers that all sockets of a ring share.

use std::{
    io,
    ptr::{self, NonNull},
    slice,
    sync::atomic::{AtomicU16, AtomicU32, Ordering},
};

use io_uring::{
    Submitter, cqueue,
    types::{BufRingEntry, IOU_PBUF_RING_INC},
};

use crate::RingError;

pub(crate) const GROUP: u16 = 0;
const BYTES_TOTAL: usize = 4 << 20;
/// Since Linux 6.12 a receive takes only the part of a buffer that it fills. They are large,
/// because a packet that lies across two of them must be copied.
const INCREMENTAL_COUNT: u16 = 8;
/// Before that, every receive takes a whole buffer.
const WHOLE_COUNT: u16 = 1024;

/// A claim on received bytes, good until the next wait.
#[derive(Debug)]
pub struct Chunk {
    offset: u32,
    len: u32,
    lease: Lease,
}

/// Names one ring's buffers between two recyclings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Lease {
    ring: u32,
    round: u64,
}

pub(crate) struct Buffers {
    entries: Mapping,
    bytes: Mapping,
    tail: u16,
    size: u32,
    /// For each buffer, how much of it the kernel has filled.
    filled: Box<[u32]>,
    /// Buffers that the kernel is done with and the user may still be reading.
    spent: Vec<u16>,
    lease: Lease,
}

impl Buffers {
    /// # Safety
    ///
    /// The result must outlive every receive on the submitter's ring.
    pub unsafe fn register(submitter: &Submitter, incremental: bool) -> Result<Self, RingError> {
        static RINGS: AtomicU32 = AtomicU32::new(0);

        let entries = Mapping::new(usize::from(WHOLE_COUNT) * size_of::<BufRingEntry>())?;
        let register = |count, flags| {
            let address = entries.start.as_ptr() as u64;
            // SAFETY: the mapping has room for either count, and the caller keeps it alive.
            unsafe { submitter.register_buf_ring_with_flags(address, count, GROUP, flags) }
        };
        let count = if incremental && register(INCREMENTAL_COUNT, IOU_PBUF_RING_INC as u16).is_ok()
        {
            INCREMENTAL_COUNT
        } else {
            register(WHOLE_COUNT, 0).map_err(RingError::explain)?;
            WHOLE_COUNT
        };
        let mut buffers = Self {
            entries,
            bytes: Mapping::new(BYTES_TOTAL)?,
            tail: 0,
            size: BYTES_TOTAL as u32 / u32::from(count),
            filled: vec![0; count.into()].into(),
            spent: (0..count).collect(),
            lease: Lease { ring: RINGS.fetch_add(1, Ordering::Relaxed), round: 0 },
        };
        buffers.recycle();
        Ok(buffers)
    }

    /// Accounts for a receive's completion. Every one must pass through here, in order.
    #[inline]
    pub fn take(&mut self, completion: &cqueue::Entry) -> Option<Chunk> {
        let id = cqueue::buffer_select(completion.flags())?;
        let len = completion.result().max(0) as u32;
        let filled = &mut self.filled[usize::from(id)];
        let offset = u32::from(id) * self.size + *filled;
        *filled += len;
        assert!(*filled <= self.size, "the kernel filled more than a buffer holds");
        if !cqueue::buffer_more(completion.flags()) {
            *filled = 0;
            self.spent.push(id);
        }
        (len > 0).then_some(Chunk { offset, len, lease: self.lease })
    }

    #[inline]
    pub fn read(&self, chunk: &Chunk) -> &[u8] {
        assert!(chunk.lease == self.lease, "a chunk is only good until its ring's next wait");
        // SAFETY: `take` checked the bounds. The kernel has finished with these bytes, and gets
        // them back only through `recycle`, which ends both the lease and this borrow.
        unsafe {
            let start = self.bytes.start.add(chunk.offset as usize);
            slice::from_raw_parts(start.as_ptr(), chunk.len as usize)
        }
    }

    pub fn are_half_spent(&self) -> bool {
        self.spent.len() * 2 >= self.filled.len()
    }

    /// Gives the spent buffers back to the kernel.
    pub fn recycle(&mut self) {
        self.lease.round += 1;
        if self.spent.is_empty() {
            return;
        }
        let entries = self.entries.start.cast::<BufRingEntry>().as_ptr();
        for id in self.spent.drain(..) {
            // SAFETY: the index is inside the mapping, and the kernel has consumed this entry,
            // because there are as many entries as buffers.
            let entry = unsafe { &mut *entries.add(usize::from(self.tail) % self.filled.len()) };
            entry.set_addr(self.bytes.start.as_ptr() as u64 + u64::from(u32::from(id) * self.size));
            entry.set_len(self.size);
            entry.set_bid(id);
            self.tail = self.tail.wrapping_add(1);
        }
        // SAFETY: `entries` is the ring's first entry, which holds the tail. Only we write it.
        let tail = unsafe { AtomicU16::from_ptr(BufRingEntry::tail(entries).cast_mut()) };
        tail.store(self.tail, Ordering::Release);
    }
}

/// Zeroed, page-aligned memory that becomes resident as it is touched.
struct Mapping {
    start: NonNull<u8>,
    len: usize,
}

impl Mapping {
    fn new(len: usize) -> io::Result<Self> {
        let protection = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: a new anonymous mapping overlaps nothing.
        let start = unsafe { libc::mmap(ptr::null_mut(), len, protection, flags, -1, 0) };
        match NonNull::new(start.cast()) {
            Some(pointer) if start != libc::MAP_FAILED => Ok(Self { start: pointer, len }),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the range that `new` mapped, and no borrow of it outlives `self`.
        unsafe { libc::munmap(self.start.as_ptr().cast(), self.len) };
    }
}
