//! What a reload can take from a changed configuration, and what has to wait for a restart.

use std::collections::BTreeSet;

use ringmq_runtime::ListenerSettings;

use super::Config;
use super::assignment::is_within;

impl Config {
    /// This running configuration with all that a reload can take from `staged`, and the names of
    /// the other changes.
    pub fn reloaded_from(&self, staged: &Self) -> (Self, Vec<String>) {
        let mut next = Self { auth: staged.auth.clone(), ..self.clone() };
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
        ["auth", "http.tls", "listeners"].iter().any(|table| is_within(key, table))
            && !(key.ends_with(".bind") || key.ends_with(".protocol"))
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
