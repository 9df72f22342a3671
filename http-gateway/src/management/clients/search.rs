//! `GET /clients`

use std::collections::BTreeSet;
use std::net::IpAddr;

use ringmq_broker::Shard;
use ringmq_model::{ClientInfo, Gauge, WallTime};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Client, at_home};
use crate::ApiError;
use crate::http::{Answer, Exchange};
use crate::management::Time;
use crate::management::listing::{self, Pager, passes};
use crate::management::scan::{Row, Scan};

impl Row for ClientInfo {
    fn step(shard: &Shard, cursor: usize, count: usize, visit: impl FnMut(Self)) -> Option<usize> {
        shard.scan_clients(cursor, count, visit)
    }

    fn text_size(&self) -> usize {
        self.client_id.len() + self.username.as_deref().map_or(0, str::len)
    }
}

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
    sort_by: Option<ClientOrder>,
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
enum ClientOrder {
    #[serde(rename = "mqueue_len")]
    QueueLength,
    #[serde(rename = "mqueue_bytes")]
    QueueBytes,
    #[serde(rename = "mqueue_dropped")]
    Drops,
}

impl ClientOrder {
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

    /// Goes on while `take` gives true. Named clients are looked up, not scanned for.
    async fn run(
        self,
        exchange: &Exchange,
        mut take: impl AsyncFnMut(ClientInfo) -> Result<bool, ApiError>,
    ) -> Result<(), ApiError> {
        if self.clientid.is_empty() {
            let mut clients = Scan::new(exchange, move |client| self.matches(client));
            while let Some(client) = clients.next().await?
                && take(client).await?
            {}
            return Ok(());
        }
        for client_id in &self.clientid {
            let client =
                at_home(exchange.control(), client_id, |shard, id| shard.client(id)).await?;
            if let Some(client) = client.filter(|client| self.matches(client))
                && !take(client).await?
            {
                break;
            }
        }
        Ok(())
    }
}

pub async fn list(exchange: Exchange) -> Answer {
    let (query, mut pager) = (exchange.query::<ClientQuery>()?, Pager::new(&exchange)?);
    if !passes(query.node.as_deref(), exchange.node_name()) {
        return pager.finish(None);
    }
    let row = |client| Client::new(client, exchange.gateway());
    if let Some(order) = query.sort_by {
        let mut ranking = pager.ranking(&exchange)?;
        let rank = async |client| {
            ranking.offer(order.score(&client), client);
            Ok(true)
        };
        query.run(&exchange, rank).await?;
        return pager.finish_with(ranking, row).await;
    }
    let total = if query.has_filter() {
        None
    } else {
        Some(listing::total(exchange.control(), Gauge::Sessions).await?)
    };
    let offer = async |client| pager.offer(|| row(client)).await.map(|()| pager.wants_more());
    query.run(&exchange, offer).await?;
    pager.finish(total)
}
