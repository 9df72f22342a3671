//! The actions of a busy phase.

use std::sync::Arc;
use std::time::Duration;

use ringmq_broker::Shard;
use ringmq_codec::{AckKind, PropertyId, QoS};
use ringmq_model::{Call, Mqtt3Responder, ShardId, SyncRequest};

use super::world::{Action, REQUEST_TOPICS};
use super::{Context, LATE_REPLY_GRACE, Simulation};
use crate::history::{Kind, Request, Source};
use crate::{Input, Login, Publication, Received};

impl Simulation {
    pub(super) fn act(&mut self, action: Action) {
        let Self { context, clients } = self;
        let index = context.random.below(clients.len());
        let (shard, client) = (context.any_shard(), &mut clients[index]);
        match action {
            Action::Turn => context.turn(shard),
            Action::Transmit => client.read_some(context),
            Action::Sync => context.work_disk(),
            Action::RunAhead => self.run_ahead(),
            Action::Wait => {
                let millis = context.random.pick(&[1, 1, 10, 10, 50, 200, 1000]);
                context.machine.skip(Duration::from_millis(millis));
                clients.iter_mut().for_each(|client| client.keep_alive(context));
            }
            Action::Pause => {
                context
                    .machine
                    .pause(Duration::from_millis(context.random.pick(&[500, 4000, 20_000])));
            }
            Action::StepClock => {
                const DAY: i64 = 86_400_000;
                context.machine.step_wall_clock(context.random.pick(&[-DAY, -2000, 2000, DAY]));
            }
            Action::Connect if client.is_connected() => {}
            Action::Connect | Action::TakeOver => client.connect(context),
            Action::Publish => {
                (0..context.random.pick(&[1, 1, 1, 2, 3, 10]))
                    .for_each(|_| client.publish(context));
            }
            Action::Subscribe => client.subscribe(context),
            Action::Unsubscribe => client.unsubscribe(context),
            Action::Respond => self.respond(index),
            Action::Leave => client.leave(context),
            Action::StopReading => client.toggle_reading(context),
            Action::Kick => client.be_kicked(context),
            Action::PublishByApi => context.publish_by_api(shard),
            Action::Request => self.request(shard),
            Action::HangUp => {
                let back = context.random.below(4);
                if let Some(request) = context.history.requests.iter().nth_back(back) {
                    context.machine.hang_up_call(request.call);
                }
            }
            Action::Delay => context.delay(shard),
            Action::Release => context.machine.release_all(),
            Action::FillStore => {
                context.history.was_store_full = true;
                context.machine.disk.set_full(context.random.percent(50));
            }
            Action::HoldDisk => self.pass_by_held_disk(),
            Action::Stop => context.stop(),
            Action::CutPower => context.cut_power(),
            Action::CutPowerAfterAcks => self.cut_power_after_acks(shard),
        }
    }

    /// All that is not held runs at full speed, and so overtakes what it should have waited for.
    fn run_ahead(&mut self) {
        for _ in 0..self.context.random.pick(&[1, 2, 4]) {
            self.context.machine.settle();
            for index in 0..self.clients.len() {
                self.clients[index].read_some(&mut self.context);
                self.respond(index);
            }
        }
    }

    /// Some clients leave as others publish, and the power fails once they have their answers. One
    /// shard hears nothing meanwhile, so whatever was promised without it is lost.
    fn cut_power_after_acks(&mut self, shard: ShardId) {
        self.quiet_phase();
        let Self { context, clients } = self;
        context.machine.stall(shard, true);
        for client in clients {
            if context.random.percent(50) {
                client.leave(context);
            } else {
                (0..3).for_each(|_| client.publish(context));
            }
        }
        self.run_ahead();
        self.context.cut_power();
    }

    /// The clients publish while the disk is held. Two bystanders that store nothing must get through
    /// meanwhile, and a message that is stored must wait.
    fn pass_by_held_disk(&mut self) {
        let Self { context, clients } = self;
        context.machine.release_all();
        context.machine.disk.is_held = true;
        clients.iter_mut().for_each(|client| (0..3).for_each(|_| client.publish(context)));
        let Context { machine, random, history, .. } = context;
        (0..2).for_each(|_| history.add_stranger());
        let [reader, writer] = ["reader", "writer"]
            .map(|name| machine.join(&Login::new(format!("{name}{}", random.below(100)))));
        // No filter that starts with a wildcard matches it.
        const TOPIC: &str = "$bystander/t";
        machine.subscribe(reader, random.pick(&[TOPIC, "$bystander/+"]), QoS::ExactlyOnce);
        for qos in [QoS::AtMostOnce, QoS::AtLeastOnce, QoS::ExactlyOnce] {
            machine.publish(writer, Publication::new(TOPIC, "x".repeat(300)).at(qos));
            let answers = machine.read(writer);
            assert_eq!(
                answers.len(),
                usize::from(qos.is_acknowledged()),
                "an answer waits for the disk"
            );
            answers
                .iter()
                .filter_map(Received::answer)
                .for_each(|(kind, id)| machine.acknowledge(writer, kind, id));
            assert_eq!(machine.drain(reader).len(), 1, "a delivery waits for the disk");
        }
        assert!(matches!(machine.read(writer)[..], [Received::Ack(AckKind::PubComp, ..)]));
        machine.publish(
            writer,
            Publication::new("$bystander/a/b", "").at(QoS::AtLeastOnce).retained(),
        );
        assert_eq!(machine.read(writer), [], "a stored message does not wait for the disk");
        [reader, writer].into_iter().for_each(|socket| machine[socket].hang_up());
        history.coverage.note("bystanders passed a held disk");
    }

    /// A client acknowledges, or a device replies, perhaps through another client.
    fn respond(&mut self, device: usize) {
        let Self { context, clients } = self;
        let other = context.random.below(clients.len());
        let count = context.random.pick(&[1, 2, usize::MAX]);
        clients[device].acknowledge(count, context);
        let may_hand_over = [device, other].iter().all(|&index| clients[index].is_v5());
        if let Some(request) = clients[device].next_request() {
            let is_open = context.history.requests[request].addressee.is_none();
            clients[if may_hand_over && is_open { other } else { device }].reply(request, context);
        }
    }

    fn request(&mut self, shard: ShardId) {
        let Context { machine, history, random, workload } = &mut self.context;
        let (index, device) = (history.requests.len(), random.below(self.clients.len()));
        let is_fresh = random.percent(40);
        let response_topic = if is_fresh { format!("a/{index}") } else { "a/all".into() };
        let addressee = random.percent(30).then_some(device);
        let timeout =
            Duration::from_millis(random.pick(&[1, 20, 300, 3000, 90_000, 90_000, 90_000]));
        let publish =
            Publication::new(REQUEST_TOPICS[device % REQUEST_TOPICS.len()], format!("?{index}"))
                .at(random.weighted(&workload.qos))
                .with_text(PropertyId::ResponseTopic, &response_topic)
                .with_text(PropertyId::CorrelationData, &index.to_string());
        let request = SyncRequest {
            message: publish.to_message(),
            client_id: addressee.map(|device| self.clients[device].id.as_str().into()),
            wait_for_subscriber: random.percent(30),
            timeout,
            reply_size_max: random.pick(&[100, 1 << 16, 1 << 16]),
            late_reply_grace: LATE_REPLY_GRACE,
            // On a shared topic, `Any` lets devices answer for each other.
            mqtt3_responder: if is_fresh && random.percent(50) {
                Mqtt3Responder::Any
            } else {
                Mqtt3Responder::Receiver
            },
        };
        let (deadline, call) =
            (machine.now() + timeout, machine.call(shard, Call::Request(Arc::new(request))));
        let (device, reply) = (None, None);
        history.requests.push(Request { call, response_topic, addressee, deadline, device, reply });
    }
}

impl Context {
    fn any_shard(&mut self) -> ShardId {
        ShardId(self.random.below(self.machine.setup().topology.shard_count()) as u8)
    }

    /// Turns the first shard from `first` on that has work, with some of what waits for it.
    fn turn(&mut self, first: ShardId) {
        let shards = self.machine.shard_ids().skip(first.index()).chain(self.machine.shard_ids());
        let work = shards.filter(|&shard| !self.machine.is_stalled(shard)).find_map(|shard| {
            let inputs = self.machine.inputs(shard);
            (!inputs.is_empty() || self.machine.is_due(shard)).then_some((shard, inputs))
        });
        let Some((shard, mut inputs)) = work else { return };
        self.random.shuffle(&mut inputs);
        if self.random.percent(50) {
            inputs.truncate(1 + self.random.below(inputs.len() + 1));
        }
        for input in &mut inputs {
            if let Input::Read(_, len) = input
                && self.random.percent(20)
            {
                *len = 1 + self.random.below(60);
            }
        }
        self.machine.turn(shard, &inputs);
    }

    fn work_disk(&mut self) {
        self.machine.disk.sync(self.random.pick(&[1, 3, usize::MAX]));
        self.machine.disk.read(self.random.pick(&[0, 1, usize::MAX]));
    }

    fn delay(&mut self, shard: ShardId) {
        match (self.random.below(5), self.any_shard()) {
            (0, _) => self.machine.stall(shard, true),
            (1, _) => self.machine.disk.is_held = true,
            (_, to) => self.machine.hold_link(shard, to, true),
        }
    }

    fn publish_by_api(&mut self, shard: ShardId) {
        let source = Source::Api(shard, self.history.restarts.len());
        let mut message = self.compose(source, Kind::Publish, true);
        (message.sent, message.expiry_seconds) = (Some(self.machine.moment()), None);
        let index = self.history.add_message(message);
        let message = self.copy_of(index, (0, index)).1.to_message();
        let call = self.machine.call(shard, Call::Publish { message, client_id: "api" });
        self.history.publish_calls.push((call, index));
    }

    /// The shards hear of the stop one by one, and go on until all are settled at once.
    fn stop(&mut self) {
        const STEPS_MAX: usize = 100_000;
        self.machine.trace(format_args!("stop"));
        self.machine.release_all();
        let mut running: Vec<_> = self.machine.shard_ids().collect();
        self.random.shuffle(&mut running);
        let has_stopped = (0..STEPS_MAX).any(|_| {
            match (self.random.below(4), self.any_shard()) {
                (0, _) => self.work_disk(),
                (1, _) => {
                    running
                        .pop()
                        .inspect(|&shard| self.machine.with_shard(shard, Shard::handle_stop));
                }
                (_, shard) => self.turn(shard),
            }
            running.is_empty() && self.machine.is_settled()
        });
        assert!(has_stopped, "the stop never ends");
        self.restart(usize::MAX);
    }

    fn cut_power(&mut self) {
        let kept_count = self.random.below(self.machine.disk.unsynced_count() + 1);
        self.restart(kept_count);
        self.history.power_cuts.extend(self.history.restarts.last());
    }

    fn restart(&mut self, kept_count: usize) {
        let downtime = Duration::from_millis(self.random.pick(&[0, 100, 3000]));
        self.machine.restart(self.random.topology(), kept_count, downtime);
        self.history.restarts.push(self.machine.moment());
    }
}
