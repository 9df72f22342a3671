//! The calls under `/clients`.

mod row;
mod search;

use std::collections::BTreeMap;

use hyper::StatusCode;
use ringmq_broker::Shard;
use ringmq_model::ShardId;
use ringmq_runtime::{Control, Stopped};
pub use row::Client;
use schemars::JsonSchema;
pub use search::{ClientQuery, list};
use serde::Serialize;

use super::listing::STEPS_MAX;
use super::subscriptions::Subscription;
use super::sync;
use crate::ApiError;
use crate::http::{Answer, Exchange, Reply};

/// All that the broker knows of one client id.
#[derive(Serialize, JsonSchema)]
pub struct Story<'a> {
    state: State,
    /// After its session has ended, as it was at that moment.
    client: Client<'a>,
    subscriptions: Vec<Subscription<'a>>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum State {
    Connected,
    /// The session waits for the client to return.
    Offline,
    /// The session is gone. The latest few thousand on each shard are remembered.
    Ended,
}

/// Runs `look` on the shard that holds the client's session.
pub async fn at_home<T: Send + 'static>(
    control: &Control,
    client_id: &str,
    look: fn(&mut Shard, &str) -> T,
) -> Result<T, Stopped> {
    let (home, client_id) = (control.topology().home_of(client_id), client_id.to_owned());
    control.visit(home, move |shard| look(shard, &client_id)).await
}

async fn find<T: Send + 'static>(
    exchange: &Exchange,
    look: fn(&mut Shard, &str) -> Option<T>,
) -> Result<T, ApiError> {
    let found = at_home(exchange.control(), &exchange.parameter, look).await?;
    let unknown = ApiError::new(StatusCode::NOT_FOUND, "CLIENTID_NOT_FOUND", "Client ID not found");
    found.ok_or(unknown)
}

pub async fn get(exchange: Exchange) -> Answer {
    let client = find(&exchange, |shard, id| shard.client(id)).await?;
    Ok(Reply::json(&Client::new(client, exchange.gateway())))
}

pub async fn subscriptions(exchange: Exchange) -> Answer {
    let found = find(&exchange, |shard, id| shard.subscriptions_of(id)).await?;
    Ok(Reply::json(&Subscription::all(&found, exchange.node_name())?))
}

pub async fn story(exchange: Exchange) -> Answer {
    let (state, client, subscriptions) = find(&exchange, |shard, id| {
        let Some(client) = shard.client(id) else {
            return Some((State::Ended, shard.former_client(id)?, Vec::new()));
        };
        let state = if client.is_connected { State::Connected } else { State::Offline };
        Some((state, client, shard.subscriptions_of(id)?))
    })
    .await?;
    Ok(Reply::json(&Story {
        state,
        client: Client::new(client, exchange.gateway()),
        subscriptions: Subscription::all(&subscriptions, exchange.node_name())?,
    }))
}

pub async fn kick(exchange: Exchange) -> Answer {
    find(&exchange, |shard, id| shard.kick(id).then_some(())).await?;
    sync(exchange.control(), exchange.control().topology().home_of(&exchange.parameter)).await?;
    Ok(Reply::no_content())
}

/// Unknown ids are passed over, as in EMQX.
pub async fn kick_many(exchange: Exchange) -> Answer {
    let control = exchange.control();
    let mut by_home = BTreeMap::<ShardId, Vec<String>>::new();
    for client_id in exchange.json::<Vec<String>>()? {
        by_home.entry(control.topology().home_of(&client_id)).or_default().push(client_id);
    }
    for (home, client_ids) in by_home {
        for some in client_ids.chunks(STEPS_MAX).map(<[_]>::to_vec) {
            control.visit(home, move |shard| some.iter().for_each(|id| _ = shard.kick(id))).await?;
        }
        sync(control, home).await?;
    }
    Ok(Reply::no_content())
}
