//! The OpenAPI description, made from the route table and the types that the handlers use.

use std::sync::LazyLock;

use hyper::StatusCode;
use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::reply::JSON;
use super::route::{Content, Describe};
use super::{Answer, ApiError, Exchange, Reply, Route};
use crate::VERSION;
use crate::auth::Access;
use crate::routes::ROUTES;

pub async fn get(_: Exchange) -> Answer {
    static DOCUMENT: LazyLock<String> = LazyLock::new(|| document().to_string());
    Ok(Reply::new(&JSON, DOCUMENT.as_str()))
}

fn document() -> Value {
    let mut settings = SchemaSettings::draft2020_12();
    settings.definitions_path = "/components/schemas".into();
    let mut generator = settings.into_generator();
    let mut paths = json!({});
    for route in ROUTES.iter().filter(|route| route.summary.is_some()) {
        paths[route.path][route.method.as_str().to_lowercase()] = operation(route, &mut generator);
    }
    json!({
        "openapi": "3.1.0",
        "info": { "title": "RingMQ", "version": VERSION },
        "paths": paths,
        "components": {
            "schemas": generator.take_definitions(true),
            "securitySchemes": {
                "apiKey": { "type": "http", "scheme": "basic" },
                "login": { "type": "http", "scheme": "bearer" },
            },
        },
    })
}

fn operation(route: &Route, generator: &mut SchemaGenerator) -> Value {
    let mut operation = json!({
        "summary": route.summary,
        "parameters": parameters(route, generator),
        "responses": { "default": response("A failure", &error_content(), generator) },
        "security": [],
    });
    if let Some(body) = route.body {
        operation["requestBody"] = json!({ "required": true, "content": in_json(body, generator) });
    }
    let mut denials = [].as_slice();
    match route.access {
        Access::Open => {}
        Access::Login => (operation["security"], denials) = (json!([{ "login": [] }]), &[401]),
        Access::Needs(role, scope) => {
            operation["security"] = json!([{ "apiKey": [] }, { "login": [] }]);
            operation["x-role"] = json!(role);
            operation["x-scope"] = json!(scope);
            denials = &[401, 403];
        }
    }
    let denials: Vec<_> = denials.iter().map(|&status| (status, error_content())).collect();
    for (status, content) in route.responses.iter().chain(&denials) {
        let reason = StatusCode::from_u16(*status).ok().and_then(|code| code.canonical_reason());
        operation["responses"][status.to_string()] =
            response(reason.unwrap_or_default(), content, generator);
    }
    operation
}

fn parameters(route: &Route, generator: &mut SchemaGenerator) -> Vec<Value> {
    let mut parameters = Vec::from_iter(route.template().map(|(_, name, _)| {
        json!({ "name": name, "in": "path", "required": true, "schema": { "type": "string" } })
    }));
    for describe in &route.queries {
        let query = describe(generator).to_value();
        let fields = query["properties"].as_object().into_iter().flatten();
        parameters.extend(
            fields.map(|(name, schema)| json!({ "name": name, "in": "query", "schema": schema })),
        );
    }
    parameters
}

fn response(description: &str, content: &Content, generator: &mut SchemaGenerator) -> Value {
    let content = match content {
        Content::None => return json!({ "description": description }),
        Content::Text => json!({ "text/plain": { "schema": { "type": "string" } } }),
        Content::Json(describe) => in_json(*describe, generator),
    };
    json!({ "description": description, "content": content })
}

fn error_content() -> Content {
    Content::Json(SchemaGenerator::subschema_for::<ApiError>)
}

fn in_json(describe: Describe, generator: &mut SchemaGenerator) -> Value {
    json!({ "application/json": { "schema": describe(generator) } })
}
