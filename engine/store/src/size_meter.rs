//! The size of a queue, and when it has changed enough to be reported.

/// A report takes a change of this many bytes, and of this share of the last report.
const STEP_MIN: u64 = 4 << 10;
const STEP_SHARE: u64 = 32;

/// Counts in [`Entry::weight`](ringmq_model::storage::Entry::weight).
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct SizeMeter {
    pub bytes: u64,
    reported: u64,
}

impl SizeMeter {
    pub fn is_report_due(&self) -> bool {
        self.bytes.abs_diff(self.reported) >= STEP_MIN.max(self.reported / STEP_SHARE)
            || (self.bytes == 0 && self.reported > 0)
    }

    pub fn mark_reported(&mut self) {
        self.reported = self.bytes;
    }
}
