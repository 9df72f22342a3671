//! Everything that is served, and to whom. The OpenAPI description is made from this table.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use hyper::Method;

use crate::auth::{Access, Role, Scope, login};
use crate::dashboard;
use crate::http::{Route, openapi};
use crate::management::clients::{self, Client, ClientQuery, Story};
use crate::management::drain::{self, DrainRequest, DrainStatus};
use crate::management::listing::{Page, Paging};
use crate::management::node::{self, StatusQuery};
use crate::management::publish::{self, Publication, Receipt, Rejection};
use crate::management::queues::{self, GroupQuery, Queue, SharedGroup};
use crate::management::retained::{self, RetainedMessage, RetainedQuery};
use crate::management::subscriptions::{self, Subscription, SubscriptionQuery};
use crate::monitoring::json::{self, AggregateQuery, Numbers, Overview};
use crate::monitoring::prometheus;
use crate::sync_request::live_settings::{self, Written};
use crate::sync_request::{Answered, SyncRequestBody};

const PUBLISH: Access = Access::Needs(Role::Publisher, Scope::Publish);
const MONITOR: Access = Access::Needs(Role::Viewer, Scope::Monitoring);
const VIEW_CONNECTIONS: Access = Access::Needs(Role::Viewer, Scope::Connections);
const EDIT_CONNECTIONS: Access = Access::Needs(Role::Administrator, Scope::Connections);
const VIEW_SYSTEM: Access = Access::Needs(Role::Viewer, Scope::System);
const EDIT_SYSTEM: Access = Access::Needs(Role::Administrator, Scope::System);

/// Searched in order, so the busiest come first.
pub static ROUTES: LazyLock<Vec<Route>> = LazyLock::new(|| {
    let parts = [messaging(), connections(), retained(), monitoring(), draining(), system()];
    parts.into_iter().flatten().chain(dashboard::routes()).collect()
});

fn messaging() -> Vec<Route> {
    vec![
        Route::sync_request(Method::POST, "/api/v5/plugin_api/emqx_sync_request/request", PUBLISH)
            .summary("Send a request to a device and wait for its reply")
            .takes::<SyncRequestBody>()
            .gives::<Answered>(&[200])
            .fails(&[400, 404, 409, 429, 500, 503, 504]),
        Route::new(Method::POST, "/api/v5/publish", PUBLISH, publish::one)
            .summary("Publish a message")
            .takes::<Publication>()
            .gives::<Receipt>(&[200, 202, 503])
            .gives::<Rejection>(&[400])
            .fails(&[429]),
        Route::new(Method::POST, "/api/v5/publish/bulk", PUBLISH, publish::many)
            .summary("Publish messages in order")
            .takes::<Vec<Publication>>()
            .gives::<Vec<Receipt>>(&[200, 202, 503])
            .gives::<Rejection>(&[400])
            .fails(&[429]),
    ]
}

fn connections() -> Vec<Route> {
    let (client, its_subscriptions) =
        ("/api/v5/clients/{clientid}", "/api/v5/clients/{clientid}/subscriptions");
    vec![
        Route::new(Method::GET, "/api/v5/clients", VIEW_CONNECTIONS, clients::list)
            .summary("List sessions, connected or not")
            .query::<Paging>()
            .query::<ClientQuery>()
            .gives::<Page<Client>>(&[200])
            .fails(&[400]),
        Route::new(Method::GET, client, VIEW_CONNECTIONS, clients::get)
            .summary("Show a session")
            .gives::<Client>(&[200])
            .fails(&[404]),
        Route::new(Method::GET, its_subscriptions, VIEW_CONNECTIONS, clients::subscriptions)
            .summary("List a session's subscriptions")
            .gives::<Vec<Subscription>>(&[200])
            .fails(&[404]),
        Route::new(
            Method::GET,
            "/api/v5/clients/{clientid}/story",
            VIEW_CONNECTIONS,
            clients::story,
        )
        .summary("Show all that is known of a client, also after its session has ended")
        .gives::<Story>(&[200])
        .fails(&[404]),
        Route::new(Method::DELETE, client, EDIT_CONNECTIONS, clients::kick)
            .summary("Disconnect a client and end its session")
            .gives_nothing()
            .fails(&[404]),
        Route::new(
            Method::POST,
            "/api/v5/clients/kickout/bulk",
            EDIT_CONNECTIONS,
            clients::kick_many,
        )
        .summary("Disconnect clients and end their sessions")
        .takes::<Vec<String>>()
        .gives_nothing(),
        Route::new(Method::GET, "/api/v5/subscriptions", VIEW_CONNECTIONS, subscriptions::list)
            .summary("List subscriptions")
            .query::<Paging>()
            .query::<SubscriptionQuery>()
            .gives::<Page<Subscription>>(&[200])
            .fails(&[400]),
        Route::new(Method::GET, "/api/v5/shared_groups", VIEW_CONNECTIONS, queues::list_groups)
            .summary("List shared groups, with the depth and age of their queues")
            .query::<Paging>()
            .query::<GroupQuery>()
            .gives::<Page<SharedGroup>>(&[200])
            .fails(&[400]),
        Route::new(Method::GET, "/api/v5/large_queues", VIEW_CONNECTIONS, queues::list_large)
            .summary("List the stored queues that hold half of mqtt.max_mqueue_size or more")
            .query::<Paging>()
            .gives::<Page<Queue>>(&[200])
            .fails(&[400]),
    ]
}

fn retained() -> Vec<Route> {
    let (all, one) = ("/api/v5/mqtt/retainer/messages", "/api/v5/mqtt/retainer/message/{topic}");
    vec![
        Route::new(Method::GET, all, VIEW_CONNECTIONS, retained::list)
            .summary("List retained messages")
            .query::<Paging>()
            .query::<RetainedQuery>()
            .gives::<Page<RetainedMessage>>(&[200])
            .fails(&[400]),
        Route::new(Method::DELETE, all, EDIT_CONNECTIONS, retained::delete_all)
            .summary("Delete all retained messages")
            .gives_nothing(),
        Route::new(Method::GET, one, VIEW_CONNECTIONS, retained::get)
            .summary("Show a retained message")
            .gives::<RetainedMessage>(&[200])
            .fails(&[404]),
        Route::new(Method::DELETE, one, EDIT_CONNECTIONS, retained::delete)
            .summary("Delete a retained message")
            .gives_nothing()
            .fails(&[404]),
    ]
}

fn monitoring() -> Vec<Route> {
    let request_status = "/api/v5/plugin_api/emqx_sync_request/status";
    vec![
        Route::new(Method::GET, "/api/v5/metrics", MONITOR, json::metrics)
            .summary("Read the counters")
            .query::<AggregateQuery>()
            .gives::<Numbers>(&[200]),
        Route::new(Method::GET, "/api/v5/stats", MONITOR, json::stats)
            .summary("Read the gauges")
            .query::<AggregateQuery>()
            .gives::<Numbers>(&[200]),
        Route::new(Method::GET, "/api/v5/overview", MONITOR, json::overview)
            .summary("Read counters, gauges, shard load and request latency at one time")
            .gives::<Overview>(&[200]),
        Route::new(Method::GET, request_status, MONITOR, json::sync_request_status)
            .summary("Read the counters and gauges of sync requests")
            .gives::<BTreeMap<String, u64>>(&[200]),
        Route::new(Method::GET, "/api/v5/prometheus/stats", MONITOR, prometheus::get)
            .summary("Read all numbers in Prometheus's format")
            .gives_text(),
        Route::new(Method::GET, "/healthz", Access::Open, node::health)
            .summary("Check that every shard answers")
            .gives_text()
            .fails(&[503]),
        Route::new(Method::GET, "/readyz", Access::Open, node::readiness)
            .summary("Check that the broker is healthy, and neither drained nor stopping")
            .gives_text()
            .fails(&[503]),
        Route::new(Method::GET, "/api/v5/status", Access::Open, node::status)
            .summary("Say whether the broker runs, in EMQX's words")
            .query::<StatusQuery>()
            .gives_text(),
        Route::new(Method::GET, "/status", Access::Open, node::status),
    ]
}

fn draining() -> Vec<Route> {
    vec![
        Route::new(Method::POST, "/api/v5/drain", EDIT_SYSTEM, drain::start)
            .summary(
                "Refuse new MQTT clients, disconnect the others at a pace, and hold their wills",
            )
            .takes::<DrainRequest>()
            .gives::<DrainStatus>(&[200])
            .fails(&[400]),
        Route::new(Method::GET, "/api/v5/drain", VIEW_SYSTEM, drain::get)
            .summary("Show how far a drain has come")
            .gives::<DrainStatus>(&[200]),
        Route::new(Method::DELETE, "/api/v5/drain", EDIT_SYSTEM, drain::cancel)
            .summary("End a drain, and take clients again")
            .gives::<DrainStatus>(&[200]),
    ]
}

fn system() -> Vec<Route> {
    let plugin_settings = "/api/v5/plugins/{plugin}/config";
    vec![
        Route::new(Method::POST, "/api/v5/login", Access::Open, login::log_in)
            .summary("Get a bearer token")
            .takes::<login::Login>()
            .gives::<login::LoggedIn>(&[200])
            .fails(&[401]),
        Route::new(Method::POST, "/api/v5/logout", Access::Login, login::log_out)
            .summary("Revoke the token of this call")
            .takes::<login::Logout>()
            .gives_nothing(),
        Route::new(Method::GET, plugin_settings, VIEW_SYSTEM, live_settings::get)
            .summary(
                "Read the sync request settings; the plugin is emqx_sync_request-<any version>",
            )
            .gives::<Written>(&[200])
            .fails(&[404]),
        Route::new(Method::PUT, plugin_settings, EDIT_SYSTEM, live_settings::put)
            .summary("Replace the sync request settings; those left out are as configured")
            .takes::<Written>()
            .gives_nothing()
            .fails(&[400, 404]),
        Route::new(Method::POST, "/api/v5/reload", EDIT_SYSTEM, node::reload)
            .summary("Reload certificates, passwords, ACLs and API keys")
            .gives_nothing()
            .fails(&[400]),
        Route::new(Method::GET, "/api/v5/openapi.json", Access::Open, openapi::get),
        Route::new(Method::GET, "/api-docs/swagger.json", Access::Open, openapi::get),
    ]
}
