use std::net::SocketAddr;
use std::rc::Rc;

use bytes::Bytes;
use ringmq_model::Timestamp;
use ringmq_runtime::Control;
use serde::Deserialize;

use super::json;
use crate::auth::Caller;
use crate::gateway::Worker;
use crate::{ApiError, Gateway};

/// A request that its route admits, as the handler gets it.
pub struct Exchange {
    pub worker: Rc<Worker>,
    pub peer: SocketAddr,
    pub caller: Caller,
    /// What stands for the `{...}` in the route's path, decoded.
    pub parameter: String,
    pub query: String,
    pub body: Bytes,
}

impl Exchange {
    pub fn gateway(&self) -> &Gateway {
        &self.worker.gateway
    }

    pub fn control(&self) -> &Control {
        self.worker.local.control()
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
