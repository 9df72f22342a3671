//! Work on a thread of its own, which is tried again if the disk has no room for it.

use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::error::{Result, StoreError, run_or_exit, unless_fatal};

pub struct Job<T>(JoinHandle<Result<T>>);

impl<T: Send + 'static> Job<T> {
    /// Any failure but a lack of room ends the process.
    pub fn spawn(name: &str, work: impl FnOnce() -> Result<T> + Send + 'static) -> Self {
        let thread = thread::Builder::new().name(name.into());
        let spawned = thread.spawn(|| run_or_exit(|| unless_fatal(work())));
        Self(spawned.expect("a thread of the store starts"))
    }

    pub fn has_ended(&self) -> bool {
        self.0.is_finished()
    }

    pub fn join(self) -> Result<T> {
        self.0.join().expect("a failure of the store ends the process")
    }
}

/// When to try again. It is set from a lack of room until a success.
#[derive(Default)]
pub struct Retry(Option<Instant>);

impl Retry {
    pub fn schedule(&mut self, pause: Duration, cause: Option<&StoreError>) {
        if self.0.replace(Instant::now() + pause).is_none() {
            cause.inspect(|cause| tracing::warn!("{cause}"));
        }
    }

    pub fn clear(&mut self) {
        self.0 = None;
    }

    pub fn at(&self) -> Option<Instant> {
        self.0
    }
}
