//! The store as the broker uses it: through its handle, with its threads running.

mod commits;
pub mod faults;
mod full_disk;
mod overlap;
mod queue_sizes;
mod room;
mod rules;
pub mod samples;
mod snapshots;

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant, SystemTime};

use ringmq_model::storage::{Change, Commit, Entry, Recovered, StoreEvent};
use ringmq_model::{ByteSize, ShardId, Timestamp};

use crate::{Mode, Restore, Snapshot, Store, StoreHandle, StoreSettings};

const MODES: [Mode; 3] = [Mode::Sync, Mode::Periodic, Mode::Memory];
const PATIENCE: Duration = Duration::from_secs(60);
const SHARDS: usize = 2;

fn settings(mode: Mode) -> StoreSettings {
    StoreSettings { mode, min_free_space: Some(ByteSize(0)), ..StoreSettings::default() }
}

fn now() -> Timestamp {
    Timestamp(0) + SystemTime::UNIX_EPOCH.elapsed().unwrap()
}

struct Running {
    handle: StoreHandle,
    recovered: Recovered,
    events: Receiver<(ShardId, StoreEvent)>,
    commits: u64,
    /// What each shard was last told.
    is_full: [bool; SHARDS],
}

impl Running {
    fn start(directory: &Path, settings: &StoreSettings) -> Self {
        let (store, recovered) = Store::open(directory, settings).unwrap();
        let (sender, events) = mpsc::channel();
        let handle = store.start(SHARDS, now, move |shard, event| _ = sender.send((shard, event)));
        Self { handle, is_full: [recovered.is_full; SHARDS], recovered, events, commits: 0 }
    }

    fn next_event(&mut self) -> (ShardId, StoreEvent) {
        let (shard, event) = self.events.recv_timeout(PATIENCE).expect("an event");
        if let StoreEvent::Full(is_full) = event {
            self.is_full[shard.index()] = is_full;
        }
        (shard, event)
    }

    fn submit(&mut self, commit: Commit) {
        self.commits += 1;
        let number = self.commits;
        self.handle.submit(ShardId(0), Commit { number, ..commit });
        while !matches!(self.next_event(), (ShardId(0), StoreEvent::Synced(n)) if n == number) {}
    }

    fn commit(&mut self, changes: impl IntoIterator<Item = Change>) {
        let changes = changes.into_iter().collect();
        self.submit(Commit { is_awaited: true, changes, ..Commit::default() });
    }

    fn entries(&mut self, queue: u64) -> Vec<Entry> {
        self.commits += 1;
        let (number, fetches) = (self.commits, vec![samples::whole(queue)]);
        self.handle.submit(ShardId(0), Commit { number, fetches, ..Commit::default() });
        loop {
            if let (_, page @ StoreEvent::Page { .. }) = self.next_event() {
                return samples::page(page).0;
            }
        }
    }

    fn positions(&mut self, queue: u64) -> Vec<u64> {
        self.entries(queue).iter().map(|entry| entry.position).collect()
    }

    fn wait_until_full_is(&mut self, is_full: bool) {
        while self.is_full != [is_full; SHARDS] {
            self.next_event();
        }
    }
}

fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    let started = Instant::now();
    while !is_so() {
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Makes a store of the snapshot in `directory`, which must not exist.
pub fn restore(snapshot: Snapshot, directory: &Path) {
    let mut restore = Restore::begin(directory).unwrap();
    for file in snapshot {
        let (mut file, mut content) = (file.unwrap(), Vec::new());
        assert_eq!(file.read_to_end(&mut content).unwrap() as u64, file.size());
        restore.add(file.name(), &content[..]).unwrap();
    }
    restore.finish().unwrap();
}

/// Every file below `directory`, in order.
pub fn files(directory: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in std::fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() { found.extend(files(&path)) } else { found.push(path) }
    }
    found.sort();
    found
}

pub fn size_on_disk(directory: &Path) -> u64 {
    files(directory).iter().filter_map(|path| path.metadata().ok()).map(|it| it.len()).sum()
}
