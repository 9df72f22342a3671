//! A blocking HTTP/1.1 client that lets a test see and shape the bytes.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use super::open_socket;

/// The path of the sync request.
pub const REQUEST: &str = "/api/v5/plugin_api/emqx_sync_request/request";

#[derive(Clone)]
pub struct Http {
    address: SocketAddr,
    /// The value of the `Authorization` header.
    pub authorization: Option<String>,
}

impl Http {
    /// A client without credentials.
    pub fn new(address: SocketAddr) -> Self {
        Self { address, authorization: None }
    }

    /// Authenticates with `key:secret`.
    pub fn with_key(self, key: &str) -> Self {
        Self { authorization: Some(format!("Basic {}", BASE64_STANDARD.encode(key))), ..self }
    }

    pub fn get(&self, path: &str) -> Response {
        self.call("GET", path, "")
    }

    pub fn post(&self, path: &str, body: &Value) -> Response {
        self.call("POST", path, &body.to_string())
    }

    pub fn call(&self, method: &str, path: &str, body: &str) -> Response {
        Response::read(&mut self.send(method, path, body))
    }

    /// Sends a request on a new connection. [`Response::read`] waits for the answer, and dropping
    /// the connection hangs up.
    pub fn send(&self, method: &str, path: &str, body: &str) -> BufReader<TcpStream> {
        let mut socket = open_socket(self.address);
        socket.write_all(self.request(method, path, body).as_bytes()).unwrap();
        BufReader::new(socket)
    }

    pub fn request(&self, method: &str, path: &str, body: &str) -> String {
        let authorization = self.authorization.as_ref();
        format!(
            "{method} {path} HTTP/1.1\r\nHost: localhost\r\n{}Content-Type: application/json\r\n\
             Content-Length: {}\r\n\r\n{body}",
            authorization.map(|value| format!("Authorization: {value}\r\n")).unwrap_or_default(),
            body.len(),
        )
    }
}

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    /// By name, in lower case.
    pub headers: HashMap<String, String>,
    pub body: String,
}

impl Response {
    /// Reads one response, whose body has a `Content-Length` or is empty.
    pub fn read(connection: &mut impl BufRead) -> Self {
        let mut lines = connection.by_ref().lines().map(Result::unwrap);
        let status_line = lines.next().expect("the broker answers before it closes");
        let status = status_line.split(' ').nth(1).unwrap().parse().unwrap();
        let headers: HashMap<_, _> = lines
            .map_while(|line| {
                line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()))
            })
            .collect();
        let len = headers.get("content-length").map_or(0, |len| len.parse().unwrap());
        let mut response = Self { status, headers, body: String::new() };
        connection.take(len).read_to_string(&mut response.body).unwrap();
        response
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        assert!(self.headers["content-type"].starts_with("application/json"), "{self:?}");
        serde_json::from_str(&self.body).unwrap()
    }
}
