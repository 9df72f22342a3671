//! Who may call what.

use hyper::StatusCode;
use serde::{Deserialize, Serialize};

use crate::ApiError;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Administrator,
    Viewer,
    Publisher,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    Connections,
    Publish,
    Monitoring,
    System,
    // EMQX's key files may name these. No route needs them.
    DataIntegration,
    AccessControl,
    Gateways,
    ClusterOperations,
    Audit,
    License,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scopes(u16);

impl Scopes {
    pub const ALL: Self = Self(u16::MAX);

    fn contains(self, scope: Scope) -> bool {
        self.0 >> scope as u8 & 1 == 1
    }
}

impl FromIterator<Scope> for Scopes {
    fn from_iter<I: IntoIterator<Item = Scope>>(scopes: I) -> Self {
        Self(scopes.into_iter().fold(0, |bits, scope| bits | 1 << scope as u8))
    }
}

/// What a route asks of its caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Open,
    /// A login token. An API key will not do.
    Login,
    /// This role or the administrator's, and this scope.
    Needs(Role, Scope),
}

/// What an API key may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grant {
    pub role: Role,
    pub scopes: Scopes,
}

impl Grant {
    pub fn check(self, role: Role, scope: Scope) -> Result<(), ApiError> {
        let denial = if self.role != Role::Administrator && self.role != role {
            "You don't have permission to access this resource"
        } else if !self.scopes.contains(scope) {
            "This API Key don't have permission to access this resource"
        } else {
            return Ok(());
        };
        Err(ApiError::new(StatusCode::FORBIDDEN, "UNAUTHORIZED_ROLE", denial))
    }
}
