//! The calls under `/drain`.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ringmq_broker::Shard;
use ringmq_model::{Gauge, Period, ShardSet};
use ringmq_runtime::{Control, Stopped};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{shards, sync};
use crate::ApiError;
use crate::http::{Answer, Exchange, Reply};

const GRACE_DEFAULT: Period = Period::seconds(300);
const GRACE_MAX: Period = Period::seconds(86_400);
const RATE_DEFAULT_MIN: u64 = 1000;
/// No client can come back before the last has left, so by default that takes little of the grace.
const DEFAULT_SECONDS_MAX: u64 = 60;

/// A field that is left out keeps its value in a drain under way.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DrainRequest {
    /// Clients to disconnect each second. By default 1,000, or as many as it takes to end in a minute.
    rate: Option<u32>,
    /// How long each client's will is held, such as `90s`. By default `5m`, and at most `1d`.
    grace: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct DrainStatus {
    state: State,
    /// Null while the state is `serving`, as is `grace`.
    rate: Option<u64>,
    #[schemars(with = "Option<String>")]
    grace: Option<Period>,
    /// The clients that are connected.
    connections: u64,
    held_wills: u64,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum State {
    Serving,
    Draining,
    /// The clients that are left stay connected until the store has room for their wills.
    StoreFull,
    /// No client is left, and the store has every held will.
    Drained,
}

#[derive(Clone, Copy)]
struct Plan {
    rate: u64,
    grace: Period,
}

/// The drain under way. Its lock is held while the shards are told, so that they all agree.
#[derive(Default)]
pub struct CurrentDrain(Mutex<Option<Plan>>);

impl CurrentDrain {
    pub fn is_under_way(&self) -> bool {
        self.lock().is_some()
    }

    fn lock(&self) -> MutexGuard<'_, Option<Plan>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Summed over the shards.
#[derive(Default)]
struct Counts {
    connections: u64,
    undrainable: u64,
    held_wills: u64,
}

impl Counts {
    async fn read(control: &Control) -> Result<Self, Stopped> {
        let mut sum = Self::default();
        for shard in shards(control) {
            let look = |shard: &mut Shard| (shard.gauges(), shard.undrainable_count());
            let (gauges, undrainable) = control.visit(shard, look).await?;
            sum.connections += gauges[Gauge::Connections];
            sum.undrainable += undrainable as u64;
            sum.held_wills += gauges[Gauge::HeldWills];
        }
        Ok(sum)
    }
}

/// Each shard does this before any later visit, also if the caller hangs up.
fn tell_shards(control: &Control, act: impl FnOnce(&mut Shard) + Copy + Send + 'static) {
    shards(control).for_each(|shard| drop(control.visit(shard, act)));
}

fn parse_grace(text: &str) -> Result<Period, ApiError> {
    let cause = match text.parse::<Period>() {
        // A bare number would be milliseconds, and so publish the wills that were to be held.
        Ok(_) if text.parse::<u64>().is_ok_and(|number| number > 0) => {
            format!("expected a unit, as in \"{text}s\"")
        }
        Ok(grace) if grace > GRACE_MAX => format!("expected at most {GRACE_MAX}"),
        Ok(grace) => return Ok(grace),
        Err(error) => error.to_string(),
    };
    Err(ApiError::bad_request(format!("grace: {cause}")))
}

pub async fn start(exchange: Exchange) -> Answer {
    let DrainRequest { rate, grace } =
        if exchange.body.is_empty() { DrainRequest::default() } else { exchange.json()? };
    if rate == Some(0) {
        return Err(ApiError::bad_request("rate: expected at least 1 client a second"));
    }
    let grace = grace.as_deref().map(parse_grace).transpose()?;
    let Counts { connections, .. } = Counts::read(exchange.control()).await?;
    {
        let mut current = exchange.gateway().drain.lock();
        let defaults = current.unwrap_or(Plan {
            rate: RATE_DEFAULT_MIN.max(connections.div_ceil(DEFAULT_SECONDS_MAX)),
            grace: GRACE_DEFAULT,
        });
        let (rate, grace) =
            (rate.map_or(defaults.rate, u64::from), grace.unwrap_or(defaults.grace));
        *current = Some(Plan { rate, grace });
        let duration = Duration::from_micros(connections * 1_000_000 / rate);
        tell_shards(exchange.control(), move |shard| shard.begin_drain(duration, grace.0));
        tracing::info!(connections, rate, %grace, "draining; new MQTT connections are refused");
    }
    get(exchange).await
}

pub async fn cancel(exchange: Exchange) -> Answer {
    {
        let mut current = exchange.gateway().drain.lock();
        if current.take().is_some() {
            tell_shards(exchange.control(), Shard::cancel_drain);
            tracing::info!("the drain is cancelled; MQTT connections are taken again");
        }
    }
    get(exchange).await
}

pub async fn get(exchange: Exchange) -> Answer {
    let (control, plan) = (exchange.control(), *exchange.gateway().drain.lock());
    let Counts { connections, undrainable, held_wills } = Counts::read(control).await?;
    let state = match plan {
        None => State::Serving,
        Some(_) if connections == 0 => {
            sync(control, ShardSet::first(control.topology().shard_count())).await?;
            State::Drained
        }
        Some(_) if connections == undrainable => State::StoreFull,
        Some(_) => State::Draining,
    };
    let (rate, grace) = plan.map(|plan| (plan.rate, plan.grace)).unzip();
    Ok(Reply::json(&DrainStatus { state, rate, grace, connections, held_wills }))
}
