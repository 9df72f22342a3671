//! Which of the broker's listeners each client connects to.

use anyhow::Result;

use super::Endpoint;
use crate::options::Target;

#[derive(Clone, Copy, Debug)]
pub enum Role {
    Publisher,
    /// Every other client.
    Subscriber,
}

pub struct Listeners {
    /// By role.
    endpoints: [Vec<Endpoint>; 2],
}

impl Listeners {
    pub fn new(target: &Target) -> Result<Self> {
        let resolve = |names: &[String]| -> Result<Vec<_>> {
            names.iter().map(|name| Endpoint::mqtt(name, target)).collect()
        };
        let for_subscribers =
            if target.subscriber_mqtt.is_empty() { &target.mqtt } else { &target.subscriber_mqtt };
        Ok(Self { endpoints: [resolve(&target.mqtt)?, resolve(for_subscribers)?] })
    }

    /// A client that reconnects gets the same one, where its TLS tickets are valid.
    pub fn of(&mut self, client: usize, role: Role) -> &mut Endpoint {
        let endpoints = &mut self.endpoints[role as usize];
        let index = client % endpoints.len();
        &mut endpoints[index]
    }
}
