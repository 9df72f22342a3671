//! The kinds of load that the shapes are made of.

mod churn;
mod crowd;
mod device;
mod flow;
mod http;
mod ledger;
mod message;
mod requests;
mod retained;
mod subscriptions;

use anyhow::Result;

pub use crowd::{Crowd, Rest};

use crate::{
    client::{Profile, Role},
    run::Run,
    shapes::{Engine, Parameters},
};

const BACKGROUND_SUBSCRIPTIONS_PER_CLIENT: usize = 1000;

pub fn start(run: &mut Run) -> Result<()> {
    subscribe_in_background(run)?;
    match run.parameters.engine {
        Engine::Flow(topology) => flow::run(run, topology),
        Engine::HttpRequests | Engine::MqttRequests => requests::run(run),
        Engine::Crowd { subscribes } => crowd::idle(run, subscribes),
        Engine::Storm => crowd::storm(run),
        Engine::ConnectChurn => churn::connect(run),
        Engine::SubscribeChurn => churn::subscribe(run),
        Engine::Subscriptions => subscriptions::run(run),
        Engine::Retained => retained::run(run),
        Engine::Device => device::run(run),
    }
}

fn subscriber(parameters: &Parameters, filters: Vec<String>) -> Profile {
    let Parameters { persistent, qos, .. } = *parameters;
    Profile {
        filters,
        persistent,
        qos,
        ..Profile::new(Role::Subscriber, parameters.subscriber_version)
    }
}

/// A filter that lies among the run's topics and matches none of them.
fn idle_filter(prefix: &str, number: u64, wildcard: bool) -> String {
    match (wildcard, number % 3) {
        (false, _) => format!("{prefix}/{}/idle{number}", number % 1000),
        (true, 0) => format!("{prefix}/+/idle{number}"),
        (true, 1) => format!("{prefix}/idle{number}/#"),
        (true, _) => format!("{prefix}/{}/+/idle{number}", number % 1000),
    }
}

fn subscribe_in_background(run: &mut Run) -> Result<()> {
    let (parameters, prefix) = (run.parameters, run.prefix.clone());
    let total = parameters.background_subscriptions;
    let clients = total.div_ceil(BACKGROUND_SUBSCRIPTIONS_PER_CLIENT);
    run.connect(clients, |client| {
        let numbers = (client as u64..total as u64).step_by(clients);
        let filters = numbers.map(|number| idle_filter(&prefix, number, parameters.wildcard));
        subscriber(parameters, filters.collect())
    })?;
    Ok(())
}
