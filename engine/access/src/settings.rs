//! The `[auth]` section of the configuration.

use std::path::PathBuf;

pub use jsonwebtoken::Algorithm as JwtAlgorithm;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields, default)]
pub struct AccessSettings {
    /// Users and password hashes, in Mosquitto's format.
    pub password_file: Option<PathBuf>,
    /// Topic rules, in Mosquitto's format. With a file, what it does not allow is denied.
    pub acl_file: Option<PathBuf>,
    /// Accept a JSON Web Token in the password field.
    pub jwt: Option<JwtSettings>,
    pub deny_action: DenyAction,
}

/// What happens to an MQTT 3 client whose publish the ACL forbids. MQTT 3 has no code for a refusal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum DenyAction {
    /// The message is acknowledged and dropped.
    #[default]
    Ignore,
    /// At QoS 1 or 2, the connection is closed without an acknowledgement.
    Disconnect,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields, default)]
pub struct JwtSettings {
    /// The only algorithm accepted, whatever a token's header says.
    pub algorithm: JwtAlgorithm,
    /// The shared secret of the `HS` algorithms.
    pub secret_file: Option<PathBuf>,
    /// Whether the secret file holds base64 in place of the secret itself.
    pub secret_base64_encoded: bool,
    /// The PEM public keys of every other algorithm.
    pub public_key_file: Option<PathBuf>,
    /// The required `iss` claim.
    pub issuer: Option<String>,
    /// The required `aud` claim.
    pub audience: Option<String>,
    /// The claim that names the user. Empty means that tokens name nobody.
    pub username_claim: String,
    /// A claim that must equal the client id.
    pub client_id_claim: Option<String>,
    /// The claim that may carry the client's topic rules.
    pub acl_claim: String,
}

impl Default for JwtSettings {
    fn default() -> Self {
        Self {
            algorithm: JwtAlgorithm::HS256,
            secret_file: None,
            secret_base64_encoded: false,
            public_key_file: None,
            issuer: None,
            audience: None,
            username_claim: "sub".into(),
            client_id_claim: None,
            acl_claim: "acl".into(),
        }
    }
}
