//! Packets, garbage, calls, time and restarts into one to three shards. All that they send must
//! decode, its cost must be in proportion, and once every client is gone they must hold nothing.

#![no_main]

mod bulk;
mod client;
mod cost;
mod script;
mod world;

use std::sync::Arc;
use std::time::Duration;

use libfuzzer_sys::fuzz_target;
use ringmq_broker::Shard;
use ringmq_codec::{Ack, AckKind, Packet, ReasonCode};
use ringmq_model::{Call, Clocks, Gauge, ShardId, Timestamp, WallTime};
use ringmq_store::MemoryStore;

use crate::script::{Limits, SOCKET_COUNT, Script, Socket, Step, Then};
use crate::world::World;

const START_MILLISECONDS: u64 = 1_000_000_000_000;
/// A script ends early at either of these, so that no input is slow.
const BULK_STEPS_MAX: usize = 4;
const TRAFFIC_BYTES_MAX: usize = 1 << 20;
/// Longer than any request or pause.
const LONG_WAIT_MILLISECONDS: u64 = 1_000_000;

fn send_packet(world: &mut World, socket: Socket, packet: Packet<'_>) {
    world.send(socket.0, |version| packet.to_vec(version));
}

fn take_step(world: &mut World, step: Step<'_>, limits: Limits) {
    match step {
        Step::Connect(socket, login) => world.connect(socket.0, &login),
        Step::Subscribe(socket, wish) => world.send(socket.0, |version| wish.encode(version)),
        Step::Unsubscribe(socket, filter) => send_packet(world, socket, filter.unsubscribe()),
        Step::Publish(socket, publication, burst) => world.send_many(socket.0, |version| {
            (0..[1, 2, 6][burst.0]).map(|number| publication.encode(version, number)).collect()
        }),
        Step::Acknowledge { socket, which, refuses } => {
            let client = world.sockets[socket.0].as_mut();
            if let Some(client) = client.filter(|client| which.0 < client.owed.len()) {
                let mut ack = client.owed.remove(which.0);
                if refuses && matches!(ack.kind, AckKind::PubAck | AckKind::PubRec) {
                    ack.notice.code = ReasonCode::UNSPECIFIED_ERROR;
                }
                send_packet(world, socket, Packet::Ack(ack));
            }
        }
        Step::AcknowledgeAll(socket) => {
            let owed = world.sockets[socket.0].as_mut().map(|it| std::mem::take(&mut it.owed));
            owed.into_iter().flatten().for_each(|ack| send_packet(world, socket, Packet::Ack(ack)));
        }
        Step::StrayAck(socket, kind, id) => {
            send_packet(world, socket, Packet::Ack(Ack::new(kind.0, id.id(), ReasonCode::SUCCESS)));
        }
        Step::Ping(socket) => send_packet(world, socket, Packet::PingReq),
        Step::Disconnect { socket, keeps_will, expiry } => {
            world.send(socket.0, |version| script::disconnect(version, keeps_will, expiry));
        }
        Step::Garbage(socket, noise) => world.send(socket.0, |_| noise.0.to_vec()),
        Step::Bulk(socket, bulk) => {
            world.meter.note_input(bulk.aliased_bytes());
            world.send_many(socket.0, |version| bulk.encode(version));
        }
        Step::HangUp(socket) => world.hang_up(socket.0),
        Step::ToggleStall(socket) => {
            world.sockets[socket.0].iter_mut().for_each(|client| client.is_stalled ^= true);
        }
        Step::Request(shard, request) => {
            if let Some(request) = request.build() {
                world.call(shard.0, Call::Request(Arc::new(request)));
            }
        }
        Step::PublishByCall(shard, content) => {
            if let Some(message) = content.message() {
                world.call(shard.0, Call::Publish { message, client_id: "http" });
            }
        }
        Step::AbandonCall(which) => world.abandon_call(which.0),
        Step::Kick(client_id) => {
            let home = world.setup.topology.home_of(client_id.0).index();
            world.on_shard(home, |shard| shard.kick(client_id.0));
            world.call(home, Call::Sync);
        }
        Step::DeleteRetained(topic) => {
            world.on_shard(ShardId::RETAINED_SHARD.index(), |it| {
                it.delete_retained(topic.0.as_bytes())
            });
            world.call(ShardId::RETAINED_SHARD.index(), Call::Sync);
        }
        Step::Wait(time) => world.wait(time.0),
        Step::Pause(time) => world.advance_clocks(time.0, 0, Duration::ZERO),
        Step::SetWallClock(step) => world.advance_clocks(0, step.0, Duration::ZERO),
        Step::DeliverBatch { from, to } => _ = world.deliver_batch(from.0, to.0),
        Step::SyncOneCommit => _ = world.sync_one_commit(),
        Step::ToggleStoreFull => world.set_store_full(!world.is_store_full),
        Step::Restart { other_shards, is_crash } => {
            if !is_crash {
                stop(world);
            }
            let store = std::mem::take(&mut world.store);
            let clocks = Clocks::start(world.clocks.steady, world.clocks.wall);
            *world = World::new(1 + other_shards.0, limits, store, clocks);
        }
    }
}

fn assert_all_ends(world: &mut World) {
    world.settle();
    assert!(world.sockets.iter().all(Option::is_none), "still open: {:?}", world.sockets);
    assert!(world.calls.is_empty(), "unanswered: {:?}", world.calls);
}

fn stop(world: &mut World) {
    world.on_all_shards(Shard::handle_stop);
    assert_all_ends(world);
    assert!(world.shards.iter().all(Shard::is_settled), "a shard does not settle");
    world.meter.assert_in_proportion(&world.shards);
}

fn wind_down(world: &mut World) {
    (0..SOCKET_COUNT).for_each(|socket| world.hang_up(socket));
    // A paused client's last packets are still handled, each after a wait of its own.
    for _ in 0..1000 {
        world.settle();
        world.wait(LONG_WAIT_MILLISECONDS);
        if world.sockets.iter().all(Option::is_none) {
            break;
        }
    }
    assert_all_ends(world);
    world.on_all_shards(|shard| {
        let mut client_ids = Vec::new();
        shard.scan_clients(0, usize::MAX, |client| client_ids.push(client.client_id));
        client_ids.iter().for_each(|client_id| assert!(shard.kick(client_id)));
    });
    assert_all_ends(world);
    for (gauge, value) in world.shards.iter().flat_map(|it| Vec::from_iter(it.gauges().iter())) {
        assert!(value == 0 || gauge == Gauge::Retained, "{gauge:?} is left at {value}");
    }
    world.wait(LONG_WAIT_MILLISECONDS);
    world.settle();
    assert!(world.shards.iter().all(Shard::is_vacant), "a shard still holds something");
    assert_eq!(world.store.recover().queues, [], "queues are left in the store");
    stop(world);
}

fuzz_target!(|script: Script<'_>| {
    let Script { other_shards, limits, steps } = script;
    let clocks = Clocks::start(Timestamp(START_MILLISECONDS), WallTime(START_MILLISECONDS));
    let mut world = World::new(1 + other_shards.0, limits, MemoryStore::default(), clocks);
    let mut bulk_steps = 0;
    for (step, then) in steps {
        bulk_steps += usize::from(matches!(step, Step::Bulk(..)));
        if bulk_steps > BULK_STEPS_MAX || world.meter.bytes() > TRAFFIC_BYTES_MAX {
            break;
        }
        take_step(&mut world, step, limits);
        match then {
            Then::Settle => world.settle(),
            Then::Turn => world.turn(),
            Then::Continue => {}
        }
    }
    wind_down(&mut world);
});
