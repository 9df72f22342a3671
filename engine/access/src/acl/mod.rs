//! Which topics a client may use.
//!
//! The ACL file and a token's claim both compile to rule sets, which clients share. A client's
//! [`Permissions`] only point to its sets and hold its names.

mod claim;
mod claim_topics;
mod file;
mod permissions;
mod ranks;
mod rule_set;
mod template;

pub use claim::ClaimFault;
pub(crate) use claim::ClaimedRules;
pub(crate) use claim_topics::Attributes;
pub(crate) use file::AclFile;
pub use permissions::Permissions;
