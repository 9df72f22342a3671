//! Threads for work that would stall a shard.

use std::{io, thread};

use crossbeam::channel::{self, Sender};

/// Against a shard that is always busy on the same CPU, this leaves the pool about a quarter.
const NICENESS: i32 = 5;

type Job = Box<dyn FnOnce() + Send>;

/// Dropping it lets the threads end.
pub(crate) struct Pool {
    jobs: Sender<Job>,
}

impl Pool {
    pub fn start(thread_count: usize) -> io::Result<Self> {
        let (jobs, queue) = channel::unbounded::<Job>();
        for index in 0..thread_count {
            let queue = queue.clone();
            thread::Builder::new().name(format!("pool-{index}")).spawn(move || {
                // On Linux this changes the calling thread alone. Without it the work is still done.
                let _ = rustix::process::nice(NICENESS);
                queue.into_iter().for_each(|job| job());
            })?;
        }
        Ok(Self { jobs })
    }

    /// Callers bound what they submit.
    pub fn submit(&self, job: impl FnOnce() + Send + 'static) {
        self.jobs.send(Box::new(job)).expect("the threads outlive the pool");
    }

    pub fn waiting(&self) -> usize {
        self.jobs.len()
    }
}
