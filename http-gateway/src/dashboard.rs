//! The dashboard's files. They hold no data: the page logs in and calls the API like any caller.

use std::future::ready;

use hyper::Method;

use crate::auth::Access;
use crate::http::{Headers, Reply, Route, header};

/// Nothing inline and nothing from elsewhere. Trusted Types make the browser refuse any script
/// that would turn text into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

const fn headers(content_type: &'static str) -> Headers<5> {
    [
        header("content-type", content_type),
        header("content-security-policy", POLICY),
        header("x-content-type-options", "nosniff"),
        header("referrer-policy", "no-referrer"),
        header("cache-control", "no-cache"),
    ]
}

static HTML: Headers<5> = headers("text/html; charset=utf-8");
static STYLE: Headers<5> = headers("text/css; charset=utf-8");
static SCRIPT: Headers<5> = headers("text/javascript; charset=utf-8");
static IMAGE: Headers<5> = headers("image/svg+xml");

pub fn routes() -> impl Iterator<Item = Route> {
    macro_rules! asset {
        ($name:literal, $headers:ident) => {
            (
                concat!("/dashboard/", $name),
                &$headers,
                include_str!(concat!("../dashboard/", $name)),
            )
        };
    }
    [
        ("/", &HTML, include_str!("../dashboard/index.html")),
        asset!("style.css", STYLE),
        asset!("logo.svg", IMAGE),
        asset!("api.js", SCRIPT),
        asset!("chart.js", SCRIPT),
        asset!("clients.js", SCRIPT),
        asset!("dom.js", SCRIPT),
        asset!("format.js", SCRIPT),
        asset!("main.js", SCRIPT),
        asset!("overview.js", SCRIPT),
        asset!("queues.js", SCRIPT),
        asset!("request.js", SCRIPT),
    ]
    .into_iter()
    .map(|(path, headers, text)| {
        Route::new(Method::GET, path, Access::Open, move |_| ready(Ok(Reply::new(headers, text))))
    })
}
