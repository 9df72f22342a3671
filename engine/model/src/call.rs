//! What the HTTP gateway asks of a shard and waits for. Each call has exactly one outcome, unless
//! its caller hangs up.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Message;

#[derive(Clone, Debug)]
pub enum Call {
    /// Ends in any outcome from `Reply` to `Timeout`, or in `Stopping`.
    Request(Arc<SyncRequest>),
    /// Ends in `Done` when a PUBACK would leave, or in `NoSubscribers` or any later outcome.
    /// The publishes of one shard keep their order.
    Publish { message: Message, client_id: &'static str },
    /// Ends in `Done` once all that the shard has changed so far is synced.
    Sync,
}

#[derive(Debug)]
pub struct SyncRequest {
    /// Its properties hold the Response Topic and the Correlation Data.
    pub message: Message,
    /// Deliver to this client, through any matching subscription, and accept only its reply.
    pub client_id: Option<Box<str>>,
    pub wait_for_subscriber: bool,
    pub timeout: Duration,
    pub reply_size_max: usize,
    pub late_reply_grace: Duration,
    pub mqtt3_responder: Mqtt3Responder,
}

/// Who may answer a request that an MQTT 3 device received.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mqtt3Responder {
    #[default]
    Receiver,
    Any,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Reply(Message),
    ReplyTooLarge,
    NoSubscribers,
    Conflict,
    Undeliverable(Undeliverable),
    Timeout(Progress),
    Done,
    StoreFull,
    /// A queue that subscribes to it is at `mqtt.max_mqueue_size`.
    QueueFull,
    /// It is to be retained, and `limits.max_state_memory` is used up.
    MemoryFull,
    Stopping,
}

/// Why the subscriber could not take a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Undeliverable {
    QueueFull,
    PacketTooLarge,
    NotAuthorized,
    /// It left before the send.
    Left,
    /// It answered the PUBLISH with an error code.
    Rejected,
}

/// How far a request got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Progress {
    NotSent,
    Sent,
    Acknowledged,
}
