//! Who may connect, and which topics they may use. No sockets, clock or threads.
//!
//! 1. [`Policy::reload`], at first of the default policy, reads the files that
//!    [`AccessSettings`] names.
//! 2. [`Policy::authenticate`] turns a [`Login`] into an [`Identity`] or a [`Denial`]. Call it off
//!    the shard when [`Policy::is_slow`] says so.
//! 3. [`Policy::permissions`] gives the [`Permissions`] that the shard asks about each topic.
//! 4. After a later reload, drop each client that fails [`Policy::is_still_valid`], and give the
//!    others new permissions.

mod acl;
mod identity;
mod jwt;
mod login;
mod password;
mod policy;
mod settings;
mod text;

pub use acl::{ClaimFault, Permissions};
pub use identity::Identity;
pub use jwt::TokenFault;
pub use login::{CertificateUse, Denial, Login};
pub use password::{EditError, HashKind, PasswordEditor, PasswordFile};
pub use policy::Policy;
pub use settings::{AccessSettings, DenyAction, JwtAlgorithm, JwtSettings};
pub use text::{LineError, LoadError};
