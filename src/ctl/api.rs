//! The HTTP API of the broker that runs on a data directory.

use std::fmt::Display;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use ringmq_http_gateway::API_KEY_FILE;
use serde_json::Value;
use ureq::Agent;
use ureq::http::{Method, Request, StatusCode};
use ureq::tls::{ClientCert, PemItem, PrivateKey, TlsConfig, parse_pem};

use super::terminal;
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
            .tls_config(tls_config(client_cert)?)
            .build()
            .into();
        Ok(Self {
            addresses,
            agent,
            authorization: format!("Basic {}", BASE64_STANDARD.encode(key)),
        })
    }

    /// `None` for an answer without a body.
    pub fn call(&self, (method, path): Call) -> Result<Option<Value>> {
        let url = self.local_url();
        let request = Request::builder().method(method).uri(format!("{url}/api/v5/{path}"));
        let request = request.header("authorization", &self.authorization).body("")?;
        let hint = if url.starts_with("https") { " (mutual TLS needs --client-cert)" } else { "" };
        let response =
            self.agent.run(request).with_context(|| format!("cannot reach {url}{hint}"))?;
        let status = response.status();
        if status == StatusCode::NO_CONTENT {
            return Ok(None);
        }
        let body = io::BufReader::new(response.into_body().into_reader());
        let answer: Value =
            serde_json::from_reader(body).with_context(|| format!("{url} answered {status}"))?;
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

/// The peer is known without its certificate, which names the broker as others see it: the
/// address is this machine's own, and the process that holds the data directory has bound it.
fn tls_config(client_cert: Option<&Path>) -> Result<TlsConfig> {
    #[allow(deprecated, reason = "ring builds with only a C compiler")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let read = |path: &Path| {
        read_client_cert(path).with_context(|| format!("cannot use {}", path.display()))
    };
    Ok(TlsConfig::builder()
        .unversioned_rustls_crypto_provider(provider)
        .disable_verification(true)
        .client_cert(client_cert.map(read).transpose()?)
        .build())
}

fn read_client_cert(path: &Path) -> Result<ClientCert> {
    let pem = fs::read(path)?;
    let chain: Vec<_> = parse_pem(&pem)
        .filter_map(|item| match item {
            Ok(PemItem::Certificate(certificate)) => Some(certificate),
            _ => None,
        })
        .collect();
    Ok(ClientCert::new_with_certs(&chain, PrivateKey::from_pem(&pem)?))
}
