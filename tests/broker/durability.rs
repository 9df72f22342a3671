//! What survives a restart, and what happens when the store is full.

use std::collections::HashSet;

use ringmq_codec::{AckKind, PacketId, PropertyId, ReasonCode, Version};

use crate::limits::{bulky, peak_memory, receive_bulky};
use crate::retained::retain_many;
use crate::sessions::let_a_second_and_a_half_pass;
use crate::support::{Broker, Incoming, Message, assert_contains, park, wait_until};

#[test]
fn sessions_queues_and_retained_messages_survive_on_any_shard_count() {
    let mut broker = Broker::start();
    let device = |broker: &Broker, n| broker.client(&format!("device{n}")).persistent();
    (0..10).for_each(|n| park(&device(&broker, n), "news/#"));
    retain_many(&mut broker.connect("publisher"), 1000, "value");
    for (shard_count, is_crash) in [(1, true), (3, false), (8, true), (2, false)] {
        let mut publisher = broker.connect("publisher");
        publisher.publish(Message::new("news/a", "before").user_property("k", "v"));
        publisher.publish(Message::new("news/b", "exactly once").qos(2));
        broker = if is_crash { broker.crash() } else { broker.stop() }.shards(shard_count).start();

        broker.connect("publisher").publish(Message::new("news/a", "end").qos(2));
        for n in 0..10 {
            let mut device = device(&broker, n).connect();
            assert!(device.session_present);
            assert_eq!(device.receive_until_end(), ["before", "exactly once"]);
            // SUBACK follows a sync, which also covers the acknowledgements before it.
            device.subscribe(&format!("synced/{shard_count}"));
            device.disconnect();
        }
        let mut reader = broker.connect("reader");
        reader.subscribe("many/+");
        assert_eq!((0..1000).map(|_| reader.receive().topic).collect::<HashSet<_>>().len(), 1000);
    }
}

#[test]
fn an_unfinished_qos_2_publish_is_not_delivered_again_after_a_crash() {
    let broker = Broker::start();
    park(&broker.client("device").persistent(), "t");
    let id = PacketId::FIRST;
    let message = Message { id: Some(id), ..Message::new("t", "once").qos(2) };
    let mut publisher = broker.client("publisher").persistent().connect();
    publisher.send_message(&message);
    publisher.expect_ack(AckKind::PubRec, id);

    let broker = broker.crash().shards(2).start();
    let mut publisher = broker.client("publisher").persistent().connect();
    publisher.publish(Message { dup: true, ..message });
    publisher.publish(Message::new("t", "end"));
    assert_eq!(broker.client("device").persistent().connect().receive_until_end(), ["once"]);
}

#[test]
fn a_groups_backlog_and_a_pending_will_survive_a_crash() {
    let broker = Broker::start();
    park(&broker.client("member").persistent(), "$share/g/jobs");
    broker.connect("publisher").publish(Message::new("jobs", "job"));
    let will = Message::new("jobs", "will").with_integer(PropertyId::WillDelayInterval, 1);
    let mut device = broker.client("device").persistent().will(will).connect();
    device.subscribe("commands");

    let broker = broker.crash().shards(3).start();
    let mut member = broker.client("member").persistent().connect();
    assert_eq!([member.receive().text(), member.receive().text()], ["job", "will"]);
}

#[test]
fn expiry_counts_while_the_broker_is_down() {
    let broker = Broker::start();
    park(&broker.client("lasting").persistent(), "t");
    park(&broker.client("brief").with_integer(PropertyId::SessionExpiryInterval, 1), "t");
    let mut publisher = broker.connect("publisher");
    publisher.publish(Message::new("t", "x").with_integer(PropertyId::MessageExpiryInterval, 1));
    publisher.publish(Message::new("t", "end"));
    let stopped = broker.stop();
    let_a_second_and_a_half_pass(&Broker::launcher().shards(1).start());

    let broker = stopped.start();
    assert!(!broker.client("brief").resume().connect().session_present);
    assert!(broker.client("lasting").persistent().connect().receive_until_end().is_empty());
}

#[test]
fn periodic_mode_keeps_everything_over_a_stop_and_memory_mode_nothing() {
    for (mode, is_kept) in [("periodic", true), ("memory", false)] {
        let broker = Broker::launcher().set(&format!("store.mode={mode}")).start();
        park(&broker.client("device").persistent(), "t");
        broker.connect("publisher").publish(Message::new("t", "x"));
        let broker = broker.stop().start();
        let mut device = broker.client("device").persistent().connect();
        assert_eq!(device.session_present, is_kept, "{mode}");
        broker.connect("publisher").publish(Message::new("t", "y"));
        if is_kept {
            assert_eq!(device.receive().text(), "x");
        }
    }
}

#[test]
fn a_backlog_larger_than_memory_streams_back_in_order() {
    const COUNT: usize = 6 << 10;
    let broker = Broker::launcher().shards(2).start();
    let login = broker.client("device").persistent();
    park(&login, "t");
    let mut publisher = broker.connect("publisher");
    for start in (0..COUNT).step_by(32) {
        let ids: Vec<_> = (start..start + 32)
            .filter_map(|number| publisher.send_message(&bulky("t", number)))
            .collect();
        for id in ids {
            assert_eq!(publisher.expect_ack(AckKind::PubAck, id), ReasonCode::SUCCESS);
        }
    }
    receive_bulky(&mut login.connect(), COUNT);
    assert!(peak_memory(&broker) < 256, "{} MiB for 384 MiB of messages", peak_memory(&broker));
}

#[test]
fn a_full_store_refuses_loses_nothing_and_recovers_by_itself() {
    let broker = Broker::launcher().set("store.max_size=8MB").start();
    let login = broker.client("device").persistent();
    park(&login, "stored");
    let mut publisher = broker.connect("publisher");
    let mut codes = (0..2000).map(|number| publisher.try_publish(bulky("stored", number)));
    let (accepted, code) = codes.by_ref().enumerate().find(|(_, code)| code.is_error()).unwrap();
    assert_eq!(code, ReasonCode::QUOTA_EXCEEDED);
    assert!(accepted > 0);

    let mut old = broker.client("old").version(Version::V311).connect();
    old.send_message(&bulky("stored", 0));
    assert_eq!(old.next(), Incoming::Closed);
    publisher.subscribe("live");
    publisher.publish(Message::new("live", "needs no store"));
    assert_eq!(publisher.receive().text(), "needs no store");

    let mut device = login.connect();
    receive_bulky(&mut device, accepted);
    wait_until("room in the store", || {
        !publisher.try_publish(Message::new("stored", "end")).is_error()
    });
    assert_eq!(device.receive().text(), "end");
}

#[test]
fn a_second_broker_on_the_directory_is_refused_and_disturbs_nothing() {
    let launcher = Broker::launcher();
    let broker = launcher.clone().start();
    broker.connect("publisher").publish(Message::new("t", "kept").retained());
    for second in [launcher.clone(), launcher.set("store.mode=memory")] {
        let refusal = second.refusal();
        assert_contains(&refusal, "ringmq-data");
        assert_contains(&refusal, "another");
    }
    broker.ctl(&["status"]).success();
    let broker = broker.crash().start();
    let mut reader = broker.connect("reader");
    reader.subscribe("t");
    assert_eq!(reader.receive().text(), "kept");
}
