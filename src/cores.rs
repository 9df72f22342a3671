//! Which CPUs get a shard.

use std::thread;

use anyhow::{Result, ensure};
use ringmq_model::ShardId;
use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, CpuSet, capabilities, sched_getaffinity};

/// A shard's io_uring takes 108 KiB and its executor 216 KiB. The rest is left for the user's other
/// processes, which share the limit.
const LOCKED_BYTES_PER_SHARD: u64 = 384 << 10;

/// One CPU for each shard: those that are `listed`, or as many as this process can use.
pub fn choose(listed: Option<&[usize]>) -> Result<Vec<usize>> {
    let mask = sched_getaffinity(None)?;
    let allowed: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&cpu| mask.is_set(cpu)).collect();
    let Some(listed) = listed else {
        let is_exempt = capabilities(None)?.effective.contains(CapabilitySet::IPC_LOCK);
        let locked_bytes_max = getrlimit(Resource::Memlock).current.filter(|_| !is_exempt);
        // This count heeds the cgroup's CPU quota too.
        let count = shard_count(thread::available_parallelism()?.get(), locked_bytes_max);
        return Ok(allowed.into_iter().take(count).collect());
    };
    for core in listed {
        ensure!(
            allowed.contains(core),
            "node.cores (--cores) names CPU {core}, and this process may use only {allowed:?}"
        );
    }
    Ok(listed.into())
}

fn shard_count(cpu_count: usize, locked_bytes_max: Option<u64>) -> usize {
    let wanted = cpu_count.min(ShardId::COUNT_MAX);
    let affordable = |bytes: u64| (bytes / LOCKED_BYTES_PER_SHARD).clamp(1, wanted as u64) as usize;
    let count = locked_bytes_max.map_or(wanted, affordable);
    if count < wanted {
        tracing::warn!(
            "the locked-memory limit leaves room for {count} shards instead of {wanted}; raise it \
             with `ulimit -l`, or with LimitMEMLOCK in a systemd unit"
        );
    }
    count
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_machine_starts_as_many_shards_as_its_limits_allow() {
        assert_eq!(shard_count(128, None), 64);
        assert_eq!(shard_count(128, Some(8 << 20)), 21);
        assert_eq!(shard_count(16, Some(8 << 20)), 16);
        assert_eq!(shard_count(16, Some(0)), 1);
    }
}
