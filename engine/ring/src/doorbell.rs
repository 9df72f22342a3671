use std::{
    fs::File,
    io::{self, Write},
    os::fd::{AsRawFd, FromRawFd, RawFd},
    sync::{
        Arc,
        atomic::{AtomicU8, Ordering},
    },
};

const AWAKE: u8 = 0;
const ASLEEP: u8 = 1;
const RUNG: u8 = 2;

/// Wakes one ring's thread from any other. It serves one ring.
#[derive(Clone, Debug)]
pub struct Doorbell(Arc<Shared>);

#[derive(Debug)]
#[repr(align(128))] // Keeps other data off the cache line that every ringer writes.
struct Shared {
    state: AtomicU8,
    /// Never read: the ring polls it edge-triggered, and its 64-bit counter does not fill.
    eventfd: File,
}

impl Doorbell {
    /// A doorbell for a ring that [does not exist yet](crate::Ring::with_doorbell).
    pub fn new() -> io::Result<Self> {
        // SAFETY: the call takes no pointer.
        let fd = unsafe { libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK) };
        if fd < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the descriptor is new, so nothing else owns it.
        let eventfd = unsafe { File::from_raw_fd(fd) };
        Ok(Self(Arc::new(Shared { state: AtomicU8::new(AWAKE), eventfd })))
    }

    /// Makes the ring's current or next wait end with [`Event::Doorbell`](crate::Event). Whoever
    /// handles that event sees all that this thread did before the call.
    #[inline]
    pub fn ring(&self) {
        if self.0.state.swap(RUNG, Ordering::AcqRel) == ASLEEP {
            // The only failure is a full counter.
            let _ = (&self.0.eventfd).write(&1u64.to_ne_bytes());
        }
    }

    /// Announces a sleep. False if the bell has been rung already.
    pub(crate) fn try_sleep(&self) -> bool {
        self.0.state.compare_exchange(AWAKE, ASLEEP, Ordering::AcqRel, Ordering::Acquire).is_ok()
    }

    /// Ends a sleep, and says whether the bell has been rung since the last call.
    pub(crate) fn answer(&self) -> bool {
        self.0.state.swap(AWAKE, Ordering::AcqRel) == RUNG
    }

    pub(crate) fn raw_fd(&self) -> RawFd {
        self.0.eventfd.as_raw_fd()
    }
}
