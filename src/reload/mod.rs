//! Putting changed settings and files in force while the broker runs.
//!
//! No fault may keep a revoked credential alive. So what is good is applied whatever else is bad or
//! waits for a restart, and the rest is reported. Only the settings change all together or not at
//! all: a new way to log in must not come without the ACL file that was named with it.

pub mod socket;

use std::sync::Arc;

use anyhow::Result;
use ringmq_http_gateway::Gateway;
use ringmq_runtime::Runtime;

use crate::config::{Config, Source};

/// One reload.
struct Reload<'a> {
    runtime: &'a Runtime,
    gateway: &'a Gateway,
    /// The settings in force.
    config: &'a mut Config,
    not_applied: Vec<String>,
}

/// Updates `config` to the settings in force. An error has a line for each thing left unapplied.
pub fn run(
    source: &Source,
    config: &mut Config,
    runtime: &Runtime,
    gateway: &Gateway,
) -> Result<(), String> {
    let mut reload = Reload { runtime, gateway, config, not_applied: Vec::new() };
    let has_new_settings = reload.apply_settings(source).unwrap_or_else(|fault| {
        reload.not_applied.push(format!("the configuration: {fault:#}"));
        false
    });
    if !has_new_settings {
        reload.apply_files();
    }
    match gateway.prepare_reload() {
        Ok(keys) => gateway.apply_reload(keys),
        Err(fault) => reload.not_applied.push(format!("the API's credentials: {fault}")),
    }
    reload.report()
}

impl Reload<'_> {
    /// Applies changed settings with all of their files. False if none that reloads has changed.
    fn apply_settings(&mut self, source: &Source) -> Result<bool> {
        let (next, waiting) = self.config.reloaded_from(&source.load()?);
        self.not_applied.extend(waiting.iter().map(|change| format!("{change} needs a restart")));
        if next == *self.config {
            return Ok(false);
        }
        let control = self.runtime.control();
        control.reload(next.load_access(control.access().policy())?)?;
        if next.mqtt != self.config.mqtt {
            control.reload_mqtt(&next.mqtt)?;
            self.gateway.reload_mqtt(&next.mqtt);
        }
        *self.config = next;
        Ok(true)
    }

    /// Applies each good file that the settings in force name.
    fn apply_files(&mut self) {
        let former = self.runtime.control().access();
        let (policy, faults) = former.policy().reload_each(&self.config.auth);
        self.not_applied.extend(faults.iter().map(ToString::to_string));
        let (listeners, http) = (&self.config.listeners, self.config.http_listener());
        let (access, mut faults) = former.reload_each(listeners, &http, Arc::new(policy));
        faults.extend(self.runtime.control().reload(access).err());
        self.not_applied.extend(faults.iter().map(ToString::to_string));
    }

    fn report(self) -> Result<(), String> {
        if self.not_applied.is_empty() {
            tracing::info!("reloaded");
            return Ok(());
        }
        let mut report = String::from("the reload applied all but this:");
        for item in self.not_applied {
            tracing::error!("the reload did not apply this: {item}");
            report.extend(["\n- ", &item]);
        }
        Err(report)
    }
}
