//! The listeners and who may come in through them: all that a reload replaces.

use std::{net::SocketAddr, sync::Arc};

use ringmq_access::Policy;
use ringmq_transport::{CertificateField, DateProblem, ServerLayers, TlsServer, TlsSettings};

use crate::{
    error::ListenerError,
    settings::{HttpListener, ListenerSettings, Protocol},
};

const HTTP_ALPN: [&str; 2] = ["h2", "http/1.1"];

/// Checked listeners with their certificates, and the policy. Making one binds nothing.
pub struct Access {
    pub(crate) policy: Arc<Policy>,
    /// Those for MQTT in the order given, then the one for HTTP.
    pub(crate) listeners: Vec<Listener>,
}

#[derive(Clone)]
pub(crate) struct Listener {
    pub bind: SocketAddr,
    pub is_http: bool,
    pub layers: ServerLayers,
    pub allows_anonymous: bool,
    pub certificate_names_user: bool,
    pub certificate_names_client: bool,
}

impl Access {
    /// Reads the TLS files, and refuses a listener that would be open by accident.
    pub fn load(
        listeners: &[ListenerSettings],
        http: &HttpListener,
        policy: Arc<Policy>,
    ) -> Result<Self, ListenerError> {
        let listeners = listeners.iter().map(|settings| Listener::mqtt(settings, &policy));
        let listeners: Vec<_> =
            listeners.chain([Listener::http(http)]).collect::<Result<_, _>>()?;
        for (index, &Listener { bind, .. }) in listeners.iter().enumerate() {
            if bind.port() != 0 && listeners[..index].iter().any(|other| other.bind == bind) {
                return Err(ListenerError::Repeated(bind));
            }
        }
        Ok(Self::new(policy, listeners))
    }

    /// A certificate that is out of date is only logged. The clock may be wrong, and the other
    /// listeners and a change of passwords must not depend on it.
    fn new(policy: Arc<Policy>, listeners: Vec<Listener>) -> Self {
        let access = Self { policy, listeners };
        for (bind, problem) in access.date_problems() {
            match problem.is_own {
                true => tracing::error!("the listener on {bind}: {problem}"),
                false => tracing::warn!("the listener on {bind}: {problem}"),
            }
        }
        access
    }

    /// The certificates in each listener's files that have expired or are not yet valid.
    pub fn date_problems(&self) -> impl Iterator<Item = (SocketAddr, DateProblem)> {
        self.listeners.iter().flat_map(|Listener { bind, layers, .. }| {
            layers.tls.iter().flat_map(TlsServer::date_problems).map(|problem| (*bind, problem))
        })
    }

    pub fn policy(&self) -> &Arc<Policy> {
        &self.policy
    }

    /// Reads the TLS files again. A listener with a bad one stays as it is, and holds nothing else
    /// back. The settings must be the ones that this was loaded with.
    pub fn reload_each(
        &self,
        listeners: &[ListenerSettings],
        http: &HttpListener,
        policy: Arc<Policy>,
    ) -> (Self, Vec<ListenerError>) {
        let loaded = listeners.iter().map(|settings| Listener::mqtt(settings, &policy));
        let (mut listeners, mut faults) = (self.listeners.clone(), Vec::new());
        for (listener, loaded) in listeners.iter_mut().zip(loaded.chain([Listener::http(http)])) {
            match loaded {
                Ok(new) => *listener = new,
                Err(fault) => faults.push(fault),
            }
        }
        (Self::new(policy, listeners), faults)
    }

    pub(crate) fn listener(&self, index: u16) -> &Listener {
        &self.listeners[usize::from(index)]
    }

    pub(crate) fn has_certificate_users(&self) -> bool {
        self.listeners.iter().any(|listener| listener.certificate_names_user)
    }

    pub(crate) fn has_same_ports_as(&self, other: &Self) -> bool {
        let port = |Listener { bind, layers, .. }: &Listener| {
            (*bind, layers.tls.is_some(), layers.websocket)
        };
        self.listeners.iter().map(port).eq(other.listeners.iter().map(port))
    }
}

impl Listener {
    fn mqtt(settings: &ListenerSettings, policy: &Policy) -> Result<Self, ListenerError> {
        let &ListenerSettings { bind, protocol, proxy_protocol, .. } = settings;
        let tls = settings.tls.as_ref();
        match (matches!(protocol, Protocol::Tls | Protocol::Wss), tls) {
            (true, None) => return Err(ListenerError::TlsMissing(bind, protocol)),
            (false, Some(_)) => return Err(ListenerError::TlsUnused(bind, protocol)),
            _ => {}
        }
        let is_name = |field| field == CertificateField::CommonName;
        Ok(Self {
            bind,
            is_http: false,
            allows_anonymous: allows_anonymous(settings, policy)?,
            layers: ServerLayers {
                proxy_protocol,
                tls: load_tls(bind, tls, &[])?,
                websocket: matches!(protocol, Protocol::Ws | Protocol::Wss),
                is_http: false,
            },
            certificate_names_user: tls.is_some_and(|tls| is_name(tls.peer_cert_as_username)),
            certificate_names_client: tls.is_some_and(|tls| is_name(tls.peer_cert_as_clientid)),
        })
    }

    fn http(settings: &HttpListener) -> Result<Self, ListenerError> {
        let tls = load_tls(settings.bind, settings.tls.as_ref(), &HTTP_ALPN)?;
        Ok(Self {
            bind: settings.bind,
            is_http: true,
            layers: ServerLayers { tls, is_http: true, ..ServerLayers::default() },
            allows_anonymous: false,
            certificate_names_user: false,
            certificate_names_client: false,
        })
    }
}

fn allows_anonymous(settings: &ListenerSettings, policy: &Policy) -> Result<bool, ListenerError> {
    let has_authorities = settings.tls.as_ref().is_some_and(|tls| tls.cacertfile.is_some());
    // A proxy brings its clients from elsewhere, whatever address it uses itself.
    let is_local = settings.bind.ip().is_loopback() && !settings.proxy_protocol;
    match settings.allow_anonymous {
        Some(true) => Ok(true),
        _ if policy.authenticates() || has_authorities => Ok(false),
        Some(false) => Err(ListenerError::Shut(settings.bind)),
        None if is_local => Ok(true),
        None => Err(ListenerError::Open(settings.bind)),
    }
}

fn load_tls(
    bind: SocketAddr,
    settings: Option<&TlsSettings>,
    alpn: &[&str],
) -> Result<Option<TlsServer>, ListenerError> {
    let server = settings.map(|settings| TlsServer::load(settings, alpn));
    server.transpose().map_err(|error| ListenerError::TlsFile(bind, error))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listener(bind: &str) -> ListenerSettings {
        ListenerSettings::tcp(bind.parse().unwrap())
    }

    fn load(listeners: &[ListenerSettings]) -> Result<Access, ListenerError> {
        let http = HttpListener { bind: "127.0.0.1:18083".parse().unwrap(), tls: None };
        Access::load(listeners, &http, Arc::default())
    }

    #[test]
    fn only_loopback_is_anonymous_by_default() {
        assert!(load(&[listener("[::1]:1883")]).unwrap().listeners[0].allows_anonymous);
        let proxied = ListenerSettings { proxy_protocol: true, ..listener("127.0.0.1:1883") };
        for exposed in [listener("0.0.0.0:1883"), listener("[::]:1883"), proxied] {
            let chosen = ListenerSettings { allow_anonymous: Some(true), ..exposed.clone() };
            assert!(matches!(load(&[exposed]), Err(ListenerError::Open(_))));
            assert!(load(&[chosen]).is_ok());
        }
    }

    #[test]
    fn settings_that_cannot_work_are_refused() {
        let local = listener("127.0.0.1:1883");
        for (settings, message) in [
            (ListenerSettings { protocol: Protocol::Wss, ..local.clone() }, "wss listener on"),
            (ListenerSettings { tls: Some(TlsSettings::default()), ..local.clone() }, "not use"),
            (ListenerSettings { allow_anonymous: Some(false), ..local }, "admits nobody"),
            (listener("127.0.0.1:18083"), "two listeners"),
        ] {
            let error = load(&[settings]).err().unwrap().to_string();
            assert!(error.contains(message), "{error}");
        }
    }
}
