//! The numbers as `$SYS` messages: QoS 0 and not retained, so they never reach the disk.

use std::rc::Rc;

use ringmq_broker::Shard;
use ringmq_model::{Call, Message, MessageRef};
use ringmq_runtime::Stopped;

use super::Snapshot;
use crate::gateway::Worker;
use crate::management::Time;

const SENDER: &str = "$SYS";

pub async fn publish_periodically(worker: Rc<Worker>) {
    let interval = worker.gateway.options.mqtt.sys_interval.0;
    if interval.is_zero() {
        return;
    }
    loop {
        worker.local.sleep(interval).await;
        if publish(&worker).await.is_err() {
            return;
        }
    }
}

async fn publish(worker: &Worker) -> Result<(), Stopped> {
    let local = &worker.local;
    let mut messages = messages(worker, &Snapshot::take(worker).await?);
    // Unwanted ones would count as dropped messages, and hide those that matter.
    let keep_wanted = move |shard: &mut Shard| {
        messages.splice(..0, shard.description());
        messages.retain(|message| shard.has_audience(&message.view()));
        messages
    };
    let wanted = local.control().visit(local.shard(), keep_wanted).await?.into_iter();
    let publish = |message| local.call(Call::Publish { message, client_id: SENDER });
    for call in Vec::from_iter(wanted.map(publish)) {
        call.await;
    }
    Ok(())
}

fn messages(worker: &Worker, snapshot: &Snapshot) -> Vec<Message> {
    let node = &worker.gateway.options.node_name;
    let message = |topic: String, payload: String| {
        let (topic, payload) = (topic.as_bytes(), payload.as_bytes());
        MessageRef { topic, payload, ..MessageRef::default() }.to_message()
    };
    let now = Time(worker.local.clocks().wall);
    let mut messages = vec![message(format!("$SYS/brokers/{node}/datetime"), now.to_string())];
    for (branch, table) in [("stats", snapshot.stats()), ("metrics", snapshot.metrics())] {
        messages.extend(table.into_iter().map(|(name, value)| {
            let topic = format!("$SYS/brokers/{node}/{branch}/{}", name.replace('.', "/"));
            message(topic, value.to_string())
        }));
    }
    messages
}
