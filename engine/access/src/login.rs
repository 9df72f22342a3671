//! What a client presents, and why it may be turned away.

use std::fmt;

use crate::jwt::TokenFault;

/// A CONNECT packet's credentials, with what the listener knows.
#[derive(Clone, Copy, Default)]
pub struct Login<'a> {
    /// As the client sent it. The session's name is [`Login::effective_client_id`].
    pub client_id: &'a str,
    pub user_name: Option<&'a str>,
    pub password: Option<&'a [u8]>,
    /// The name in the client's certificate, if TLS verified one.
    pub certificate_name: Option<&'a str>,
    pub certificate_use: CertificateUse,
}

/// What a listener does with the name in a verified client certificate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CertificateUse {
    #[default]
    Ignore,
    /// The name is the user, and no password is asked for.
    UserName,
    /// The name replaces the client id. With no password file or JWT it is also the user.
    ClientId,
}

impl<'a> Login<'a> {
    /// The client id that the session must have.
    pub fn effective_client_id(&self) -> &'a str {
        self.certificate_name_as(CertificateUse::ClientId).unwrap_or(self.client_id)
    }

    pub(crate) fn certificate_name_as(&self, usage: CertificateUse) -> Option<&'a str> {
        self.certificate_name.filter(|name| self.certificate_use == usage && !name.is_empty())
    }
}

impl fmt::Debug for Login<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Login")
            .field("client_id", &self.client_id)
            .field("user_name", &self.user_name)
            .field("certificate_name", &self.certificate_name)
            .finish_non_exhaustive()
    }
}

/// Why a login failed. The text is for the operator's log and quotes nothing from the client.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denial {
    #[error("this listener does not admit anonymous clients")]
    Anonymous,
    #[error("the client certificate holds no name")]
    NamelessCertificate,
    #[error("wrong user name or password")]
    WrongCredentials,
    #[error(transparent)]
    Token(#[from] TokenFault),
}

impl Denial {
    /// Whether CONNACK should say Bad User Name or Password (0x86), not Not Authorized (0x87).
    pub fn is_bad_credentials(self) -> bool {
        matches!(self, Self::WrongCredentials | Self::Token(_))
    }
}
