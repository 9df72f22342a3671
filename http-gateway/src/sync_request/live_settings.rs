//! `[sync_request]` as changed through the API.
//!
//! The later change wins. What the API set is saved beside the configuration that it overrode, and
//! holds across restarts until that configuration changes.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use arc_swap::{ArcSwap, Guard};
use ringmq_model::Period;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::http::{Answer, Exchange, Reply};
use crate::{ApiError, GatewayError, SyncRequestSettings, files};

pub const SYNC_REQUEST_FILE: &str = "sync-request.json";
/// Bytes in the body of a change. As a tree of values it takes many times that.
const BODY_SIZE_MAX: usize = 16 << 10;
const PLUGIN_NAME: &str = "emqx_sync_request";

/// Settings by name, with their values as they were written: `default_timeout`, `max_timeout`,
/// `max_inflight_requests`, `max_payload_size`, `late_reply_grace` and `mqtt3_responder`.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Written(Map<String, Value>);

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with the saved settings")]
struct Saved {
    configured: SyncRequestSettings,
    changes: Written,
}

pub struct Current {
    pub values: SyncRequestSettings,
    written: Written,
}

pub struct LiveSettings {
    configured: SyncRequestSettings,
    current: ArcSwap<Current>,
    /// The lock keeps the file and `current` in the same order.
    path: Mutex<PathBuf>,
}

impl LiveSettings {
    pub fn load(directory: &Path, configured: &SyncRequestSettings) -> Result<Self, GatewayError> {
        configured.check()?;
        let path = directory.join(SYNC_REQUEST_FILE);
        let damaged = |cause| GatewayError::Content {
            path: path.clone(),
            cause: format!("{cause}; delete the file to use the configured settings"),
        };
        let mut changes = Written::default();
        if files::exists(&path)? {
            let saved: Saved = serde_json::from_str(&files::read(&path)?)
                .map_err(|error| damaged(error.to_string()))?;
            if saved.configured != *configured {
                std::fs::remove_file(&path).map_err(GatewayError::file("remove", &path))?;
                tracing::warn!("[sync_request] has changed, and replaces what the API had set");
            } else if !saved.changes.0.is_empty() {
                tracing::info!("using the sync request settings in {}", path.display());
                changes = saved.changes;
            }
        }
        let current = ArcSwap::from_pointee(apply(configured, &changes).map_err(damaged)?);
        Ok(Self { configured: configured.clone(), current, path: path.into() })
    }

    pub fn current(&self) -> Guard<Arc<Current>> {
        self.current.load()
    }

    /// Waits for the disk.
    fn replace(&self, changes: Written) -> Result<(), ApiError> {
        let current = apply(&self.configured, &changes).map_err(ApiError::bad_config)?;
        let saved = json!(Saved { configured: self.configured.clone(), changes });
        let path = self.path.lock().map_err(ApiError::internal)?;
        files::write(&path, &format!("{saved:#}\n")).map_err(ApiError::internal)?;
        tracing::info!(settings = %serde_json::json!(current.values), "the API changed the sync request settings");
        self.current.store(current.into());
        Ok(())
    }
}

fn apply(configured: &SyncRequestSettings, changes: &Written) -> Result<Current, String> {
    let mut written = spell(configured);
    written.0.extend(changes.0.clone().into_iter().filter(|(_, value)| !value.is_null()));
    let values: SyncRequestSettings =
        serde_path_to_error::deserialize(&written.0).map_err(|error| {
            // EMQX's callers look for these words.
            let kind = match error.path().to_string().as_str() {
                "default_timeout" | "max_timeout" | "late_reply_grace" => "invalid_duration",
                "max_payload_size" => "invalid_bytesize",
                "max_inflight_requests" => "invalid_positive_integer",
                _ => "invalid_setting",
            };
            format!("{error} ({kind})")
        })?;
    values.check().map_err(|error| error.to_string())?;
    Ok(Current { values, written })
}

/// EMQX's four settings as it spells them, and the other two where they are not the default.
fn spell(settings: &SyncRequestSettings) -> Written {
    let period = |period: Period| match period.0.subsec_millis() {
        0 => json!(format!("{}s", period.0.as_secs())),
        _ => json!(period),
    };
    let mut written = vec![
        ("default_timeout", period(settings.default_timeout)),
        ("max_timeout", period(settings.max_timeout)),
        ("max_inflight_requests", json!(settings.max_inflight_requests)),
        ("max_payload_size", json!(settings.max_payload_size)),
    ];
    let default = SyncRequestSettings::default();
    if settings.late_reply_grace != default.late_reply_grace {
        written.push(("late_reply_grace", period(settings.late_reply_grace)));
    }
    if settings.mqtt3_responder != default.mqtt3_responder {
        written.push(("mqtt3_responder", json!(settings.mqtt3_responder)));
    }
    Written(written.into_iter().map(|(name, value)| (name.into(), value)).collect())
}

fn check_plugin(name_and_version: &str) -> Result<(), ApiError> {
    match name_and_version.split('-').next() {
        Some(PLUGIN_NAME) => Ok(()),
        _ => Err(ApiError::not_found("Plugin Not Found")),
    }
}

pub async fn get(exchange: Exchange) -> Answer {
    check_plugin(&exchange.parameter)?;
    Ok(Reply::json(&exchange.gateway().live_settings.current().written))
}

pub async fn put(exchange: Exchange) -> Answer {
    check_plugin(&exchange.parameter)?;
    if exchange.body.len() > BODY_SIZE_MAX {
        return Err(ApiError::too_large("The settings exceed 16 KiB."));
    }
    let (changes, gateway) = (exchange.json()?, exchange.worker.gateway.clone());
    exchange.control().offload(move || gateway.live_settings.replace(changes)).await??;
    Ok(Reply::no_content())
}
