//! The state of the broker as a whole, and its reload.

use std::time::Duration;

use futures_lite::future;
use hyper::StatusCode;
use ringmq_runtime::Stopped;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::shards;
use crate::http::{Answer, Exchange, Reply, header};
use crate::{ApiError, VERSION};

/// How long a health check waits for all shards.
const HEALTH_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Deserialize, JsonSchema)]
pub struct StatusQuery {
    /// `json`, or `text` unless given.
    format: Option<String>,
}

#[derive(Serialize)]
struct Status<'a> {
    node_name: &'a str,
    cluster: &'static str,
    rel_vsn: &'static str,
    broker_status: &'static str,
    app_status: &'static str,
}

/// The text is EMQX's to the letter, because probes match on it.
pub async fn status(exchange: Exchange) -> Answer {
    let (status, broker_status, app_status) = if exchange.control().is_stopping() {
        (StatusCode::SERVICE_UNAVAILABLE, "stopping", "not_running")
    } else {
        (StatusCode::OK, "started", "running")
    };
    let node_name = exchange.node_name();
    let reply = if exchange.query::<StatusQuery>()?.format.as_deref() == Some("json") {
        let cluster = "ringmq";
        Reply::json(&Status { node_name, cluster, rel_vsn: VERSION, broker_status, app_status })
    } else {
        Reply::text(format!("Node {node_name} is {broker_status}\nemqx is {app_status}"))
    };
    Ok(reply.with_status(status).with_header(header("retry-after", "15")))
}

pub async fn health(exchange: Exchange) -> Answer {
    let control = exchange.control();
    let all_answer = async {
        for shard in shards(control) {
            // A shard that has stopped on request is not stuck.
            let _ = control.visit(shard, |_| ()).await;
        }
        Ok(Reply::text("ok\n"))
    };
    let too_late = async {
        exchange.worker.local.sleep(HEALTH_TIMEOUT).await;
        Err(ApiError::unavailable("A shard did not answer within 5 seconds."))
    };
    future::or(all_answer, too_late).await
}

pub async fn readiness(exchange: Exchange) -> Answer {
    if exchange.control().is_stopping() {
        return Err(Stopped.into());
    }
    if exchange.gateway().drain.is_under_way() {
        return Err(ApiError::unavailable("The broker is being drained."));
    }
    health(exchange).await
}

pub async fn reload(exchange: Exchange) -> Answer {
    let reload = exchange.gateway().options.reload.clone();
    let result = exchange.control().offload(move || reload()).await?;
    result.map_err(ApiError::bad_config)?;
    Ok(Reply::no_content())
}
