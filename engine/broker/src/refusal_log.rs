//! The log of refusals. It names who was refused, and no client can flood it or crowd out another.

use std::fmt::Display;
use std::net::SocketAddr;
use std::time::Duration;

use ahash::AHashMap;
use ringmq_model::{Metric, Timestamp};
use tracing::field;

const PERIOD: Duration = Duration::from_secs(60);
/// Warnings in one period for one client and counter. Further lines are at debug level.
const LINES_PER_CLIENT_MAX: u8 = 5;
/// Pairs of client and counter that get warnings in one period.
const CLIENTS_MAX: usize = 256;
const TEXT_BYTES_MAX: usize = 256;

/// Who was refused, and on which topic, as far as that is known.
#[derive(Clone, Copy, Default)]
pub struct Refused<'a> {
    pub client_id: Option<&'a str>,
    pub user: Option<&'a str>,
    pub address: Option<SocketAddr>,
    pub topic: Option<&'a [u8]>,
}

#[derive(Default)]
pub struct RefusalLog {
    period_ends: Timestamp,
    /// The warnings of this period, by the hash of their client and counter.
    line_counts: AHashMap<u64, u8>,
    /// Refusals since the last warning that got none.
    skipped_count: u64,
}

impl RefusalLog {
    /// `counter` is the one under which the caller counts this refusal.
    #[cold]
    pub fn write(
        &mut self,
        now: Timestamp,
        counter: impl Metric,
        refused: Refused<'_>,
        cause: &dyn Display,
    ) {
        let (client_id, user) = (refused.client_id.map(clip), refused.user.map(clip));
        let (address, counter) = (refused.address.map(field::display), counter.name());
        let topic = || {
            let topic = refused.topic?;
            Some(String::from_utf8_lossy(&topic[..topic.len().min(TEXT_BYTES_MAX)]))
        };
        let host = refused.address.map(|address| address.ip());
        // Text fields are written quoted and escaped, so no client can forge a line.
        if self.is_warning_due(now, self.line_counts.hasher().hash_one((counter, client_id, host)))
        {
            let skipped = Some(std::mem::take(&mut self.skipped_count)).filter(|&count| count > 0);
            let topic = topic();
            let topic = topic.as_deref();
            tracing::warn!(client_id, user, address, topic, counter, skipped, "{cause}");
        } else {
            self.skipped_count += 1;
            tracing::debug!(
                client_id,
                user,
                address,
                topic = topic().as_deref(),
                counter,
                "{cause}"
            );
        }
    }

    /// Passes over a refusal, unless the level `debug` wants a line for each. Returns whether it did.
    #[inline]
    pub fn skip(&mut self) -> bool {
        let may_skip = !tracing::enabled!(tracing::Level::DEBUG);
        self.skipped_count += u64::from(may_skip);
        may_skip
    }

    fn is_warning_due(&mut self, now: Timestamp, key: u64) -> bool {
        if now >= self.period_ends {
            self.period_ends = now + PERIOD;
            self.line_counts.clear();
        }
        if self.line_counts.len() >= CLIENTS_MAX && !self.line_counts.contains_key(&key) {
            return false;
        }
        let count = self.line_counts.entry(key).or_default();
        *count = count.saturating_add(1);
        *count <= LINES_PER_CLIENT_MAX
    }
}

fn clip(text: &str) -> &str {
    &text[..text.floor_char_boundary(TEXT_BYTES_MAX)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_noisy_client_silences_no_other_and_a_crowd_is_cut_short() {
        let mut log = RefusalLog::default();
        let mut warnings = |now, keys: &mut dyn Iterator<Item = u64>| {
            keys.filter(|&key| log.is_warning_due(now, key)).count()
        };
        let start = Timestamp(0);
        assert_eq!(warnings(start, &mut [0; 1000].into_iter()), usize::from(LINES_PER_CLIENT_MAX));
        assert_eq!(warnings(start, &mut (0..1000)), CLIENTS_MAX - 1);
        assert_eq!(warnings(start + PERIOD, &mut [0, 999].into_iter()), 2);
    }
}
