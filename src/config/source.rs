//! Defaults, then the file, then the options, then `--set`.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use serde_path_to_error::Segment;
use toml::Value;

use super::Config;
use super::assignment::{Assignment, is_within};
use super::document::Document;
use super::wording;

/// Where the settings come from. A reload reads them again.
#[derive(clap::Args)]
pub struct Source {
    /// The configuration, in TOML
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The address of the first MQTT listener [default: 127.0.0.1:1883]
    #[arg(long, value_name = "ADDR", value_parser = address)]
    mqtt: Option<SocketAddr>,
    /// The address of the HTTP API [default: 127.0.0.1:18083]
    #[arg(long, value_name = "ADDR", value_parser = address)]
    http: Option<SocketAddr>,
    /// One shard for each entry, pinned to that CPU, as in 0,1 or 0,0,1,1 [default: every CPU]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = cpu)]
    cores: Option<Vec<u16>>,
    /// Where the store and the generated credentials are kept [default: ringmq-data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<String>,
    /// Further API keys, one key:secret[:role[:scopes]] on each line
    #[arg(long, value_name = "FILE")]
    api_keys: Option<String>,
    /// Override a key of the configuration, as in mqtt.subscription_message_filter=enable
    #[arg(long = "set", value_name = "KEY=VALUE")]
    assignments: Vec<Assignment>,
}

impl Source {
    pub fn load(&self) -> Result<Config> {
        let document = self.config.as_deref().map(Document::read).transpose()?;
        let mut table = document.as_ref().map(Document::parse).transpose()?.unwrap_or_default();
        // So that an assignment can change one key of the default listener.
        table.entry("listeners").or_insert(Value::try_from(Config::default().listeners)?);
        let mut tree = Value::Table(table);
        let assignments = self.all_assignments();
        for assignment in &assignments {
            assignment.apply(&mut tree).with_context(|| format!("--set {}", assignment.key))?;
        }

        let config: Config = serde_path_to_error::deserialize(tree).map_err(|error| {
            let key = error.path().iter().map(key_part).collect::<Vec<_>>().join(".");
            let is_assigned = assignments.iter().any(|assignment| is_within(&key, &assignment.key));
            let place = document.filter(|_| !is_assigned).and_then(|file| file.place_of(&key));
            let place = place.as_deref().unwrap_or("the command line");
            anyhow!("{place}: {key}: {}", wording::plain(error.inner().message()))
        })?;
        config.check()?;
        Ok(config)
    }

    /// Each option is short for one key.
    fn all_assignments(&self) -> Vec<Assignment> {
        let address = |address: SocketAddr| Value::from(address.to_string());
        let list =
            |cores: &Vec<u16>| Value::from(Vec::from_iter(cores.iter().map(|&cpu| i64::from(cpu))));
        let options = [
            ("listeners.0.bind", self.mqtt.map(address)),
            ("http.bind", self.http.map(address)),
            ("node.cores", self.cores.as_ref().map(list)),
            ("node.data_dir", self.data_dir.as_deref().map(Value::from)),
            ("api_key.bootstrap_file", self.api_keys.as_deref().map(Value::from)),
        ];
        let given = |(key, value): (&str, Option<Value>)| {
            Some(Assignment { key: key.into(), value: value? })
        };
        options.into_iter().filter_map(given).chain(self.assignments.iter().cloned()).collect()
    }
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    text.parse().map_err(|_| wording::EXPECTED_ADDRESS)
}

fn cpu(text: &str) -> Result<u16, &'static str> {
    text.parse().map_err(|_| "expected the numbers of CPUs with commas between them, as in 0,1,2")
}

fn key_part(segment: &Segment) -> String {
    match segment {
        Segment::Seq { index } => index.to_string(),
        named => named.to_string(),
    }
}
