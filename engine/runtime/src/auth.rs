//! Authenticating a CONNECT. This can run on any thread.

use ringmq_access::{CertificateUse, Denial, Identity, Login, Policy};
use ringmq_broker::ConnectRequest;
use ringmq_codec::{ReasonCode, Violation};

use crate::{access::Listener, clock::wall_time};

/// A CONNECT, with what its listener knows.
pub(crate) struct AuthRequest {
    connect: ConnectRequest,
    certificate_name: Option<String>,
    certificate_use: CertificateUse,
    allows_anonymous: bool,
}

pub(crate) type AuthResult = Result<Authenticated, Box<AuthFailure>>;

pub(crate) struct Authenticated {
    pub connect: ConnectRequest,
    /// `None` for an anonymous client, on a listener that allows those.
    pub identity: Option<Identity>,
}

pub(crate) struct AuthFailure {
    pub connect: ConnectRequest,
    /// What the client is told.
    pub violation: Violation,
    /// What the log is told.
    pub cause: String,
}

impl AuthRequest {
    pub fn new(
        mut connect: ConnectRequest,
        certificate_name: Option<String>,
        listener: &Listener,
    ) -> Self {
        let &Listener { certificate_names_user, certificate_names_client, .. } = listener;
        if let Some(name) = certificate_name.as_ref().filter(|_| certificate_names_client) {
            connect.assign_client_id(name);
        }
        let certificate_use = match (certificate_names_user, certificate_names_client) {
            (true, _) => CertificateUse::UserName,
            (false, true) => CertificateUse::ClientId,
            (false, false) => CertificateUse::Ignore,
        };
        let allows_anonymous = listener.allows_anonymous;
        Self { connect, certificate_name, certificate_use, allows_anonymous }
    }

    /// Whether checking it would stall a shard.
    pub fn is_slow(&self, policy: &Policy) -> bool {
        policy.is_slow(&self.login())
    }

    pub fn authenticate(self, policy: &Policy, use_username_as_clientid: bool) -> AuthResult {
        let verdict = match policy.authenticate(&self.login(), wall_time().0) {
            Err(Denial::Anonymous) if self.allows_anonymous => Ok(None),
            verdict => verdict.map(Some),
        };
        let mut connect = self.connect;
        connect.password = None;
        let (code, reason, cause) = match verdict {
            Ok(identity) if !use_username_as_clientid => {
                return Ok(Authenticated { connect, identity });
            }
            Ok(identity) => {
                let claimed = connect.username.clone().filter(|_| !policy.authenticates());
                let user = identity.as_ref().and_then(Identity::user).or(claimed.as_deref());
                if let Some(user) = user.filter(|user| !user.is_empty()) {
                    connect.assign_client_id(user);
                    return Ok(Authenticated { connect, identity });
                }
                let cause = "mqtt.use_username_as_clientid is set, and the client has no user";
                (ReasonCode::NOT_AUTHORIZED, "this broker requires a user name", cause.into())
            }
            Err(denial) if denial.is_bad_credentials() => {
                let code = ReasonCode::BAD_USER_NAME_OR_PASSWORD;
                (code, "the credentials are not valid", denial.to_string())
            }
            Err(denial) => {
                (ReasonCode::NOT_AUTHORIZED, "this listener requires a login", denial.to_string())
            }
        };
        Err(Box::new(AuthFailure { connect, violation: Violation { code, reason }, cause }))
    }

    fn login(&self) -> Login<'_> {
        Login {
            client_id: &self.connect.client_id,
            user_name: self.connect.username.as_deref(),
            password: self.connect.password.as_deref(),
            certificate_name: self.certificate_name.as_deref(),
            certificate_use: self.certificate_use,
        }
    }
}
