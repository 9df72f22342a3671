//! A second thread, which applies commits and answers fetches while the first waits for a sync.
//!
//! Handing each sync to another thread would cost two wake-ups a sync. This one sleeps unless
//! there is work during a sync. A fetch wakes it at once. Other commits wake it once in a `PAUSE`,
//! because most syncs are over before anyone misses them.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

/// The longest that a commit without a fetch waits to be applied during a sync.
const PAUSE: Duration = Duration::from_millis(20);
/// How often the thread gives up its pages of memory that other threads have emptied.
const COLLECT_INTERVAL: Duration = Duration::from_secs(5);

const SYNCING: u8 = 1;
/// There may be a commit that no thread has taken.
const COMMIT: u8 = 2;
/// There may be a fetch that no thread has answered.
const FETCH: u8 = 4;
/// The thread is not pausing, so any work is to wake it.
const PARKED: u8 = 8;
const STOPPED: u8 = 16;

#[derive(Default)]
pub(crate) struct StandIn {
    flags: AtomicU8,
    thread: OnceLock<Thread>,
}

fn has_work(flags: u8) -> bool {
    flags & SYNCING != 0 && flags & (COMMIT | FETCH) != 0
}

impl StandIn {
    /// To be called before the first sync, with the thread that calls [`run`](Self::run).
    pub fn set_thread(&self, thread: &Thread) {
        self.thread.get_or_init(|| thread.clone());
    }

    /// To be called after a commit is sent, or if one is left waiting.
    pub fn note_commit(&self, has_fetch: bool) {
        self.raise(if has_fetch { FETCH } else { COMMIT });
    }

    /// To be called before the waiting commits are taken.
    pub fn note_taking(&self) {
        self.flags.fetch_and(!(COMMIT | FETCH), SeqCst);
    }

    /// Has the thread serve while this one runs `sync`.
    pub fn during<T>(&self, sync: impl FnOnce() -> T) -> T {
        self.raise(SYNCING);
        let outcome = sync();
        self.flags.fetch_and(!SYNCING, SeqCst);
        outcome
    }

    pub fn stop(&self) {
        self.raise(STOPPED);
    }

    fn raise(&self, flag: u8) {
        let flags = self.flags.fetch_or(flag, SeqCst) | flag;
        if flags & STOPPED != 0 || (has_work(flags) && flags & (FETCH | PARKED) != 0) {
            self.thread.get().inspect(|thread| thread.unpark());
        }
    }

    /// Calls `serve` whenever there is work, until [`stop`](Self::stop).
    pub fn run(&self, mut serve: impl FnMut()) {
        let mut collected_at = Instant::now();
        loop {
            let flags = self.flags.fetch_or(PARKED, SeqCst);
            if flags & STOPPED != 0 {
                return;
            }
            if !has_work(flags) {
                thread::park_timeout(COLLECT_INTERVAL);
                if self.flags.load(SeqCst) & STOPPED != 0 {
                    return;
                }
            }
            // Even if the sync has ended meanwhile, so that short syncs cannot wake it often.
            if has_work(self.flags.fetch_and(!PARKED, SeqCst)) {
                serve();
            }
            if collected_at.elapsed() >= COLLECT_INTERVAL {
                collected_at = Instant::now();
                mimalloc::collect(false);
            }
            thread::park_timeout(PAUSE);
        }
    }
}
