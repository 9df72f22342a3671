//! `ringmq ctl drain`: starts a drain and follows it to its end, or cancels it.

use std::io::{self, Write};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use clap::Args;
use ringmq_model::Period;
use serde_json::{Value, json};
use ureq::http::Method;

use super::api::Api;
use super::terminal::{self, text};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct Options {
    /// Clients to disconnect each second [default: 1000, or enough to end in a minute]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..))]
    rate: Option<u32>,
    /// How long each client has to come back before its will is published [default: 5m]
    #[arg(long, value_name = "DURATION")]
    grace: Option<String>,
    /// End the drain, and take clients again
    #[arg(long, conflicts_with_all = ["rate", "grace"])]
    cancel: bool,
}

pub fn run(api: &Api, options: &Options, json: bool) -> Result<String> {
    let (status, outcome) = match options.cancel {
        true => (call(api, Method::DELETE, "")?, "The broker takes clients."),
        false => (follow(api, options)?, "Drained: no client is left."),
    };
    Ok(match json {
        true => terminal::json(&status),
        false => format!("{outcome} Held wills: {}.\n", text(&status["held_wills"])),
    })
}

fn follow(api: &Api, Options { rate, grace, .. }: &Options) -> Result<Value> {
    let mut status = call(api, Method::POST, &json!({"rate": rate, "grace": grace}).to_string())?;
    let (rate, grace) = (text(&status["rate"]), text(&status["grace"]));
    note(&format!("Draining {rate} clients a second, with a grace of {grace}."));
    if outlasts_grace(&status) {
        note(
            "Warning: at this rate the first wills are published before the last client has left. \
             Run this again with a higher --rate or a longer --grace.",
        );
    }
    let mut progress_at = Instant::now();
    loop {
        let left = text(&status["connections"]);
        match status["state"].as_str() {
            Some("drained") => return Ok(status),
            Some("serving") => bail!("the drain was cancelled, or the broker has restarted"),
            Some("store_full") => bail!(
                "the store is full, so clients whose wills it cannot hold stay connected ({left} \
                 left). The drain goes on once there is room; `--grace 0` publishes their wills \
                 instead, and `--cancel` ends it"
            ),
            _ => {}
        }
        if Instant::now() >= progress_at {
            note(&format!("Clients left: {left}"));
            progress_at = Instant::now() + PROGRESS_INTERVAL;
        }
        thread::sleep(POLL_INTERVAL);
        status = call(api, Method::GET, "")?;
    }
}

fn outlasts_grace(status: &Value) -> bool {
    let number = |name| status[name].as_f64().unwrap_or_default();
    let grace = status["grace"].as_str().and_then(|grace| grace.parse().ok());
    grace.is_some_and(|Period(grace)| {
        !grace.is_zero() && number("connections") > number("rate") * grace.as_secs_f64()
    })
}

fn call(api: &Api, method: Method, body: &str) -> Result<Value> {
    api.call_with_body((method, "drain".into()), body)?.context("the broker's answer is empty")
}

/// Progress goes to standard error, so that the output is only the result.
fn note(line: &str) {
    let _ = writeln!(io::stderr(), "{line}");
}
