//! The lock after failed logins. It falls on the address and not on the user, so that a stranger
//! cannot lock the operator out.

use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use ahash::AHashMap;
use ringmq_model::Timestamp;

const FAILURES_MAX: u8 = 5;
const FAILURE_WINDOW: Duration = Duration::from_secs(5 * 60);
const LOCK_DURATION: Duration = Duration::from_secs(10 * 60);
/// Addresses past this share one record, so more addresses buy neither guesses nor memory.
const ADDRESSES_MAX: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Accepted,
    Wrong,
    Locked,
}

#[derive(Default)]
struct Record {
    failures: u8,
    forget_at: Timestamp,
}

#[derive(Default)]
pub struct Lockout {
    records: AHashMap<IpAddr, Record>,
    overflow: Record,
}

impl Lockout {
    pub fn judge(&mut self, peer: IpAddr, is_right: bool, now: Timestamp) -> Verdict {
        if self.records.len() >= ADDRESSES_MAX {
            self.records.retain(|_, record| record.forget_at > now);
        }
        let source = source_of(peer);
        let has_place = self.records.len() < ADDRESSES_MAX || self.records.contains_key(&source);
        let record =
            if has_place { self.records.entry(source).or_default() } else { &mut self.overflow };
        if record.forget_at <= now {
            *record = Record { failures: 0, forget_at: now + FAILURE_WINDOW };
        }
        if record.failures >= FAILURES_MAX {
            return Verdict::Locked;
        }
        if is_right {
            self.records.remove(&source);
            return Verdict::Accepted;
        }
        record.failures += 1;
        if record.failures == FAILURES_MAX {
            record.forget_at = now + LOCK_DURATION;
            tracing::warn!(%peer, "locked an address after {FAILURES_MAX} failed logins");
        }
        Verdict::Wrong
    }
}

/// One IPv6 host often holds a whole /64.
fn source_of(peer: IpAddr) -> IpAddr {
    match peer.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::Verdict::*;
    use super::*;

    fn address(number: u32) -> IpAddr {
        Ipv4Addr::from_bits(number).into()
    }

    fn minute(minute: u64) -> Timestamp {
        Timestamp(minute * 60_000)
    }

    #[test]
    fn five_failures_lock_one_address_for_ten_minutes() {
        let mut lockout = Lockout::default();
        for at in 0..5 {
            assert_eq!(lockout.judge(address(1), false, minute(at)), Wrong);
        }
        assert_eq!(lockout.judge(address(1), true, minute(13)), Locked);
        assert_eq!(lockout.judge(address(2), true, minute(13)), Accepted);
        assert_eq!(lockout.judge(address(1), true, minute(14)), Accepted);
    }

    #[test]
    fn failures_far_apart_do_not_lock() {
        let mut lockout = Lockout::default();
        for at in 0..20 {
            assert_eq!(lockout.judge(address(1), false, minute(2 * at)), Wrong);
        }
    }

    #[test]
    fn many_addresses_neither_grow_the_table_nor_free_a_locked_one() {
        let mut lockout = Lockout::default();
        for number in [0; 5].into_iter().chain(1..ADDRESSES_MAX as u32 + 100) {
            lockout.judge(address(number), false, minute(0));
        }
        assert_eq!(lockout.records.len(), ADDRESSES_MAX);
        assert_eq!(lockout.judge(address(0), true, minute(1)), Locked);
        assert_eq!(lockout.judge(address(u32::MAX), false, minute(1)), Locked);
        assert_eq!(lockout.judge(address(u32::MAX), true, minute(6)), Accepted);
    }
}
