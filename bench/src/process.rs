//! What a process costs.

use std::collections::BTreeMap;
use std::{fs, time::Duration};

use anyhow::{Context, Result};
use nix::{time::ClockId, unistd::Pid};

#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// The run time of all threads, also of those that have ended.
    pub cpu_nanoseconds: u64,
    /// The kernel's coarser split of that time.
    pub user_ticks: u64,
    pub kernel_ticks: u64,
    pub resident_bytes: u64,
}

impl Usage {
    pub fn of(pid: u32) -> Result<Self> {
        Self::read(pid)
            .with_context(|| format!("cannot read the CPU time and memory of process {pid}"))
    }

    /// The sum, unless there are no processes.
    pub fn of_all(pids: &[u32]) -> Result<Option<Self>> {
        let all = pids.iter().map(|&pid| Self::of(pid)).collect::<Result<Vec<_>>>()?;
        Ok(all.into_iter().reduce(|sum, other| Self {
            cpu_nanoseconds: sum.cpu_nanoseconds + other.cpu_nanoseconds,
            user_ticks: sum.user_ticks + other.user_ticks,
            kernel_ticks: sum.kernel_ticks + other.kernel_ticks,
            resident_bytes: sum.resident_bytes + other.resident_bytes,
        }))
    }

    fn read(pid: u32) -> Result<Self> {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
        let cpu_clock = ClockId::pid_cpu_clock_id(Pid::from_raw(pid.try_into()?))?;
        // The command's name may hold spaces and parentheses.
        let (_, after_name) = stat.rsplit_once(')').context("stat has no command name")?;
        let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
        let (_, resident) = status.split_once("VmRSS:").context("the process has ended")?;
        Ok(Self {
            cpu_nanoseconds: Duration::from(cpu_clock.now()?).as_nanos() as u64,
            user_ticks: field(after_name, 11)?,
            kernel_ticks: field(after_name, 12)?,
            resident_bytes: field(resident, 0)? * 1024,
        })
    }
}

/// The run time in nanoseconds of each of RingMQ's shards. Other brokers have none.
pub fn shard_times(pid: u32) -> Vec<u64> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    // A thread that a shard starts has that shard's name.
    let mut times = BTreeMap::<String, u64>::new();
    let time = |thread: fs::DirEntry| {
        let read = |file| fs::read_to_string(thread.path().join(file)).ok();
        let name = read("comm").filter(|name| name.starts_with("shard-"))?;
        Some((name, field(&read("schedstat")?, 0).ok()?))
    };
    threads.filter_map(time).for_each(|(name, time)| *times.entry(name).or_default() += time);
    times.into_values().collect()
}

fn field(text: &str, index: usize) -> Result<u64> {
    Ok(text.split_whitespace().nth(index).context("a field is missing")?.parse()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_of_a_thread_that_has_ended_still_counts() {
        const WORK: Duration = Duration::from_millis(20);
        let total = || Usage::of(std::process::id()).unwrap().cpu_nanoseconds;
        let before = total();
        let worked = || Duration::from(ClockId::CLOCK_THREAD_CPUTIME_ID.now().unwrap());
        std::thread::spawn(move || while worked() < WORK {}).join().unwrap();
        assert!(Duration::from_nanos(total() - before) >= WORK / 2);
    }

    #[test]
    fn only_threads_named_as_shards_have_a_shard_time() {
        let count = || shard_times(std::process::id()).len();
        assert_eq!(count(), 0);
        let with_helper = move || std::thread::spawn(count).join().unwrap();
        let shard = std::thread::Builder::new().name("shard-0".into()).spawn(with_helper).unwrap();
        assert_eq!(shard.join().unwrap(), 1);
    }
}
