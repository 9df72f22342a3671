//! The sync request: one HTTP call that sends a message to a device and returns its reply.
//!
//! The gateway checks the body, takes a permit, and words the outcome. The shards find the device,
//! match its reply and keep the deadline.

mod body;
pub mod live_settings;
mod outcome;
mod statistics;

use std::rc::Rc;
use std::sync::Arc;

pub use body::{SyncRequestBody, parse_sync_request};
use hyper::StatusCode;
pub use live_settings::LiveSettings;
pub use outcome::Answered;
use ringmq_model::{Call, SyncRequest};
use statistics::{Ending, Permit};
pub use statistics::{LATENCY_BOUNDS_MICROSECONDS, Statistics, Totals};

use crate::ApiError;
use crate::gateway::Worker;
use crate::http::Answer;
use crate::memory::{Account, Charge, Purpose};

/// What a waiting call takes beside its message, here and in the shards' tables.
const CALL_SIZE: usize = 1 << 10;

/// The future does not keep the body. Dropping it hangs up and frees the permit.
pub fn handle<'a>(
    worker: &'a Worker,
    account: &'a Rc<Account>,
    body: Result<&[u8], &ApiError>,
) -> impl Future<Output = Answer> + use<'a> {
    let checked = check(worker, account, body);
    async move {
        let (request, mut permit, _charge) = checked?;
        let outcome = worker.local.call(Call::Request(request.clone())).await;
        let answer = outcome::answer(&request, outcome, account);
        permit.ending = answer.as_ref().map_or_else(Ending::of, |_| Ending::Succeeded);
        answer
    }
}

fn check<'a>(
    worker: &'a Worker,
    account: &Rc<Account>,
    body: Result<&[u8], &ApiError>,
) -> Result<(Arc<SyncRequest>, Permit<'a>, Charge), ApiError> {
    let (gateway, shard) = (&worker.gateway, worker.local.shard());
    let settings = gateway.live_settings.current();
    let attempt = || {
        let body = body.map_err(|error| match error.status {
            StatusCode::PAYLOAD_TOO_LARGE => ApiError::too_large(error.message.clone()),
            _ => error.clone(),
        })?;
        let request = parse_sync_request(body, &settings.values, &gateway.options.mqtt)?;
        let size =
            CALL_SIZE + request.message.size() + request.client_id.as_deref().map_or(0, str::len);
        let charge = account.claim(size, Purpose::Request);
        let charge =
            charge.map_err(|full| ApiError::from(full).with_topic(request.message.view().topic))?;
        let permit = gateway.statistics.take_permit(shard, settings.values.max_inflight_requests);
        let permit = permit.ok_or_else(|| {
            let message = "Too many sync requests are waiting for responses.";
            ApiError::new(StatusCode::TOO_MANY_REQUESTS, "TOO_MANY_REQUESTS", message)
                .with_topic(request.message.view().topic)
        })?;
        Ok((Arc::new(request), permit, charge))
    };
    attempt().inspect_err(|error| gateway.statistics.count(shard, Ending::of(error)))
}
