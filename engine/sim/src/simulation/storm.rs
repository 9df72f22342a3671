//! The actions of a storm.

use std::sync::Arc;
use std::time::Duration;

use ringmq_broker::Shard;
use ringmq_codec::PropertyId;
use ringmq_model::{Call, Mqtt3Responder, ShardId, SyncRequest};

use super::world::{Action, REQUEST_TOPICS};
use super::{LATE_REPLY_GRACE, Simulation, Stage};
use crate::history::{Kind, Request, Source};
use crate::{Input, Post};

impl Simulation {
    pub(super) fn act(&mut self, action: Action) {
        let Self { stage, clients } = self;
        let index = stage.dice.below(clients.len());
        let (shard, client) = (stage.any_shard(), &mut clients[index]);
        match action {
            Action::Turn => stage.turn(shard),
            Action::Transmit => client.read_some(stage),
            Action::Sync => stage.work_disk(),
            Action::Rush => self.rush(),
            Action::Wait => {
                let millis = stage.dice.pick(&[1, 1, 10, 10, 50, 200, 1000]);
                stage.cluster.skip(Duration::from_millis(millis));
                clients.iter_mut().for_each(|client| client.keep_alive(stage));
            }
            Action::Pause => {
                stage.cluster.pause(Duration::from_millis(stage.dice.pick(&[500, 4000, 20_000])));
            }
            Action::StepClock => {
                const DAY: i64 = 86_400_000;
                stage.cluster.step_wall_clock(stage.dice.pick(&[-DAY, -2000, 2000, DAY]));
            }
            Action::Connect if client.is_connected() => {}
            Action::Connect | Action::TakeOver => client.connect(stage),
            Action::Publish => {
                (0..stage.dice.pick(&[1, 1, 1, 2, 3, 10])).for_each(|_| client.publish(stage));
            }
            Action::Subscribe => client.subscribe(stage),
            Action::Unsubscribe => client.unsubscribe(stage),
            Action::Respond => self.respond(index),
            Action::Leave => client.leave(stage),
            Action::StopReading => client.toggle_reading(stage),
            Action::Kick => client.be_kicked(stage),
            Action::PublishByApi => stage.publish_by_api(shard),
            Action::Request => self.request(shard),
            Action::HangUp => {
                let back = stage.dice.below(4);
                if let Some(request) = stage.history.requests.iter().nth_back(back) {
                    stage.cluster.hang_up_call(request.call);
                }
            }
            Action::Delay => stage.delay(shard),
            Action::Release => stage.cluster.release_all(),
            Action::FillStore => {
                stage.history.was_store_full = true;
                stage.cluster.disk.set_full(stage.dice.percent(50));
            }
            Action::Stop => stage.stop(),
            Action::CutPower => stage.cut_power(),
            Action::Ambush => self.ambush(shard),
        }
    }

    /// All that is not held runs at full speed, and so overtakes what it should have waited for.
    fn rush(&mut self) {
        for _ in 0..self.stage.dice.pick(&[1, 2, 4]) {
            self.stage.cluster.settle();
            for index in 0..self.clients.len() {
                self.clients[index].read_some(&mut self.stage);
                self.respond(index);
            }
        }
    }

    /// Some clients leave as others publish, and the power fails once they have their answers. One
    /// shard hears nothing meanwhile, so whatever was promised without it is lost.
    fn ambush(&mut self, shard: ShardId) {
        self.calm();
        let Self { stage, clients } = self;
        stage.cluster.stall(stage.dice.pick(&[shard, ShardId::RETAINED_SHARD]), true);
        for client in clients {
            if stage.dice.percent(50) {
                client.leave(stage);
            } else {
                (0..3).for_each(|_| client.publish(stage));
            }
        }
        self.rush();
        self.stage.cut_power();
    }

    /// A client acknowledges, or a device replies, perhaps through another client.
    fn respond(&mut self, device: usize) {
        let Self { stage, clients } = self;
        let other = stage.dice.below(clients.len());
        let count = stage.dice.pick(&[1, 2, usize::MAX]);
        clients[device].acknowledge(count, stage);
        let may_hand_over = [device, other].iter().all(|&index| clients[index].is_v5());
        if let Some(request) = clients[device].next_request() {
            let is_open = stage.history.requests[request].addressee.is_none();
            clients[if may_hand_over && is_open { other } else { device }].reply(request, stage);
        }
    }

    fn request(&mut self, shard: ShardId) {
        let Stage { cluster, history, dice, habits } = &mut self.stage;
        let (index, device) = (history.requests.len(), dice.below(self.clients.len()));
        let is_fresh = dice.percent(40);
        let response_topic = if is_fresh { format!("a/{index}") } else { "a/all".into() };
        let addressee = dice.percent(30).then_some(device);
        let timeout = Duration::from_millis(dice.pick(&[1, 20, 300, 3000, 90_000, 90_000, 90_000]));
        let post = Post::new(REQUEST_TOPICS[device % REQUEST_TOPICS.len()], format!("?{index}"))
            .at(dice.weighted(&habits.qos))
            .with_text(PropertyId::ResponseTopic, &response_topic)
            .with_text(PropertyId::CorrelationData, &index.to_string());
        let request = SyncRequest {
            message: post.to_message(),
            client_id: addressee.map(|device| self.clients[device].id.as_str().into()),
            wait_for_subscriber: dice.percent(30),
            timeout,
            reply_size_max: dice.pick(&[100, 1 << 16, 1 << 16]),
            late_reply_grace: LATE_REPLY_GRACE,
            // On a shared topic, `Any` lets devices answer for each other.
            mqtt3_responder: if is_fresh && dice.percent(50) {
                Mqtt3Responder::Any
            } else {
                Mqtt3Responder::Receiver
            },
        };
        let (deadline, call) =
            (cluster.now() + timeout, cluster.call(shard, Call::Request(Arc::new(request))));
        let (device, reply) = (None, None);
        history.requests.push(Request { call, response_topic, addressee, deadline, device, reply });
    }
}

impl Stage {
    fn any_shard(&mut self) -> ShardId {
        ShardId(self.dice.below(self.cluster.setup().topology.shard_count()) as u8)
    }

    /// Turns the first shard from `first` on that has work, with some of what waits for it.
    fn turn(&mut self, first: ShardId) {
        let shards = self.cluster.shard_ids().skip(first.index()).chain(self.cluster.shard_ids());
        let work = shards.filter(|&shard| !self.cluster.is_stalled(shard)).find_map(|shard| {
            let inputs = self.cluster.inputs(shard);
            (!inputs.is_empty() || self.cluster.is_due(shard)).then_some((shard, inputs))
        });
        let Some((shard, mut inputs)) = work else { return };
        self.dice.shuffle(&mut inputs);
        if self.dice.percent(50) {
            inputs.truncate(1 + self.dice.below(inputs.len() + 1));
        }
        for input in &mut inputs {
            if let Input::Read(_, len) = input
                && self.dice.percent(20)
            {
                *len = 1 + self.dice.below(60);
            }
        }
        self.cluster.turn(shard, &inputs);
    }

    fn work_disk(&mut self) {
        self.cluster.disk.sync(self.dice.pick(&[1, 3, usize::MAX]));
        self.cluster.disk.read(self.dice.pick(&[0, 1, usize::MAX]));
    }

    fn delay(&mut self, shard: ShardId) {
        match (self.dice.below(5), self.any_shard()) {
            (0, _) => self.cluster.stall(shard, true),
            (1, _) => self.cluster.disk.is_held = true,
            (_, to) => self.cluster.hold_link(shard, to, true),
        }
    }

    fn publish_by_api(&mut self, shard: ShardId) {
        let source = Source::Api(shard, self.history.restarts.len());
        let mut message = self.compose(source, Kind::Publish, true);
        (message.sent, message.expiry_seconds) = (Some(self.cluster.moment()), None);
        let index = self.history.add_message(message);
        let message = self.copy_of(index, (0, index)).1.to_message();
        let call = self.cluster.call(shard, Call::Publish { message, client_id: "api" });
        self.history.posted.push((call, index));
    }

    /// The shards hear of the stop one by one, and go on until all are settled at once.
    fn stop(&mut self) {
        const STEPS_MAX: usize = 100_000;
        self.cluster.trace(format_args!("stop"));
        self.cluster.release_all();
        let mut running: Vec<_> = self.cluster.shard_ids().collect();
        self.dice.shuffle(&mut running);
        let has_stopped = (0..STEPS_MAX).any(|_| {
            match (self.dice.below(4), self.any_shard()) {
                (0, _) => self.work_disk(),
                (1, _) => {
                    running.pop().inspect(|&shard| self.cluster.visit(shard, Shard::handle_stop));
                }
                (_, shard) => self.turn(shard),
            }
            running.is_empty() && self.cluster.is_settled()
        });
        assert!(has_stopped, "the stop never ends");
        self.restart(usize::MAX);
    }

    fn cut_power(&mut self) {
        let kept_count = self.dice.below(self.cluster.disk.unsynced_count() + 1);
        self.restart(kept_count);
        self.history.power_cuts.extend(self.history.restarts.last());
    }

    fn restart(&mut self, kept_count: usize) {
        let downtime = Duration::from_millis(self.dice.pick(&[0, 100, 3000]));
        self.cluster.restart(self.dice.topology(), kept_count, downtime);
        self.history.restarts.push(self.cluster.moment());
    }
}
