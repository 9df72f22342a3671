//! Which topics a client may use.
//!
//! The ACL file and a token's claim both compile to rule sets, which clients share. A client's
//! [`Permissions`] only point to its sets and hold its names.

mod claim;
mod file;
mod permissions;
mod ranks;
mod rule_set;
mod template;

pub(crate) use claim::ClaimedRules;
pub(crate) use file::AclFile;
pub use permissions::Permissions;
