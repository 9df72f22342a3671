//! One request: its route, then its credentials, and only then its body.

use std::convert::Infallible;
use std::rc::Rc;

use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{ALLOW, AUTHORIZATION, CONTENT_TYPE, HeaderValue, ORIGIN};
use hyper::http::request::Parts;
use hyper::{Method, Request, Response, StatusCode};
use percent_encoding::percent_decode_str;

use super::body::{RequestBody, ResponseBody, read_body};
use super::connection::Connection;
use super::route::{Handler, Handling};
use super::{ApiError, Exchange, Reply, Route};
use crate::auth::{Access, Caller};
use crate::memory::Purpose;
use crate::routes::ROUTES;
use crate::sync_request;

/// Bytes in the body of a caller without credentials, which can only be a login.
const OPEN_BODY_SIZE_MAX: usize = 4096;
/// What a request takes without its body: its future, and its state in hyper.
const REQUEST_SIZE: usize = 2 << 10;
/// A place in a map of headers.
const HEADER_SIZE: usize = 112;
/// A smaller response is never refused.
const SMALL_RESPONSE_SIZE: usize = 4 << 10;

/// What is left of a request once its head is read. The sync request is the one that is not boxed.
enum Work {
    SyncRequest(Incoming),
    Other(Handling),
    NoRoute(Reply),
    Refused(ApiError),
}

/// A request under way, as its connection's watch sees it.
struct Underway(Rc<Connection>);

impl Drop for Underway {
    fn drop(&mut self) {
        self.0.watch.note_request_end(self.0.worker.local.clocks().listening);
    }
}

pub fn dispatch(
    connection: Rc<Connection>,
    request: Request<Incoming>,
) -> impl Future<Output = Result<Response<Full<ResponseBody>>, Infallible>> + use<> {
    connection.watch.note_request_start();
    let (head, body) = request.into_parts();
    let (caller, work) = route(&connection, &head, body);
    // The path and the query are kept as they came, and parsed.
    let target_size = 2 * head.uri.path_and_query().map_or(0, |target| target.as_str().len());
    let own_size = REQUEST_SIZE + target_size + HEADER_SIZE * head.headers.capacity();
    let mut charge = connection.account.charge(own_size);
    let underway = Underway(connection);
    let is_get = head.method == Method::GET;
    let is_head = head.method == Method::HEAD;
    // The headers point into the read buffer, which a waiting call must not keep.
    let mut headers = head.headers;
    headers.clear();
    async move {
        let underway = underway;
        let Connection { worker, account, peer, .. } = &*underway.0;
        let answer = match work {
            Work::SyncRequest(body) => {
                let size_max = worker.gateway.options.http.max_body_size.bytes();
                let body = read_body(worker, account, body, size_max).await;
                let answer = sync_request::handle(worker, account, body.as_deref());
                drop(body);
                answer.await
            }
            Work::Other(handling) => handling.await,
            Work::NoRoute(reply) => Ok(reply),
            Work::Refused(error) => Err(error),
        };
        // Other calls have had an effect by now, so they look for room themselves.
        let answer = answer.and_then(|reply| {
            if is_get && reply.size() > SMALL_RESPONSE_SIZE {
                account.check_room(reply.size(), Purpose::Response)?;
            }
            Ok(reply)
        });
        let reply = answer.unwrap_or_else(|error| worker.fail(*peer, caller, error));
        let reply = if is_head { reply.without_body() } else { reply };
        charge.set(own_size + reply.size());
        Ok(reply.into_response(headers, charge))
    }
}

fn route(connection: &Connection, head: &Parts, body: Incoming) -> (Caller, Work) {
    let (worker, path) = (&connection.worker, head.uri.path());
    let method = if head.method == Method::HEAD { &Method::GET } else { &head.method };
    let mut routes = ROUTES.iter().filter(|route| route.method == method);
    let Some((route, parameter)) = routes.find_map(|route| Some((route, route.capture(path)?)))
    else {
        return (Caller::Unknown, Work::NoRoute(no_route(path)));
    };
    let credentials = head.headers.get(AUTHORIZATION).map(HeaderValue::as_bytes);
    let now = worker.local.clocks().steady;
    match worker.gateway.authenticator.authorize(route.access, credentials, now) {
        Ok(caller) => {
            if route.access != Access::Open {
                connection.account.note_authenticated();
            }
            let work = work_of(connection, caller, route, parameter, head, body);
            (caller, work.unwrap_or_else(Work::Refused))
        }
        Err((caller, error)) => (caller, Work::Refused(error)),
    }
}

fn work_of(
    connection: &Connection,
    caller: Caller,
    route: &'static Route,
    parameter: &str,
    head: &Parts,
    body: Incoming,
) -> Result<Work, ApiError> {
    let worker = &connection.worker;
    refuse_forms(head)?;
    let Handler::Other(handler) = &route.handler else {
        return Ok(Work::SyncRequest(body));
    };

    let parameter = percent_decode_str(parameter).decode_utf8();
    let mut exchange = Exchange {
        worker: worker.clone(),
        peer: connection.peer,
        caller,
        parameter: parameter.map_err(|_| ApiError::bad_request("The path is not UTF-8."))?.into(),
        query: head.uri.query().unwrap_or_default().into(),
        body: RequestBody::default(),
        account: connection.account.clone(),
    };
    let size_max = match route.access {
        Access::Open => OPEN_BODY_SIZE_MAX,
        _ => worker.gateway.options.http.max_body_size.bytes(),
    };
    Ok(Work::Other(Box::pin(async move {
        exchange.body = read_body(&exchange.worker, &exchange.account, body, size_max).await?;
        handler(exchange).await
    })))
}

/// A browser that remembers an API key also sends it with another site's form. Browsers name their
/// origin, and send JSON across sites only after a CORS check, which nothing here passes.
fn refuse_forms(head: &Parts) -> Result<(), ApiError> {
    let is_json = |value: &HeaderValue| value.as_bytes().starts_with(b"application/json");
    if head.headers.contains_key(ORIGIN)
        && head.method == Method::POST
        && !head.headers.get(CONTENT_TYPE).is_some_and(is_json)
    {
        let message = "content-type:application/json Required";
        let status = StatusCode::UNSUPPORTED_MEDIA_TYPE;
        return Err(ApiError::new(status, "UNSUPPORTED_MEDIA_TYPE", message));
    }
    Ok(())
}

fn no_route(path: &str) -> Reply {
    let routes = ROUTES.iter().filter(|route| route.capture(path).is_some());
    let methods = routes.map(|route| route.method.as_str()).collect::<Vec<_>>().join(", ");
    match HeaderValue::from_str(&methods) {
        Ok(allowed) if !allowed.is_empty() => {
            let message = format!("This path takes {methods}.");
            let error =
                ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "METHOD_NOT_ALLOWED", message);
            Reply::from(error).with_header((ALLOW, allowed))
        }
        _ => ApiError::not_found("Request Path Not Found").into(),
    }
}
