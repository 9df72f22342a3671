//! The data directory's note of the broker's clock.
//!
//! Stored expiry times are on that clock. Were each start to take it from the wall clock, a step of
//! the wall clock in an earlier run would make them all early, or late.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result};
use ringmq_runtime::{Clock, ClockReading};

/// Two clocks that are read one after the other differ by less.
const STEP_MIN: Duration = Duration::from_secs(1);
/// The most that the clock goes back after a power cut, if the wall clock is wrong at the next start.
const AGE_MAX: Duration = Duration::from_secs(600);

pub struct ClockFile {
    path: PathBuf,
    clock: Clock,
    latest: ClockReading,
    /// Writing `latest` failed, as on a full disk.
    is_behind: bool,
}

impl ClockFile {
    pub const NAME: &str = "clock.json";
    /// How often to call [`Self::refresh`].
    pub const INTERVAL: Duration = Duration::from_secs(1);

    pub fn open(directory: &Path) -> Result<Self> {
        let path = directory.join(Self::NAME);
        let earlier: Option<ClockReading> = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            read => {
                let bytes = read.with_context(|| format!("cannot read {}", path.display()))?;
                let cure = "delete it to go by the system's time";
                let damaged = || format!("{} is damaged; {cure}", path.display());
                Some(serde_json::from_slice(&bytes).ok().with_context(damaged)?)
            }
        };
        let clock = Clock::start(earlier.as_ref());
        let mut file = Self { path, clock, latest: clock.read(), is_behind: false };
        file.save();
        Ok(file)
    }

    pub fn clock(&self) -> Clock {
        self.clock
    }

    pub fn refresh(&mut self) {
        let now = self.clock.read();
        let step = now.step_since(&self.latest);
        if step >= STEP_MIN {
            let seconds = step.as_secs();
            tracing::warn!(
                "the system's time was set by {seconds} s; no expiry or timeout follows it"
            );
        }
        if step >= STEP_MIN || self.is_behind || now.time_since(&self.latest) >= AGE_MAX {
            self.save();
        }
    }

    pub fn save(&mut self) {
        self.latest = self.clock.read();
        let text = serde_json::to_string_pretty(&self.latest).expect("it holds numbers and text");
        let failure = ringmq_atomic_file::write(&self.path, &text).err();
        let was_behind = std::mem::replace(&mut self.is_behind, failure.is_some());
        if let Some(error) = failure.filter(|_| !was_behind) {
            tracing::warn!("cannot write {}: {error}", self.path.display());
        }
    }
}
