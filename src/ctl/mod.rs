//! `ringmq ctl`: most commands are one call to the HTTP API, and one view of its answer.

mod api;
mod backup;
mod drain;
mod terminal;
mod tls;
mod views;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::{Args, Subcommand, ValueEnum};
use serde_json::{Value, json};
use ureq::http::Method;

use self::api::{Api, Call, encode};
use crate::config::DEFAULT_DATA_DIRECTORY;
use crate::reload;

#[derive(Args)]
pub struct Options {
    /// The broker's data directory, which holds its address and an API key
    #[arg(long, global = true, value_name = "DIR", default_value = DEFAULT_DATA_DIRECTORY)]
    data_dir: PathBuf,
    /// Print the answer as JSON
    #[arg(long, global = true)]
    json: bool,
    /// A PEM file with a certificate and its key, for an HTTP API that demands one
    #[arg(long, global = true, value_name = "FILE")]
    client_cert: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
#[command(rename_all = "snake_case")]
enum Command {
    /// Show the broker's listeners, clients, traffic, memory, store and large queues
    Status,
    /// List the clients, connected or not
    Clients {
        /// Put the clients with the most of this first
        #[arg(long)]
        sort: Option<Ranking>,
        /// Only client ids that contain this
        #[arg(long, value_name = "TEXT")]
        search: Option<String>,
        #[command(flatten)]
        paging: Paging,
    },
    /// Tell one client's story: its state, why it last left, its queue and its subscriptions
    Client { client_id: String },
    /// List the subscriptions, with their expressions
    Subscriptions {
        /// Only those of this client
        #[arg(long, value_name = "CLIENT_ID")]
        client: Option<String>,
        /// Only those whose filter matches this topic
        #[arg(long, value_name = "TOPIC")]
        matching: Option<String>,
        #[command(flatten)]
        paging: Paging,
    },
    /// List the shared groups, with the depth and age of their queues
    Groups {
        /// Put the groups with the most of this first
        #[arg(long)]
        sort: Option<GroupRanking>,
        /// Only the groups with this name after $share/
        #[arg(long)]
        name: Option<String>,
        #[command(flatten)]
        paging: Paging,
    },
    /// List the stored queues that hold half of mqtt.max_mqueue_size or more
    LargeQueues {
        #[command(flatten)]
        paging: Paging,
    },
    /// Write the store and the generated credentials to a new file, for `ringmq restore`
    Backup { file: PathBuf },
    /// Disconnect a client and end its session
    Kick { client_id: String },
    /// Refuse new clients, disconnect the others at a pace, and hold their wills for a grace
    Drain(drain::Options),
    /// Take up changed certificates, passwords, ACLs and API keys. Fails if any change is not applied
    Reload,
    /// Inspect the sync request
    #[command(subcommand)]
    SyncRequest(SyncRequestCommand),
}

#[derive(Subcommand)]
enum SyncRequestCommand {
    /// Show its counters and gauges
    Status,
}

#[derive(Clone, Copy, ValueEnum)]
enum Ranking {
    /// Messages that wait
    Queue,
    /// Bytes that wait in memory
    Memory,
    /// Messages that were dropped
    Drops,
}

impl Ranking {
    fn field(self) -> &'static str {
        match self {
            Self::Queue => "mqueue_len",
            Self::Memory => "mqueue_bytes",
            Self::Drops => "mqueue_dropped",
        }
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum GroupRanking {
    /// Messages that wait
    Queue,
    /// Bytes in the store
    Size,
    /// How long the oldest message has waited
    Age,
}

impl GroupRanking {
    fn field(self) -> &'static str {
        match self {
            Self::Queue => "mqueue_len",
            Self::Size => "stored_bytes",
            Self::Age => "age_seconds",
        }
    }
}

#[derive(Args)]
struct Paging {
    /// Rows on a page, at most 10000
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    limit: u32,
    /// The page to show
    #[arg(long, default_value_t = 1)]
    page: u32,
}

impl Paging {
    fn listing<const N: usize>(&self, path: &str, filters: [(&str, Option<&str>); N]) -> Call {
        let mut path = format!("{path}?limit={}&page={}", self.limit, self.page);
        path.extend(
            filters.iter().filter_map(|&(key, value)| Some(format!("&{key}={}", encode(value?)))),
        );
        (Method::GET, path)
    }
}

pub fn run(Options { data_dir, json, client_cert, command }: Options) -> Result<String> {
    let (call, view): (Call, fn(&Value) -> String) = match &command {
        Command::Status => ((Method::GET, "overview".into()), views::status),
        Command::Clients { sort, search, paging } => {
            let filters =
                [("sort_by", sort.map(Ranking::field)), ("like_clientid", search.as_deref())];
            (paging.listing("clients", filters), views::clients)
        }
        Command::Client { client_id } => {
            ((Method::GET, format!("clients/{}/story", encode(client_id))), views::story)
        }
        Command::Subscriptions { client, matching, paging } => {
            let filters = [("clientid", client.as_deref()), ("match_topic", matching.as_deref())];
            (paging.listing("subscriptions", filters), views::subscriptions)
        }
        Command::Groups { sort, name, paging } => {
            let filters =
                [("sort_by", sort.map(GroupRanking::field)), ("share_group", name.as_deref())];
            (paging.listing("shared_groups", filters), views::groups)
        }
        Command::LargeQueues { paging } => {
            (paging.listing("large_queues", []), views::large_queues)
        }
        Command::Backup { file } => return backup::run(&data_dir, file, json),
        Command::Kick { client_id } => {
            ((Method::DELETE, format!("clients/{}", encode(client_id))), views::kicked)
        }
        Command::Drain(options) => {
            return drain::run(&Api::find(&data_dir, client_cert.as_deref())?, options, json);
        }
        Command::Reload => return reload(&data_dir, json),
        Command::SyncRequest(SyncRequestCommand::Status) => {
            ((Method::GET, "plugin_api/emqx_sync_request/status".into()), views::sync_requests)
        }
    };
    let api = Api::find(&data_dir, client_cert.as_deref())?;
    let mut answer = api.call(call)?.unwrap_or_else(|| json!({"code": "OK"}));
    if matches!(command, Command::Status) {
        answer["addresses"] = json!(api.addresses);
    }
    Ok(if json { terminal::json(&answer) } else { view(&answer) })
}

fn reload(data_dir: &Path, json: bool) -> Result<String> {
    if let Err(report) = reload::socket::request(data_dir)? {
        let lines = Vec::from_iter(report.lines().map(|line| terminal::text(&line.into())));
        bail!("{}", lines.join("\n"));
    }
    Ok(match json {
        true => terminal::json(&json!({"code": "OK"})),
        false => "Reloaded the configuration, certificates, passwords, ACLs and API keys.\n".into(),
    })
}
