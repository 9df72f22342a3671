use std::net::SocketAddr;
use std::rc::Rc;

use ringmq_broker::Shard;
use ringmq_model::{ShardId, Timestamp};
use ringmq_runtime::{Control, Stopped};
use serde::Deserialize;

use super::body::RequestBody;
use super::json;
use crate::auth::Caller;
use crate::gateway::Worker;
use crate::memory::Account;
use crate::{ApiError, Gateway};

/// About the microseconds of one long visit, and of taking up what it brings.
const LONG_VISIT_WORK: usize = 256;

/// A request that its route admits, as the handler gets it.
pub struct Exchange {
    pub worker: Rc<Worker>,
    pub peer: SocketAddr,
    pub caller: Caller,
    /// What stands for the `{...}` in the route's path, decoded.
    pub parameter: String,
    pub query: String,
    pub body: RequestBody,
    pub account: Rc<Account>,
}

impl Exchange {
    pub fn gateway(&self) -> &Gateway {
        &self.worker.gateway
    }

    pub fn control(&self) -> &Control {
        self.worker.local.control()
    }

    /// For a slice of a loop over a shard's tables. However many calls want one, they take turns.
    pub async fn visit_at_length<T: Send + 'static>(
        &self,
        shard: ShardId,
        look: impl FnOnce(&mut Shard) -> T + Send + 'static,
    ) -> Result<T, Stopped> {
        let _only_one = self.worker.long_visit.lock().await;
        self.worker.local.spend(LONG_VISIT_WORK).await;
        self.control().visit(shard, look).await
    }

    pub fn now(&self) -> Timestamp {
        self.worker.local.clocks().steady
    }

    pub fn node_name(&self) -> &str {
        &self.gateway().options.node_name
    }

    /// Parameters that `T` does not name are ignored, as in EMQX.
    pub fn query<'a, T: Deserialize<'a>>(&'a self) -> Result<T, ApiError> {
        let deserializer = serde_html_form::Deserializer::from_bytes(self.query.as_bytes());
        serde_path_to_error::deserialize(deserializer)
            .map_err(|error| ApiError::invalid_parameter(error.to_string()))
    }

    /// The body is read as JSON whatever its content type, since `curl -d` names another.
    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> Result<T, ApiError> {
        let mut deserializer = serde_json::Deserializer::from_str(json::text_of(&self.body)?);
        let value = serde_path_to_error::deserialize(&mut deserializer)
            .map_err(|error| json::refusal(error.inner(), &error))?;
        deserializer.end().map_err(|error| json::refusal(&error, &error))?;
        Ok(value)
    }
}
