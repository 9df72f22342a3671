//! What a process costs, from /proc.

use std::{fs, path::Path};

use anyhow::{Context, Result};

#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// The run time of all living threads.
    pub cpu_nanoseconds: u64,
    /// The kernel's coarser split of that time.
    pub user_ticks: u64,
    pub kernel_ticks: u64,
    pub resident_bytes: u64,
}

impl Usage {
    pub fn of(pid: u32) -> Result<Self> {
        Self::read(Path::new(&format!("/proc/{pid}")))
            .with_context(|| format!("cannot read the CPU time and memory of process {pid}"))
    }

    fn read(directory: &Path) -> Result<Self> {
        let mut cpu_nanoseconds = 0;
        for task in fs::read_dir(directory.join("task"))? {
            // A thread may end between the listing and the read.
            if let Ok(schedstat) = fs::read_to_string(task?.path().join("schedstat")) {
                cpu_nanoseconds += field(&schedstat, 0)?;
            }
        }
        let stat = fs::read_to_string(directory.join("stat"))?;
        // The command's name may hold spaces and parentheses.
        let (_, after_name) = stat.rsplit_once(')').context("stat has no command name")?;
        let status = fs::read_to_string(directory.join("status"))?;
        let (_, resident) = status.split_once("VmRSS:").context("the process has ended")?;
        Ok(Self {
            cpu_nanoseconds,
            user_ticks: field(after_name, 11)?,
            kernel_ticks: field(after_name, 12)?,
            resident_bytes: field(resident, 0)? * 1024,
        })
    }
}

fn field(text: &str, index: usize) -> Result<u64> {
    Ok(text.split_whitespace().nth(index).context("a field is missing")?.parse()?)
}
