//! The calls under `/clients`.

mod row;
mod search;

use std::mem;

use hyper::StatusCode;
use ringmq_broker::Shard;
use ringmq_model::{ShardId, ShardSet};
use ringmq_runtime::{Control, Stopped};
pub use row::Client;
use schemars::JsonSchema;
pub use search::{ClientQuery, list};
use serde::Serialize;

use super::subscriptions::Subscription;
use super::{shards, sync};
use crate::ApiError;
use crate::http::json::Items;
use crate::http::{Answer, Exchange, Reply, json_work};
use crate::memory::Purpose;

/// Clients that a shard kicks in one turn.
const KICKS_MAX: usize = 64;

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

/// The same for a `look` that goes over all of the client's subscriptions.
pub async fn at_home_at_length<T: Send + 'static>(
    exchange: &Exchange,
    client_id: &str,
    look: fn(&mut Shard, &str) -> T,
) -> Result<T, Stopped> {
    let (home, client_id) =
        (exchange.control().topology().home_of(client_id), client_id.to_owned());
    exchange.visit_at_length(home, move |shard| look(shard, &client_id)).await
}

async fn find<T: Send + 'static>(
    exchange: &Exchange,
    look: fn(&mut Shard, &str) -> Option<T>,
) -> Result<T, ApiError> {
    let found = at_home_at_length(exchange, &exchange.parameter, look).await?;
    let unknown = ApiError::new(StatusCode::NOT_FOUND, "CLIENTID_NOT_FOUND", "Client ID not found");
    found.ok_or(unknown)
}

pub async fn get(exchange: Exchange) -> Answer {
    let client = find(&exchange, |shard, id| shard.client(id)).await?;
    Ok(Reply::json(&Client::new(client, exchange.gateway())))
}

pub async fn subscriptions(exchange: Exchange) -> Answer {
    let found = find(&exchange, |shard, id| shard.subscriptions_of(id)).await?;
    Ok(Subscription::all(&exchange, found).await?.into_reply())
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
    let client = Client::new(client, exchange.gateway());
    let story = Story { state, client, subscriptions: Vec::new() };
    Subscription::all(&exchange, subscriptions).await?.into_field(&story, "subscriptions")
}

pub async fn kick(exchange: Exchange) -> Answer {
    find(&exchange, |shard, id| shard.kick(id).then_some(())).await?;
    let home = exchange.control().topology().home_of(&exchange.parameter);
    sync(exchange.control(), home.into()).await?;
    Ok(Reply::no_content())
}

/// Unknown ids are passed over, as in EMQX. One item that is no id stops them all.
pub async fn kick_many(exchange: Exchange) -> Answer {
    let (control, local) = (exchange.control(), &exchange.worker.local);
    let mut items = Items::of(&exchange.body)?;
    while let Some((_, size)) = items.read::<String>()? {
        local.spend(json_work(size)).await;
    }

    let _copies = exchange.account.claim(exchange.body.len(), Purpose::Request)?;
    let mut by_home = vec![Vec::new(); control.topology().shard_count()];
    let mut homes = ShardSet::EMPTY;
    let mut items = Items::of(&exchange.body)?;
    while let Some((client_id, size)) = items.read::<String>()? {
        local.spend(json_work(size)).await;
        let home = control.topology().home_of(&client_id);
        homes |= home.into();
        let client_ids = &mut by_home[home.index()];
        client_ids.push(client_id);
        if client_ids.len() == KICKS_MAX {
            kick_at(&exchange, home, mem::take(client_ids)).await?;
        }
    }
    for (home, client_ids) in shards(control).zip(by_home).filter(|(_, ids)| !ids.is_empty()) {
        kick_at(&exchange, home, client_ids).await?;
    }
    sync(control, homes).await?;
    Ok(Reply::no_content())
}

async fn kick_at(
    exchange: &Exchange,
    home: ShardId,
    client_ids: Vec<String>,
) -> Result<(), Stopped> {
    let kick = move |shard: &mut Shard| client_ids.iter().for_each(|id| _ = shard.kick(id));
    exchange.visit_at_length(home, kick).await
}
