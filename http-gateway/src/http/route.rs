//! A row of the route table: what it matches, who may call it, its handler and its description.

use std::pin::Pin;

use hyper::Method;
use schemars::{JsonSchema, Schema, SchemaGenerator};

use super::{Answer, Exchange};
use crate::auth::Access;

pub(super) type Handling = Pin<Box<dyn Future<Output = Answer>>>;

pub(super) type Describe = fn(&mut SchemaGenerator) -> Schema;

pub(super) enum Handler {
    SyncRequest,
    Other(Box<dyn Fn(Exchange) -> Handling + Send + Sync>),
}

pub(super) enum Content {
    None,
    Text,
    Json(Describe),
}

pub struct Route {
    pub(super) method: Method,
    /// It may hold one `{name}`, which stands for one segment.
    pub(super) path: &'static str,
    pub(super) access: Access,
    pub(super) handler: Handler,
    /// A route without one is left out of the OpenAPI description.
    pub(super) summary: Option<&'static str>,
    pub(super) queries: Vec<Describe>,
    pub(super) body: Option<Describe>,
    pub(super) responses: Vec<(u16, Content)>,
}

impl Route {
    pub fn new<F: Future<Output = Answer> + 'static>(
        method: Method,
        path: &'static str,
        access: Access,
        handler: impl Fn(Exchange) -> F + Send + Sync + 'static,
    ) -> Self {
        let handler = Handler::Other(Box::new(move |exchange| Box::pin(handler(exchange))));
        Self::to(handler, method, path, access)
    }

    pub fn sync_request(method: Method, path: &'static str, access: Access) -> Self {
        Self::to(Handler::SyncRequest, method, path, access)
    }

    fn to(handler: Handler, method: Method, path: &'static str, access: Access) -> Self {
        Self {
            method,
            path,
            access,
            handler,
            summary: None,
            queries: Vec::new(),
            body: None,
            responses: Vec::new(),
        }
    }

    pub fn summary(self, summary: &'static str) -> Self {
        Self { summary: Some(summary), ..self }
    }

    /// The fields of `T` are query parameters.
    pub fn query<T: JsonSchema>(mut self) -> Self {
        self.queries.push(T::json_schema);
        self
    }

    pub fn takes<T: JsonSchema>(self) -> Self {
        Self { body: Some(SchemaGenerator::subschema_for::<T>), ..self }
    }

    pub fn gives<T: JsonSchema>(mut self, statuses: &[u16]) -> Self {
        let content = || Content::Json(SchemaGenerator::subschema_for::<T>);
        self.responses.extend(statuses.iter().map(|&status| (status, content())));
        self
    }

    pub fn gives_text(mut self) -> Self {
        self.responses.push((200, Content::Text));
        self
    }

    pub fn gives_nothing(mut self) -> Self {
        self.responses.push((204, Content::None));
        self
    }

    pub fn fails(self, statuses: &[u16]) -> Self {
        self.gives::<crate::ApiError>(statuses)
    }

    pub(super) fn is_sync_request(&self) -> bool {
        matches!(self.handler, Handler::SyncRequest)
    }

    /// The parts of the path before, in and after its braces.
    pub(super) fn template(&self) -> Option<(&'static str, &'static str, &'static str)> {
        let (before, rest) = self.path.split_once('{')?;
        rest.split_once('}').map(|(name, after)| (before, name, after))
    }

    /// If the route matches `path`, the text that stands for its parameter.
    pub(super) fn capture<'a>(&self, path: &'a str) -> Option<&'a str> {
        let Some((before, _, after)) = self.template() else {
            return (path == self.path).then_some("");
        };
        let parameter = path.strip_prefix(before)?.strip_suffix(after)?;
        (!parameter.is_empty() && !parameter.contains('/')).then_some(parameter)
    }
}
