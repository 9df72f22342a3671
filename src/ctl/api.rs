//! The HTTP API of the broker that runs on a data directory.

use std::fmt::Display;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result, anyhow, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use ringmq_http_gateway::API_KEY_FILE;
use serde_json::Value;
use ureq::Agent;
use ureq::http::{Method, Request, StatusCode};

use super::{terminal, tls};
use crate::data_directory::{Addresses, HttpAddress};

const TIMEOUT: Duration = Duration::from_secs(60);

/// A method, and a path below `/api/v5/`.
pub type Call = (Method, String);

pub fn encode(text: &str) -> impl Display {
    utf8_percent_encode(text, NON_ALPHANUMERIC)
}

pub struct Api {
    pub addresses: Addresses,
    agent: Agent,
    authorization: String,
}

impl Api {
    pub fn find(directory: &Path, client_cert: Option<&Path>) -> Result<Self> {
        let addresses = Addresses::find(directory)?;
        let path = directory.join(API_KEY_FILE);
        let text =
            fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
        let key = text.trim_start_matches('\u{feff}').trim();
        let agent = Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .proxy(None)
            .timeout_global(Some(TIMEOUT))
            .tls_config(tls::config(client_cert)?)
            .build()
            .into();
        Ok(Self {
            addresses,
            agent,
            authorization: format!("Basic {}", BASE64_STANDARD.encode(key)),
        })
    }

    /// `None` for an answer without a body.
    pub fn call(&self, call: Call) -> Result<Option<Value>> {
        self.call_with_body(call, "")
    }

    pub fn call_with_body(&self, (method, path): Call, body: &str) -> Result<Option<Value>> {
        let url = self.local_url();
        let request = Request::builder().method(method).uri(format!("{url}/api/v5/{path}"));
        let request = request.header("authorization", &self.authorization).body(body)?;
        let response = (self.agent.run(request))
            .map_err(|error| anyhow!("cannot reach {url}: {}", why_unreachable(&error)))?;
        let status = response.status();
        if status == StatusCode::NO_CONTENT {
            return Ok(None);
        }
        let body = io::BufReader::new(response.into_body().into_reader());
        let answer: Value = (serde_json::from_reader(body).ok())
            .with_context(|| format!("{url} answered {status}, and broke off or sent no JSON"))?;
        if status == StatusCode::UNAUTHORIZED {
            bail!("the broker does not know the key in {API_KEY_FILE}; run `ringmq ctl reload`");
        }
        if !status.is_success() {
            bail!("{}", terminal::text(&answer["message"]));
        }
        Ok(Some(answer))
    }

    fn local_url(&self) -> String {
        let HttpAddress { mut address, tls } = self.addresses.http;
        match address.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
            _ => {}
        }
        HttpAddress { address, tls }.url()
    }
}

fn why_unreachable(error: &ureq::Error) -> String {
    match error {
        ureq::Error::Timeout(_) => format!("it did not answer in {} s", TIMEOUT.as_secs()),
        ureq::Error::Rustls(error) => tls::refusal(error).into(),
        ureq::Error::Io(error) => match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(error) => tls::refusal(error).into(),
            None if error.kind() == io::ErrorKind::ConnectionRefused => {
                "nothing listens there; run this in the broker's container".into()
            }
            None => format!("{}; the broker's log may say why", error.kind()),
        },
        _ => "its answer is not HTTP".into(),
    }
}
