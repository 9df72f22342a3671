//! `kill -9` at random moments under load, with clients that keep their QoS state as devices do.
//!
//! `RINGMQ_CRASH_ROUNDS` sets the number of kills. `RINGMQ_CRASH_SEED` sets their moments and the
//! shard counts; the kernel's scheduling is not replayed.

use std::collections::{HashSet, VecDeque};
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;
use std::{env, thread};

use ringmq_codec::{AckKind, PacketId, QoS, ReasonCode, Version};

use crate::support::{Broker, Client, Incoming, Login, Message, park, wait_until};

const WINDOW: usize = 16;
const PUBLISHER_COUNT: usize = 6;
const SUBSCRIBER_COUNT: usize = 4;

fn login(address: SocketAddr, role: &str, index: usize) -> Login {
    let version = if index.is_multiple_of(3) { Version::V311 } else { Version::V5 };
    Login::new(address, &format!("{role}{index}")).version(version).persistent()
}

/// Half of the publishers use QoS 2, and the last two retain.
fn qos_of(publisher: usize) -> QoS {
    if publisher.is_multiple_of(2) { QoS::AtLeastOnce } else { QoS::ExactlyOnce }
}

fn retains(publisher: usize) -> bool {
    publisher + 2 >= PUBLISHER_COUNT
}

struct Unfinished {
    message: Message,
    is_released: bool,
}

/// Publishes 0, 1, 2... on `load/<index>`.
struct Publisher {
    index: usize,
    sent_count: u64,
    acknowledged_count: u64,
    next_id: PacketId,
    unfinished: VecDeque<Unfinished>,
}

impl Publisher {
    fn new(index: usize) -> Self {
        let (next_id, unfinished) = (PacketId::FIRST, VecDeque::new());
        Self { index, sent_count: 0, acknowledged_count: 0, next_id, unfinished }
    }

    /// Runs until the broker is gone, or until `count` messages are through.
    fn run(&mut self, mut client: Client, count: u64, progress: &AtomicU64) {
        for Unfinished { message, is_released } in &mut self.unfinished {
            message.dup = true;
            if *is_released {
                client.send_ack(AckKind::PubRel, message.id.unwrap());
            } else {
                client.send_message(message);
            }
        }
        while self.sent_count < count || !self.unfinished.is_empty() {
            while self.sent_count < count && self.unfinished.len() < WINDOW {
                self.send_next(&mut client);
            }
            match client.next() {
                Incoming::Ack(kind, id, code) => self.handle_ack(&mut client, kind, id, code),
                Incoming::Closed => return,
                other => panic!("publisher {} got {other:?}: {}", self.index, client.reason),
            }
            progress.fetch_add(1, Ordering::Relaxed);
        }
    }

    fn send_next(&mut self, client: &mut Client) {
        let message = Message {
            qos: qos_of(self.index),
            retain: retains(self.index),
            id: Some(self.next_id),
            ..Message::new(&format!("load/{}", self.index), self.sent_count.to_string())
        };
        client.send_message(&message);
        self.unfinished.push_back(Unfinished { message, is_released: false });
        self.next_id = self.next_id.next();
        self.sent_count += 1;
    }

    fn handle_ack(&mut self, client: &mut Client, kind: AckKind, id: PacketId, code: ReasonCode) {
        let place = self.unfinished.iter().position(|entry| entry.message.id == Some(id)).unwrap();
        // PUBCOMP for a resent PUBREL may say that the id is already forgotten.
        if kind != AckKind::PubComp {
            assert_eq!(code, ReasonCode::SUCCESS);
            let number: u64 = self.unfinished[place].message.text().parse().unwrap();
            assert_eq!(number, self.acknowledged_count, "acknowledgements keep their order");
            self.acknowledged_count += 1;
        }
        if kind == AckKind::PubRec {
            self.unfinished[place].is_released = true;
            client.send_ack(AckKind::PubRel, id);
        } else {
            self.unfinished.remove(place);
        }
    }
}

/// Checks each message as it comes: no gap, and at QoS 2 no repeat.
#[derive(Default)]
struct Subscriber {
    expected: [u64; PUBLISHER_COUNT],
    unreleased: HashSet<PacketId>,
}

impl Subscriber {
    /// Runs until the broker is gone or a message says `end`, and tells whether one did.
    fn run(&mut self, mut client: Client) -> bool {
        assert!(client.session_present);
        loop {
            match client.next() {
                Incoming::Message(message) if message.text() == "end" => return true,
                Incoming::Message(message) => {
                    let (id, is_qos_2) = (message.id.unwrap(), message.qos == QoS::ExactlyOnce);
                    if !is_qos_2 || self.unreleased.insert(id) {
                        self.check(&message);
                    }
                    client.send_ack(if is_qos_2 { AckKind::PubRec } else { AckKind::PubAck }, id);
                }
                Incoming::Ack(AckKind::PubRel, id, _) => {
                    self.unreleased.remove(&id);
                    client.send_ack(AckKind::PubComp, id);
                }
                Incoming::Closed => return false,
                other => panic!("a subscriber got {other:?}: {}", client.reason),
            }
        }
    }

    fn check(&mut self, message: &Message) {
        let publisher: usize = message.topic["load/".len()..].parse().unwrap();
        let (number, expected) =
            (message.text().parse::<u64>().unwrap(), &mut self.expected[publisher]);
        assert_eq!(message.qos, qos_of(publisher));
        assert!(number <= *expected, "{expected} is lost or late: got {message:?}");
        if number == *expected {
            *expected += 1;
        } else {
            assert_eq!(message.qos, QoS::AtLeastOnce, "{message:?} came twice");
        }
    }
}

fn check_retained(broker: &Broker, publishers: &[Publisher]) {
    let has_retained =
        |publisher: &&Publisher| retains(publisher.index) && publisher.acknowledged_count > 0;
    for publisher in publishers.iter().filter(has_retained) {
        let mut reader = broker.connect("reader");
        reader.subscribe(&format!("load/{}", publisher.index));
        let number: u64 = reader.receive().text().parse().unwrap();
        let allowed = publisher.acknowledged_count - 1..publisher.sent_count;
        assert!(allowed.contains(&number), "{number} is retained, not one of {allowed:?}");
    }
}

fn setting(name: &str) -> Option<u64> {
    env::var(name).ok().map(|value| value.parse().expect("a number"))
}

#[test]
fn nothing_acknowledged_is_lost_repeated_or_reordered_by_kill_9() {
    let seed = setting("RINGMQ_CRASH_SEED").unwrap_or(1);
    let mut random = fastrand::Rng::with_seed(seed);
    let mut publishers: Vec<_> = (0..PUBLISHER_COUNT).map(Publisher::new).collect();
    let mut subscribers: [Subscriber; SUBSCRIBER_COUNT] = Default::default();
    let mut broker = Broker::start();
    (0..SUBSCRIBER_COUNT).for_each(|n| park(&login(broker.listener(0), "subscriber", n), "load/#"));

    for round in 0..setting("RINGMQ_CRASH_ROUNDS").unwrap_or(8) {
        println!("seed {seed}, round {round}");
        let (address, progress) = (broker.listener(0), &AtomicU64::new(0));
        let crashed = thread::scope(|scope| {
            // Some subscribers stay away, so that they resume with a backlog on disk.
            for (n, subscriber) in subscribers.iter_mut().enumerate().filter(|_| random.u8(..4) > 0)
            {
                let client = login(address, "subscriber", n).connect();
                scope.spawn(move || subscriber.run(client));
            }
            for publisher in &mut publishers {
                let client = login(address, "publisher", publisher.index).connect();
                scope.spawn(move || publisher.run(client, u64::MAX, progress));
            }
            let moment = random.u64(..4000);
            wait_until("the load to run", || progress.load(Ordering::Relaxed) >= moment);
            thread::sleep(Duration::from_micros(random.u64(..5000)));
            broker.crash()
        });
        broker = crashed.shards(random.usize(1..=6)).start();
        check_retained(&broker, &publishers);
    }

    let address = broker.listener(0);
    for publisher in &mut publishers {
        let client = login(address, "publisher", publisher.index).connect();
        publisher.run(client, publisher.sent_count, &AtomicU64::new(0));
        assert_eq!(publisher.acknowledged_count, publisher.sent_count);
    }
    broker.connect("closer").publish(Message::new("load/end", "end"));
    let sent: Vec<_> = publishers.iter().map(|publisher| publisher.sent_count).collect();
    for (n, subscriber) in subscribers.iter_mut().enumerate() {
        assert!(subscriber.run(login(address, "subscriber", n).connect()));
        assert_eq!(subscriber.expected[..], sent, "subscriber {n}");
    }
    println!("every subscriber got all of {sent:?}");
}
