//! The sync request: one HTTP call that sends a message to a device and returns its reply.
//!
//! The gateway checks the body, takes a slot, and words the outcome. The shards find the device,
//! match its reply and keep the deadline.

mod body;
pub mod live_settings;
mod outcome;
mod statistics;

use std::sync::Arc;

pub use body::{SyncRequestBody, parse_sync_request};
use hyper::StatusCode;
pub use live_settings::LiveSettings;
pub use outcome::Answered;
use ringmq_model::{Call, SyncRequest};
use statistics::{Ending, Slot};
pub use statistics::{LATENCY_BOUNDS_MICROSECONDS, Statistics, Totals};

use crate::ApiError;
use crate::gateway::Worker;
use crate::http::Answer;

/// The future does not keep the body. Dropping it hangs up and frees the slot.
pub fn handle<'a>(
    worker: &'a Worker,
    body: Result<&[u8], &ApiError>,
) -> impl Future<Output = Answer> + use<'a> {
    let admitted = admit(worker, body);
    async move {
        let (request, mut slot) = admitted?;
        let outcome = worker.local.call(Call::Request(request.clone())).await;
        let answer = outcome::answer(&request, outcome);
        slot.ending = answer.as_ref().map_or_else(Ending::of, |_| Ending::Succeeded);
        answer
    }
}

fn admit<'a>(
    worker: &'a Worker,
    body: Result<&[u8], &ApiError>,
) -> Result<(Arc<SyncRequest>, Slot<'a>), ApiError> {
    let (gateway, shard) = (&worker.gateway, worker.local.shard());
    let settings = gateway.live_settings.current();
    let admit = || {
        let body = body.map_err(|error| match error.status {
            StatusCode::PAYLOAD_TOO_LARGE => ApiError::too_large(error.message.clone()),
            _ => error.clone(),
        })?;
        let request = parse_sync_request(body, &settings.values, &gateway.options.mqtt)?;
        let slot = gateway.statistics.take_slot(shard, settings.values.max_inflight_requests);
        let slot = slot.ok_or_else(|| {
            let message = "Too many sync requests are waiting for responses.";
            ApiError::new(StatusCode::TOO_MANY_REQUESTS, "TOO_MANY_REQUESTS", message)
                .with_topic(request.message.view().topic)
        })?;
        Ok((Arc::new(request), slot))
    };
    admit().inspect_err(|error| gateway.statistics.count(shard, Ending::of(error)))
}
