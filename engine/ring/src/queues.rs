//! The submission and completion queues.

use std::{collections::VecDeque, io, time::Duration};

use io_uring::{
    EnterFlags, IoUring, Submitter, cqueue, opcode, squeue,
    types::{CancelBuilder, SubmitArgs, Timespec},
};

use crate::RingError;

// Together about 100 KiB of locked memory, so that the usual limit of 8 MiB holds dozens of rings.
const SUBMISSION_ENTRIES: u32 = 512;
const COMPLETION_ENTRIES: u32 = 4096;
/// A send that must wait for a peer that has ended its own side blocks a kernel thread. Without a
/// limit, such peers could use up the threads that the process may have.
const SOCKET_WORKERS_MAX: u32 = 16;

pub(crate) struct Queues {
    uring: IoUring,
    /// Entries wait here for the next enter, so a full submission queue never reaches a caller.
    backlog: VecDeque<squeue::Entry>,
    sleep_flags: EnterFlags,
}

impl Queues {
    pub fn new() -> Result<Self, RingError> {
        let uring: IoUring = IoUring::builder()
            .setup_single_issuer()
            .setup_defer_taskrun()
            .setup_taskrun_flag()
            .setup_submit_all()
            .setup_cqsize(COMPLETION_ENTRIES)
            .build(SUBMISSION_ENTRIES)
            .map_err(RingError::explain)?;
        // The first limit is for files, and 0 leaves it as it is.
        let mut workers_max = [0, SOCKET_WORKERS_MAX];
        uring
            .submitter()
            .register_iowq_max_workers(&mut workers_max)
            .map_err(RingError::explain)?;
        // An idle ring would otherwise show as a CPU in iowait.
        let mut sleep_flags = EnterFlags::empty();
        sleep_flags.set(EnterFlags::NO_IOWAIT, uring.params().is_feature_no_iowait());
        Ok(Self { uring, backlog: VecDeque::new(), sleep_flags })
    }

    pub fn submitter(&self) -> Submitter<'_> {
        self.uring.submitter()
    }

    /// # Safety
    ///
    /// The descriptor and the memory that `entry` names must stay valid until its last
    /// completion, or until [`Self::cancel_all`].
    #[inline]
    pub unsafe fn push(&mut self, entry: squeue::Entry) {
        self.backlog.push_back(entry);
    }

    /// Cancels the operation `target`. Only a failure completes, as `user_data`.
    pub fn cancel(&mut self, target: u64, user_data: u64) {
        let entry = opcode::AsyncCancel::new(target).build().flags(squeue::Flags::SKIP_SUCCESS);
        self.backlog.push_back(entry.user_data(user_data));
    }

    pub fn has_unsubmitted(&mut self) -> bool {
        !self.backlog.is_empty() || !self.uring.submission().is_empty()
    }

    /// Whether the kernel says that it holds completions back. Only a hint: the flag can be clear
    /// with work left, and can stay set for good with none.
    pub fn has_deferred_work(&mut self) -> bool {
        let submission = self.uring.submission();
        submission.taskrun() || submission.cq_overflow()
    }

    pub fn can_gather(&self) -> bool {
        self.uring.params().is_feature_min_timeout()
    }

    /// Submits as much as fits and runs some deferred work, without sleeping.
    pub fn enter(&mut self) -> io::Result<()> {
        let mut submission = self.uring.submission();
        while let Some(entry) = self.backlog.front() {
            // SAFETY: whoever called `push` vouched for the entry.
            if unsafe { submission.push(entry) }.is_err() {
                break;
            }
            self.backlog.pop_front();
        }
        let count = submission.len() as u32;
        drop(submission);
        // A deferred ring completes nothing without GETEVENTS.
        let flags = EnterFlags::GETEVENTS.bits();
        // SAFETY: there is no argument for the kernel to read.
        ignore_early_return(unsafe {
            self.submitter().enter::<libc::sigset_t>(count, 0, flags, None)
        })
    }

    /// Sleeps until there are `count` completions, or one once `gather` has passed, or until
    /// `timeout`.
    pub fn sleep(
        &mut self,
        count: usize,
        gather: Duration,
        timeout: Option<Duration>,
    ) -> io::Result<()> {
        let timeout = timeout.map(Timespec::from);
        let gather = u32::try_from(gather.as_micros()).unwrap_or(u32::MAX);
        let arguments = SubmitArgs::new().min_wait_usec(gather);
        let arguments = match &timeout {
            Some(timeout) => arguments.timespec(timeout),
            None => arguments,
        };
        ignore_early_return(self.submitter().submit_with_args_and_flags(
            count,
            &arguments,
            self.sleep_flags,
        ))
    }

    #[inline]
    pub fn take_completions(&mut self, completions: &mut Vec<cqueue::Entry>) {
        completions.extend(self.uring.completion());
    }

    /// Ends every operation. After success the kernel touches no memory of theirs.
    pub fn cancel_all(&mut self) -> io::Result<()> {
        self.backlog.clear();
        self.enter()?;
        let timeout = Some(Duration::from_secs(1).into());
        match self.submitter().register_sync_cancel(timeout, CancelBuilder::any()) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => self.enter(),
        }
    }
}

/// A timeout, a signal and an overflowed completion queue only end the enter early.
fn ignore_early_return(result: io::Result<usize>) -> io::Result<()> {
    result.map(drop).or_else(|error| match error.raw_os_error() {
        Some(libc::ETIME | libc::EINTR | libc::EBUSY | libc::EAGAIN) => Ok(()),
        _ => Err(error),
    })
}
