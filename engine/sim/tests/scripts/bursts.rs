//! Messages that are delivered together must look as if each had been delivered alone.

use ringmq_broker::Tuning;
use ringmq_codec::{Packet, PacketId, PropertyId, PropertyList, Subscribe, SubscriptionOptions};
use ringmq_model::{ByteSize, Counter};

use super::*;

const ALWAYS: usize = 1;
const NEVER: usize = usize::MAX;

fn cluster_bursting(burst_subscribers_min: usize, settings: MqttSettings) -> Machine {
    let tuning = Tuning { burst_subscribers_min, ..Tuning::default() };
    Machine::new(Setup { tuning, settings, ..default_setup(4) })
}

/// Subscribers of `t/#` on one shard, each with something that shapes its packets.
fn mixed_audience(machine: &mut Machine, shard: u8) -> Vec<SocketId> {
    let named = |name| login(machine, shard, name);
    let logins = [
        (named("plain"), QOS_0),
        (named("once"), QOS_1),
        (named("exact"), QOS_2),
        (mqtt3(named("old")), QOS_0),
        (mqtt3(named("old-once")), QOS_1),
        (named("stored").lasting(60), QOS_0),
        (named("narrow").with(PropertyId::ReceiveMaximum, 3), QOS_1),
        (named("small").with(PropertyId::MaximumPacketSize, 60), QOS_1),
        (named("aliased").with(PropertyId::TopicAliasMaximum, 1), QOS_0),
    ];
    let mut sockets = logins.map(|(login, qos)| subscriber(machine, &login, "t/#", qos)).to_vec();

    let mut identifier = PropertyList::default();
    identifier.integer(PropertyId::SubscriptionIdentifier, 7);
    let subscribe = Subscribe {
        id: PacketId::FIRST,
        properties: identifier.as_properties(),
        filters: vec![("t/#", QOS_1.into())],
    };
    sockets.push(client(machine, shard, "numbered"));
    machine.send(sockets[sockets.len() - 1], &Packet::Subscribe(subscribe));
    sockets
}

/// What each client gets from one write of many kinds of message, and the counts of it.
fn mixed_write(burst_subscribers_min: usize) -> (Vec<Vec<Publication>>, [u64; 5]) {
    let mut machine = cluster_bursting(burst_subscribers_min, MqttSettings::default());
    let mut sockets = [1, 2].map(|shard| mixed_audience(&mut machine, shard)).concat();
    let publisher = client(&mut machine, 1, "publisher");
    let no_local = SubscriptionOptions { no_local: true, ..QOS_1.into() };
    machine.send_subscribe(publisher, "t/#", no_local);
    machine.subscribe(sockets[0], "t/overlap", QOS_1);
    machine.subscribe(sockets[1], "$share/group/t/shared", QOS_1);

    for number in 0..120 {
        let topic = ["t/a", "t/a", "t/b", "t/a", "t/a", "t/overlap", "t/shared"][number % 7];
        let payload = format!("{number:<width$}", width = [4, 4, 80, 4, 5000][number / 3 % 5]);
        let publish = Publication::new(topic, payload).at([QOS_0, QOS_1, QOS_2][number / 10 % 3]);
        machine.publish(publisher, publish.with(PropertyId::MessageExpiryInterval, 60));
        if number == 60 {
            machine.send_subscribe(publisher, "t/#", QOS_0.into());
        }
    }
    sockets.push(publisher);
    let publications = sockets.iter().map(|&socket| machine.drain(socket)).collect();
    let counters = machine.counters();
    use Counter::*;
    (
        publications,
        [Qos0Sent, Qos1Sent, Qos2Sent, DroppedTooLarge, DroppedNoLocal].map(|at| counters[at]),
    )
}

#[test]
fn no_subscriber_can_tell_a_burst_from_single_messages() {
    let (publications, counts) = mixed_write(NEVER);
    assert_eq!(publications[0].len(), 120);
    assert!(counts.iter().all(|&count| count > 0));
    assert_eq!(mixed_write(ALWAYS), (publications, counts));
}

#[test]
fn many_bursts_do_not_overflow_a_slow_reader_within_its_grace() {
    let settings = MqttSettings { max_client_queue_size: ByteSize(64 << 10), ..Default::default() };
    let mut machine = cluster_bursting(ALWAYS, settings);
    let slow = login(&machine, 1, "slow");
    let slow = subscriber(&mut machine, &slow, "t", QOS_0);
    let publishers: Vec<_> =
        (0..20).map(|number| client(&mut machine, 1, &format!("publisher{number}-"))).collect();
    machine[slow].has_stopped_reading = true;
    for &publisher in &publishers {
        (0..7).for_each(|_| machine.publish(publisher, Publication::new("t", " ".repeat(900))));
    }
    machine.settle();
    machine[slow].has_stopped_reading = false;
    assert_eq!(machine.drain(slow).len(), 20 * 7);
}
