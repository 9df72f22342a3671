//! Random changes, given to the disk store and to [`MemoryStore`], must be answered alike.

use std::collections::BTreeMap;

use fastrand::Rng;
use ringmq_codec::{PacketId, QoS};
use ringmq_model::storage::{
    Arrival, Change, DeliveryOptions, Entry, Fetch, Owner, Recovered, SessionRecord,
    SubscriptionRecord,
};
use ringmq_model::{MessageId, QueueId, Timestamp};
use rustix::io::Errno;
use tempfile::{TempDir, tempdir};

use super::{Disk, Image, Merge};
use crate::MemoryStore;
use crate::backend::Backend;
use crate::error::unless_fatal;
use crate::tests::faults::{Faults, needs_room};
use crate::tests::restore;
use crate::tests::samples::*;

/// Makes changes as shards might, some of them for queues and entries that are gone.
struct Shards {
    random: Rng,
    /// The queues that exist, and the next position of each.
    queues: BTreeMap<u64, u64>,
    last_queue: u64,
    last_message: u64,
}

impl Shards {
    fn queue(&mut self) -> u64 {
        let living = self.random.choice(self.queues.keys().copied());
        living.filter(|_| self.random.u8(..20) > 0).unwrap_or(self.random.u64(..=self.last_queue))
    }

    /// A new message or, as if from another shard, a recent one.
    fn message_id(&mut self) -> u64 {
        self.last_message += u64::from(self.random.bool());
        self.last_message - self.random.choice([0, 0, 0, 1, 3, 40]).unwrap()
    }

    fn owner(&mut self) -> Owner {
        match self.random.u8(..8) {
            0 => Owner::Nobody,
            1 => Owner::Group("g".into()),
            2 => Owner::Session(SessionRecord { has_password: true, ..session(None, 0) }),
            3 => Owner::Will(held_will()),
            _ => Owner::Session(session(self.random.bool().then_some(9), self.random.u64(..9))),
        }
    }

    fn entry(&mut self, queue: u64) -> Entry {
        let (id, gap) = (self.message_id(), self.random.u64(1..3));
        let position = self.queues.get_mut(&queue).map_or(0, |next| {
            *next += gap;
            *next - 1
        });
        let payload = vec![id as u8; [0, 9, 200, 3000][id as usize % 4]];
        let message = message("t", &payload, id.is_multiple_of(3).then_some(id));
        let options = DeliveryOptions {
            arrival: (self.random.u8(..5) == 0).then(|| Arrival {
                at: Timestamp(self.random.u64(..)),
                publisher_hash: self.random.u32(..),
            }),
            subscription_ids: (0..self.random.u32(..3)).collect(),
            group: (self.random.u8(..5) == 0).then(|| "g".into()),
            ..DeliveryOptions::default()
        };
        Entry { options, is_released: self.random.u8(..9) == 0, ..entry(position, id, message) }
    }

    /// Mostly the front or the back of the queue.
    fn position(&mut self, queue: u64, model: &MemoryStore) -> u64 {
        let end = self.queues.get(&queue).copied().unwrap_or(0);
        match self.random.u8(..3) {
            0 => self.random.u64(..=end),
            1 => end.saturating_sub(1),
            _ => {
                let front = page(model.fetch(&Fetch { bytes_max: 1, ..whole(queue) })).0;
                front.first().map_or(0, |entry| entry.position)
            }
        }
    }

    fn change(&mut self, model: &MemoryStore) -> Change {
        let number = self.queue();
        let queue = QueueId(number);
        // Long names, so that keys differ only past the start that tables keep in memory.
        let name = format!("plant/7/line/2/{}/{}", "n".repeat(300), self.random.u8(..40));
        let packet = PacketId::new(self.random.u16(1..5)).unwrap();
        match self.random.u8(..100) {
            0 if self.queues.len() < 6 => {
                self.last_queue += 1;
                self.queues.insert(self.last_queue, 0);
                put_queue(self.last_queue, self.owner())
            }
            1 if self.random.u8(..3) == 0 => {
                self.queues.remove(&number);
                Change::DeleteQueue { queue }
            }
            2..4 if self.queues.contains_key(&number) => put_queue(number, self.owner()),
            4..7 => {
                let subscription = Box::new(SubscriptionRecord {
                    filter: name.into(),
                    has_expression: self.random.bool(),
                    options: QoS::ExactlyOnce.into(),
                    identifier: Some(self.random.u32(..)),
                });
                Change::PutSubscription { queue, subscription }
            }
            7..10 => Change::DeleteSubscription { queue, filter: name.into() },
            10..12 => Change::PutIncoming { queue, id: packet },
            12..14 => Change::DeleteIncoming { queue, id: packet },
            14..21 => retain(self.message_id(), retained(&name, &b"abc"[self.random.usize(..4)..])),
            21..23 => {
                let message = retained(&name, b"routed").into();
                Change::BeginRouting { id: MessageId(self.message_id()), message }
            }
            23..28 => Change::EndRouting { id: MessageId(self.message_id()) },
            28..35 => Change::Release { queue, position: self.position(number, model) },
            35..67 => dequeue(number, self.position(number, model)),
            _ => enqueue(number, self.entry(number)),
        }
    }

    /// After a restart, positions go on from the last entry that is left.
    fn restart(&mut self, recovered: &Recovered) {
        self.queues = recovered.queues.iter().map(|it| (it.id.0, it.positions.end)).collect();
    }
}

struct Trial {
    shards: Shards,
    model: MemoryStore,
    disk: Disk,
    directory: TempDir,
}

impl Trial {
    fn commit(&mut self) {
        self.apply();
        self.disk.write().unwrap();
    }

    fn apply(&mut self) {
        for _ in 0..self.shards.random.u8(..40) {
            let change = self.shards.change(&self.model);
            self.model.apply(&change);
            self.disk.apply(&change).unwrap();
        }
        let reports = self.disk.ledger.take_queue_sizes().map(|(_, size)| size);
        assert_eq!(reports.collect::<Vec<_>>(), self.model.take_queue_sizes());
        for queue in self.model.recover().queues {
            let entries = page(self.model.fetch(&whole(queue.id.0))).0;
            assert_eq!(queue.bytes, entries.iter().map(Entry::weight).sum::<usize>() as u64);
            assert_eq!(self.disk.ledger.queues[&queue.id].size.bytes, queue.bytes);
        }
    }

    fn sync_while_applying(&mut self) {
        let sync = self.disk.begin_sync();
        self.apply();
        self.compare_page();
        self.disk.end_sync(sync()).unwrap();
    }

    /// Works for a while on a disk that refuses calls at random.
    fn run_short_of_room(&mut self) {
        let mut random = self.shards.random.fork();
        let odds = random.u8(2..30);
        let _faults = Faults::new(self.directory.path(), move |action, path| {
            let may_fail = needs_room(action, path) || matches!(action, "sync" | "truncate");
            (may_fail && random.u8(..odds) == 0).then_some(Errno::NOSPC)
        });
        for _ in 0..4 {
            self.apply();
            _ = unless_fatal(self.disk.write().and_then(|_| self.disk.sync())).unwrap();
            self.disk.begin_checkpoint(self.shards.random.u64(..9000)).unwrap();
            _ = unless_fatal(self.disk.sync()).unwrap();
            self.disk.begin_merge(Merge::Reclaim { is_thorough: true });
            self.compare_page();
        }
        self.disk.upkeep.finish_checkpoint();
        self.disk.upkeep.finish_merge();
    }

    fn compare_page(&mut self) {
        let (queue, random) = (self.shards.queue(), &mut self.shards.random);
        let start = random.u64(..=self.shards.queues.get(&queue).copied().unwrap_or(0));
        let positions = start..start + random.u64(..200);
        let fetch = Fetch { positions, bytes_max: random.usize(..20_000), ..whole(queue) };
        assert_eq!(page(self.disk.fetch(&fetch).unwrap()), page(self.model.fetch(&fetch)));
        let lifetimes = self.disk.lifetimes(fetch.queue, start, 30).unwrap();
        assert_eq!(lifetimes, self.model.lifetimes(fetch.queue, start, 30).unwrap());
    }

    fn settled_image(&mut self) -> Image {
        self.disk.upkeep.finish_checkpoint();
        self.disk.upkeep.finish_merge();
        Image::of(self.directory.path())
    }

    /// The files after a crash in the middle of a checkpoint: before the manifest was replaced,
    /// or before the old journal was deleted.
    fn image_amid_checkpoint(&mut self) -> Image {
        let before = self.settled_image();
        self.disk.checkpoint(self.shards.random.u64(..9000));
        self.commit();
        let after = self.settled_image();
        let old_manifest = before.part("index/manifest");
        let both = before.overlaid(after);
        if self.shards.random.bool() { both.overlaid(old_manifest) } else { both }
    }

    fn reopen(&mut self, image: &Image) {
        self.directory = image.restore();
        let (disk, recovered) = Disk::open(self.directory.path()).unwrap();
        assert_eq!(recovered, self.model.recover());
        self.model.mark_sizes_reported();
        self.disk = disk;
        for queue in 0..=self.shards.last_queue {
            assert_eq!(self.disk.entries(queue), page(self.model.fetch(&whole(queue))).0);
        }
        self.shards.restart(&recovered);
    }

    /// A snapshot is read only after the store has moved on.
    fn compare_snapshot(&mut self) {
        let snapshot = self.disk.snapshot_source().take().unwrap();
        let queues = 0..=self.shards.last_queue;
        let entries = |queue| page(self.model.fetch(&whole(queue))).0;
        let expected = (self.model.recover(), Vec::from_iter(queues.clone().map(entries)));
        self.commit();
        self.disk.checkpoint(0);
        self.disk.reclaim();

        let directory = tempdir().unwrap();
        restore(snapshot, &directory.path().join("copy"));
        let (mut copy, recovered) = Disk::open(&directory.path().join("copy")).unwrap();
        assert_eq!((recovered, Vec::from_iter(queues.map(|queue| copy.entries(queue)))), expected);
    }

    fn step(&mut self) {
        self.commit();
        let random = &mut self.shards.random;
        match random.u8(..40) {
            0..8 => {
                self.disk.begin_checkpoint(random.choice([0, 3000, 30_000]).unwrap()).unwrap();
                self.sync_while_applying();
            }
            8..10 => self.disk.begin_merge(Merge::Reclaim { is_thorough: random.bool() }),
            10..12 => {
                self.disk.upkeep.finish_merge();
                let from = random.usize(..=self.disk.index.view().tables.len());
                self.disk.begin_merge(Merge::Newest { from });
            }
            12 => {
                let image = self.settled_image();
                self.reopen(&image);
            }
            13 => {
                let image = self.image_amid_checkpoint();
                self.reopen(&image);
            }
            14 => {
                self.disk.close().unwrap();
                self.reopen(&Image::of(self.directory.path()));
            }
            15 => self.run_short_of_room(),
            16 => {
                self.run_short_of_room();
                self.commit();
                self.reopen(&Image::of(self.directory.path()));
            }
            17 => self.compare_snapshot(),
            18 => {
                // The journal's next segment is made, and not yet entered.
                self.disk.begin_checkpoint(random.u64(..9000)).unwrap();
                self.compare_snapshot();
            }
            _ => {}
        }
        (0..3).for_each(|_| self.compare_page());
    }
}

#[test]
fn the_disk_store_answers_as_the_memory_store_does_across_checkpoints_merges_and_crashes() {
    let seeds = std::env::var("RINGMQ_SEEDS").map_or(12, |count| count.parse().unwrap());
    for seed in 0..seeds {
        println!("seed {seed}");
        let directory = tempdir().unwrap();
        let (random, queues) = (Rng::with_seed(seed), BTreeMap::new());
        let mut trial = Trial {
            shards: Shards { random, queues, last_queue: 0, last_message: 100 },
            model: MemoryStore::default(),
            disk: Disk::open(directory.path()).unwrap().0,
            directory,
        };
        (0..250).for_each(|_| trial.step());
        trial.commit();
        let image = trial.settled_image();
        trial.reopen(&image);
    }
}
