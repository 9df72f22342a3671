//! The API's answers, for people.

use std::iter;

use serde_json::Value;

use super::terminal::{table, text};

const SYNC_REQUEST_COUNTERS: [&str; 10] = [
    "total",
    "succeeded",
    "failed",
    "bad_request",
    "no_subscribers",
    "conflict",
    "too_many_requests",
    "dispatch_failed",
    "timeout",
    "internal_error",
];
const SYNC_REQUEST_GAUGES: [&str; 2] = ["inflight_requests", "pending_responses"];

/// The layout is EMQX's, which scripts parse.
pub fn sync_requests(answer: &Value) -> String {
    let line = |name: String| format!("{name}: {}\n", text(&answer[&name]));
    let counters = SYNC_REQUEST_COUNTERS.map(|name| line(format!("sync_request.requests.{name}")));
    let gauges = SYNC_REQUEST_GAUGES.map(|name| line(format!("sync_request.{name}")));
    format!(
        "Counters since plugin start:\n{}\nCurrent gauges:\n{}",
        counters.concat(),
        gauges.concat()
    )
}

pub fn status(answer: &Value) -> String {
    let (addresses, store) = (&answer["addresses"], &answer["store"]);
    let metric = |name: &str| text(&answer["metrics"][name]);
    let count = |name: &str| text(&answer["stats"][format!("{name}.count")]);
    let requests = |name: &str| text(&answer["sync_request"][format!("sync_request.{name}")]);
    let listeners = rows(&addresses["listeners"]).map(|listener| {
        format!("{}://{}", text(&listener["protocol"]), text(&listener["address"]))
    });
    let scheme = if addresses["http"]["tls"] == true { "https" } else { "http" };
    let fullness = if store["full"] == true { "; FULL, refusing persistent publishes" } else { "" };
    let memory = |name: &str| size(&answer["stats"][format!("state_bytes.{name}")]);
    let drain = match (count("draining").as_str(), count("live_connections").as_str()) {
        ("1", "0") => "DRAINED, refusing clients",
        ("1", _) => "DRAINING, refusing clients",
        _ => "none",
    };
    let facts = facts([
        ("Node", format!("{}, RingMQ {}", text(&answer["node"]), text(&answer["version"]))),
        ("Process", text(&addresses["pid"])),
        ("Uptime", clock_time(answer["uptime_seconds"].as_f64().unwrap_or_default() as u64)),
        ("Shards", rows(&answer["shards"]).count().to_string()),
        ("MQTT", listeners.collect::<Vec<_>>().join(", ")),
        ("HTTP", format!("{scheme}://{}", text(&addresses["http"]["address"]))),
        ("Drain", drain.into()),
        ("Held wills", count("held_wills")),
        ("Connections", count("live_connections")),
        ("Sessions", count("sessions")),
        ("Subscriptions", count("subscriptions")),
        ("Retained", count("retained")),
        (
            "Messages",
            format!("{} received, {} sent", metric("messages.received"), metric("messages.sent")),
        ),
        ("Dropped", format!("{} for full queues", metric("delivery.dropped.queue_full"))),
        (
            "Sync requests",
            format!(
                "{} succeeded, {} failed, {} in flight",
                requests("requests.succeeded"),
                requests("requests.failed"),
                requests("inflight_requests")
            ),
        ),
        ("State memory", format!("{} of {}", memory("count"), memory("limit"))),
        (
            "Store",
            format!("{} of {}{fullness}", size(&store["size_bytes"]), size(&store["quota_bytes"])),
        ),
        ("Large queues", text(&answer["large_queue_count"])),
    ]);
    match rows(&answer["large_queues"]).count() {
        0 => facts,
        count if answer["large_queue_count"] == count => {
            format!("{facts}\n{}", queue_table(&answer["large_queues"]))
        }
        _ => format!(
            "{facts}\n{}There are more: see `ringmq ctl large_queues`.\n",
            queue_table(&answer["large_queues"])
        ),
    }
}

pub fn large_queues(answer: &Value) -> String {
    queue_table(&answer["data"]) + &further_pages(answer)
}

fn queue_table(queues: &Value) -> String {
    let cells = rows(queues).map(|queue| {
        let publishes = if queue["refusing"] == true { "REFUSED" } else { "accepted" };
        [text(&queue["name"]), text(&queue["kind"]), size(&queue["stored_bytes"]), publishes.into()]
    });
    table(iter::once(["QUEUE", "KIND", "STORED", "PUBLISHES"].map(String::from)).chain(cells))
}

pub fn groups(answer: &Value) -> String {
    let time = |seconds: &Value| seconds.as_f64().map_or("-".into(), |it| clock_time(it as u64));
    let headings =
        ["GROUP", "MEMBERS", "ONLINE", "QUEUED", "IN FLIGHT", "STORED", "AGE", "ENDS IN"];
    let cells = rows(&answer["data"]).map(|group| {
        [
            text(&group["subscription"]),
            text(&group["members_cnt"]),
            text(&group["online_cnt"]),
            text(&group["mqueue_len"]),
            text(&group["inflight_cnt"]),
            size(&group["stored_bytes"]),
            time(&group["age_seconds"]),
            time(&group["ends_in_seconds"]),
        ]
    });
    table(iter::once(headings.map(String::from)).chain(cells)) + &further_pages(answer)
}

pub fn clients(answer: &Value) -> String {
    let columns = [
        ("CLIENT", "clientid"),
        ("USER", "username"),
        ("CONNECTED", "connected"),
        ("ADDRESS", "ip_address"),
        ("SUBSCRIPTIONS", "subscriptions_cnt"),
        ("IN FLIGHT", "inflight_cnt"),
        ("QUEUED", "mqueue_len"),
        ("QUEUED BYTES", "mqueue_bytes"),
        ("DROPPED", "mqueue_dropped"),
    ];
    listing(columns, &answer["data"]) + &further_pages(answer)
}

pub fn subscriptions(answer: &Value) -> String {
    let columns = [
        ("CLIENT", "clientid"),
        ("FILTER", "topic"),
        ("EXPRESSION", "expression"),
        ("QOS", "qos"),
        ("STORED", "durable"),
    ];
    listing(columns, &answer["data"]) + &further_pages(answer)
}

pub fn story(answer: &Value) -> String {
    let client = &answer["client"];
    let field = |name: &str| text(&client[name]);
    let version = match client["proto_ver"].as_u64() {
        Some(3) => "MQTT 3.1",
        Some(4) => "MQTT 3.1.1",
        _ => "MQTT 5",
    };
    let connection = match client["connected_at"] {
        Value::Null => "none since the broker started".into(),
        _ => format!(
            "{} from {} port {}, {version}, keep-alive {}s",
            field("connected_at"),
            field("ip_address"),
            field("port"),
            field("keepalive")
        ),
    };
    let departure = match &client["last_disconnect"] {
        Value::Null => "-".into(),
        end => format!("{}, {}: {}", text(&end["at"]), text(&end["reason"]), text(&end["detail"])),
    };
    let expiry = match client["expiry_interval"].as_u64().unwrap_or_default() {
        0 => "ends with its connection".into(),
        0xFFFF_FFFF => "never expires".into(),
        seconds => format!("outlives its connection by {}", clock_time(seconds)),
    };
    let traffic = |messages, bytes: &str| format!("{} ({})", field(messages), size(&client[bytes]));
    let columns = [("FILTER", "topic"), ("EXPRESSION", "expression"), ("QOS", "qos")];
    let facts = facts([
        ("Client", field("clientid")),
        ("User", field("username")),
        ("State", text(&answer["state"])),
        ("Last connect", connection),
        ("Last disconnect", departure),
        ("Session", format!("began {}, {expiry}", field("created_at"))),
        ("In flight", field("inflight_cnt")),
        (
            "Queued",
            format!("{} ({} in memory)", field("mqueue_len"), size(&client["mqueue_bytes"])),
        ),
        ("Dropped", field("mqueue_dropped")),
        ("Messages from it", traffic("recv_msg", "recv_oct")),
        ("Messages to it", traffic("send_msg", "send_oct")),
        ("Subscriptions", rows(&answer["subscriptions"]).count().to_string()),
    ]);
    match rows(&answer["subscriptions"]).next() {
        Some(_) => format!("{facts}\n{}", listing(columns, &answer["subscriptions"])),
        None => facts,
    }
}

pub fn kicked(_: &Value) -> String {
    "The client's session has ended.\n".into()
}

fn rows(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn facts<const N: usize>(facts: [(&str, String); N]) -> String {
    table(facts.map(|(name, value)| [format!("{name}:"), value]))
}

/// Each column is a heading and the field that it shows.
fn listing<const N: usize>(columns: [(&str, &str); N], list: &Value) -> String {
    let cells = rows(list).map(|row| columns.map(|(_, field)| text(&row[field])));
    table(iter::once(columns.map(|(heading, _)| heading.into())).chain(cells))
}

fn further_pages(answer: &Value) -> String {
    let next = answer["meta"]["page"].as_u64().filter(|_| answer["meta"]["hasnext"] == true);
    next.map(|page| format!("There are more: see --page {}, or raise --limit.\n", page + 1))
        .unwrap_or_default()
}

fn clock_time(seconds: u64) -> String {
    let (days, hours, minutes) = (seconds / 86_400, seconds / 3600 % 24, seconds / 60 % 60);
    let days = if days > 0 { format!("{days}d ") } else { String::new() };
    format!("{days}{hours}:{minutes:02}:{:02}", seconds % 60)
}

pub fn size(bytes: &Value) -> String {
    let bytes = bytes.as_u64().unwrap_or_default();
    let units = [("GB", 1_u64 << 30), ("MB", 1 << 20), ("KB", 1 << 10)];
    match units.into_iter().find(|&(_, worth)| bytes >= worth) {
        Some((unit, worth)) => format!("{:.1}{unit}", bytes as f64 / worth as f64),
        None => format!("{bytes}B"),
    }
}
