//! Shared subscriptions.

use std::collections::HashMap;

use ringmq_codec::{Packet, PacketId, Properties, ReasonCode, Subscribe, SubscriptionOptions};

use crate::support::{Broker, Client, Message, park};

pub fn members(broker: &Broker, count: usize, filter: &str) -> Vec<Client> {
    let members = (0..count).map(|n| {
        let mut member = broker.connect(&format!("member {n} of {filter}"));
        member.subscribe(filter);
        member.subscribe("end");
        member
    });
    members.collect()
}

/// What each member got of all that has been published and acknowledged.
pub fn shares(publisher: &mut Client, members: &mut [Client]) -> Vec<Vec<String>> {
    publisher.publish(Message::new("end", "end"));
    members.iter_mut().map(Client::receive_until_end).collect()
}

#[test]
fn each_message_goes_to_one_member_of_each_group() {
    let broker = Broker::start();
    let mut everyone = members(&broker, 5, "$share/a/jobs/+");
    everyone.extend(members(&broker, 2, "$share/b/jobs/+"));
    let mut publisher = broker.connect("publisher");
    let sent: Vec<_> = (0..100).map(|n| format!("{n:03}")).collect();
    sent.iter().for_each(|payload| publisher.publish(Message::new("jobs/new", payload)));
    let shares = shares(&mut publisher, &mut everyone);
    for group in [&shares[..5], &shares[5..]] {
        assert!(
            group.iter().all(|share| share.len().abs_diff(100 / group.len()) <= 5),
            "{group:?}"
        );
        let mut received = group.concat();
        received.sort();
        assert_eq!(received, sent);
    }
}

#[test]
fn hash_clientid_keeps_a_publisher_with_one_member() {
    let broker = Broker::launcher().set("mqtt.shared_subscription_strategy=hash_clientid").start();
    let mut members = members(&broker, 4, "$share/g/t");
    for n in 0..20 {
        let mut publisher = broker.connect(&format!("publisher{n}"));
        (0..5).for_each(|_| publisher.publish(Message::new("t", n.to_string())));
    }
    let shares = shares(&mut broker.connect("closer"), &mut members);
    let mut member_of = HashMap::new();
    for (member, share) in shares.iter().enumerate() {
        assert!(
            share.iter().all(|publisher| *member_of.entry(publisher).or_insert(member) == member)
        );
    }
    assert_eq!(shares.concat().len(), 100);
    assert!(shares.iter().filter(|share| !share.is_empty()).count() > 1);
}

#[test]
fn online_members_come_first() {
    let broker = Broker::start();
    (0..6).for_each(|n| park(&broker.client(&format!("away{n}")).persistent(), "$share/g/t"));
    let mut online = members(&broker, 1, "$share/g/t");
    let mut publisher = broker.connect("publisher");
    (0..30).for_each(|n| publisher.publish(Message::new("t", n.to_string())));
    assert_eq!(shares(&mut publisher, &mut online)[0].len(), 30);
}

#[test]
fn what_is_sent_while_all_are_away_goes_to_whoever_returns() {
    let broker = Broker::start();
    let logins: Vec<_> =
        (0..6).map(|n| broker.client(&format!("member{n}")).persistent()).collect();
    logins.iter().for_each(|login| park(login, "$share/g/t"));
    let mut publisher = broker.connect("publisher");
    for login in &logins {
        for payload in ["1", "2", "3", "end"] {
            publisher.publish(Message::new("t", payload));
        }
        let mut member = login.connect();
        assert_eq!(member.receive_until_end(), ["1", "2", "3"]);
        member.disconnect();
    }
}

#[test]
fn an_unacknowledged_message_moves_on_when_its_members_session_ends() {
    let broker = Broker::start();
    let mut publisher = broker.connect("publisher");
    let mut holder = broker.connect("member");
    holder.subscribe("$share/g/t");
    publisher.publish(Message::new("t", "job"));
    for n in 0..6 {
        assert_eq!(holder.receive_unacknowledged().text(), "job");
        let mut successor = broker.connect(&format!("member{n}"));
        successor.subscribe("$share/g/t");
        holder = successor;
    }
    assert_eq!(holder.receive().text(), "job");
}

#[test]
fn a_shared_subscription_gets_no_retained_message_and_may_not_be_no_local() {
    let broker = Broker::start();
    let mut publisher = broker.connect("publisher");
    publisher.publish(Message::new("t", "old").retained());
    let mut members = members(&broker, 1, "$share/g/t");
    assert!(shares(&mut publisher, &mut members)[0].is_empty());

    let filters =
        vec![("$share/g/t", SubscriptionOptions { no_local: true, ..Default::default() })];
    let properties = Properties::default();
    publisher.send(Packet::Subscribe(Subscribe { id: PacketId::FIRST, properties, filters }));
    publisher.expect_disconnect(ReasonCode::PROTOCOL_ERROR);
}
