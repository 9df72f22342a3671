//! `GET /clients`

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::ops::ControlFlow;

use ringmq_model::{ClientInfo, Gauge, WallTime};
use ringmq_runtime::{Control, Stopped};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Client, at_home};
use crate::ApiError;
use crate::http::{Answer, Exchange};
use crate::management::Time;
use crate::management::listing::{self, Pager, passes};

/// A ranking is held whole until its scan ends.
const RANKED_MAX: u64 = 1000;

#[derive(Default, PartialEq, Deserialize, JsonSchema)]
pub struct ClientQuery {
    /// May be repeated.
    #[serde(default)]
    clientid: BTreeSet<String>,
    /// May be repeated.
    #[serde(default)]
    username: BTreeSet<String>,
    /// Text that the client id contains.
    like_clientid: Option<String>,
    like_username: Option<String>,
    ip_address: Option<IpAddr>,
    conn_state: Option<ConnectionState>,
    clean_start: Option<bool>,
    proto_ver: Option<u8>,
    node: Option<String>,
    gte_created_at: Option<Time>,
    lte_created_at: Option<Time>,
    gte_connected_at: Option<Time>,
    lte_connected_at: Option<Time>,
    /// Lists the clients with the most of this first. Only the first 1,000 can be reached.
    sort_by: Option<Ranking>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum ConnectionState {
    Connected,
    Disconnected,
    /// EMQX's state before CONNECT, in which there is no session to list.
    Idle,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
enum Ranking {
    #[serde(rename = "mqueue_len")]
    QueueLength,
    #[serde(rename = "mqueue_bytes")]
    QueueBytes,
    #[serde(rename = "mqueue_dropped")]
    Drops,
}

impl Ranking {
    fn score(self, client: &ClientInfo) -> u64 {
        match self {
            Self::QueueLength => client.queue_len,
            Self::QueueBytes => client.queue_bytes as u64,
            Self::Drops => client.traffic.messages_dropped,
        }
    }
}

impl ClientQuery {
    fn has_filter(&self) -> bool {
        *self != Self { node: self.node.clone(), sort_by: self.sort_by, ..Self::default() }
    }

    fn matches(&self, client: &ClientInfo) -> bool {
        use ConnectionState::{Connected, Disconnected};
        let username = client.username.as_deref();
        let contains = |text: Option<&str>, part: &Option<String>| {
            part.as_ref().is_none_or(|part| text.is_some_and(|text| text.contains(part)))
        };
        let within = |at: Option<WallTime>, from: Option<Time>, to: Option<Time>| {
            from.is_none_or(|from| at.is_some_and(|at| at >= from.0))
                && to.is_none_or(|to| at.is_some_and(|at| at <= to.0))
        };
        let address = client.endpoint.map(|endpoint| endpoint.address.ip().to_canonical());
        (self.username.is_empty() || username.is_some_and(|name| self.username.contains(name)))
            && contains(Some(&client.client_id), &self.like_clientid)
            && contains(username, &self.like_username)
            && passes(self.ip_address.map(|address| Some(address.to_canonical())), address)
            && passes(self.conn_state, if client.is_connected { Connected } else { Disconnected })
            && passes(self.clean_start, client.clean_start)
            && passes(self.proto_ver.map(Some), client.version.map(|version| version as u8))
            && within(Some(client.created_at), self.gte_created_at, self.lte_created_at)
            && within(client.connected_at, self.gte_connected_at, self.lte_connected_at)
    }

    /// Named clients are looked up, not scanned for.
    async fn run(
        self,
        control: &Control,
        mut take: impl FnMut(ClientInfo) -> ControlFlow<()>,
    ) -> Result<(), Stopped> {
        if self.clientid.is_empty() {
            let step: listing::Step<_> =
                |shard, at, count, visit| shard.scan_clients(at, count, visit);
            let size = |client: &ClientInfo| {
                client.client_id.len() + client.username.as_deref().map_or(0, str::len)
            };
            return listing::scan(control, step, size, move |client| self.matches(client), take)
                .await;
        }
        for client_id in &self.clientid {
            let client = at_home(control, client_id, |shard, id| shard.client(id)).await?;
            if client.filter(|client| self.matches(client)).is_some_and(|c| take(c).is_break()) {
                break;
            }
        }
        Ok(())
    }
}

pub async fn list(exchange: Exchange) -> Answer {
    let (query, mut pager) = (exchange.query::<ClientQuery>()?, Pager::new(&exchange)?);
    let (control, page_end) = (exchange.control(), pager.end());
    if !passes(query.node.as_deref(), exchange.node_name()) {
        return pager.finish(None);
    }
    let total = if query.has_filter() {
        None
    } else {
        Some(listing::total(control, Gauge::Sessions).await?)
    };
    let mut offer = |client| pager.offer(|| Client::new(client, exchange.gateway()));
    let Some(ranking) = query.sort_by else {
        query.run(control, offer).await?;
        return pager.finish(total);
    };

    if page_end > RANKED_MAX {
        return Err(ApiError::invalid_parameter("sort_by: reaches only the first 1000 clients"));
    }
    let (mut leaders, mut seen_count) = (BTreeMap::new(), 0_u64);
    let rank = |client: ClientInfo| {
        seen_count += 1;
        let place = (Reverse(ranking.score(&client)), seen_count);
        // One more than the page tells whether another follows.
        let is_full = leaders.len() as u64 > page_end;
        if !is_full || leaders.last_key_value().is_some_and(|(last, _)| place < *last) {
            leaders.insert(place, client);
            if is_full {
                leaders.pop_last();
            }
        }
        ControlFlow::Continue(())
    };
    query.run(control, rank).await?;
    let _ = leaders.into_values().try_for_each(&mut offer);
    pager.finish(Some(seen_count))
}
