//! What a reload can take from a changed configuration, and what has to wait for a restart.

use std::collections::BTreeSet;

use ringmq_model::MqttSettings;
use ringmq_runtime::ListenerSettings;

use super::Config;
use super::assignment::is_within;

/// Names the `[mqtt]` keys that a reload applies, once for both of their uses.
macro_rules! reloaded_mqtt_keys {
    ($($key:ident),+) => {
        const RELOADED_MQTT_KEYS: &[&str] = &[$(concat!("mqtt.", stringify!($key))),+];

        fn reloaded_mqtt(running: &MqttSettings, staged: &MqttSettings) -> MqttSettings {
            let staged = staged.clone();
            MqttSettings { $($key: staged.$key,)+ ..running.clone() }
        }
    };
}

reloaded_mqtt_keys!(
    max_mqueue_size,
    full_queue,
    never_drop,
    max_mqueue_len,
    max_client_queue_size,
    max_total_queue_size,
    slow_reader_grace,
    shared_backlog_grace,
    max_session_expiry_interval
);

impl Config {
    /// This running configuration with all that a reload can take from `staged`, and the names of
    /// the other changes.
    pub fn reloaded_from(&self, staged: &Self) -> (Self, Vec<String>) {
        let mqtt = reloaded_mqtt(&self.mqtt, &staged.mqtt);
        let mut next = Self { auth: staged.auth.clone(), mqtt, ..self.clone() };
        let mut waiting = take_listeners(&mut next.listeners, &staged.listeners);
        if self.http.tls.is_some() == staged.http.tls.is_some() {
            next.http.tls = staged.http.tls.clone();
        } else {
            waiting.push("switching http.tls on or off".into());
        }
        let (old, new) = (self.by_key(), staged.by_key());
        let changed = old.keys().chain(new.keys()).filter(|&key| {
            old.get(key) != new.get(key) && !Self::is_reloaded(key) && !is_within(key, "listeners")
        });
        waiting.extend(BTreeSet::from_iter(changed).iter().map(|key| format!("changing {key}")));
        (next, waiting)
    }

    pub fn is_reloaded(key: &str) -> bool {
        let is_access = ["auth", "http.tls", "listeners"].iter().any(|table| is_within(key, table))
            && !(key.ends_with(".bind") || key.ends_with(".protocol"));
        is_access || RELOADED_MQTT_KEYS.contains(&key)
    }
}

/// Gives each running listener the staged table with its address and protocol, wherever in the file
/// that stands, and names the listeners that are left over on either side.
fn take_listeners(running: &mut [ListenerSettings], staged: &[ListenerSettings]) -> Vec<String> {
    let name = |listener: &ListenerSettings| format!("{}://{}", listener.protocol, listener.bind);
    let (mut added, mut waiting) = (Vec::from_iter(staged), Vec::new());
    for listener in running {
        match added.iter().position(|other| name(other) == name(listener)) {
            Some(position) => *listener = added.remove(position).clone(),
            None => waiting.push(format!("removing the listener {}", name(listener))),
        }
    }
    waiting.extend(added.iter().map(|listener| format!("adding the listener {}", name(listener))));
    waiting
}
