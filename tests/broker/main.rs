//! End-to-end tests: the real binary, real sockets, and several shards unless a test says otherwise.

mod support;

mod acl;
mod authentication;
mod configuration;
mod crash;
mod ctl;
mod durability;
mod events;
mod filters;
mod lifecycle;
mod limits;
mod passwd;
mod protocol;
mod reload;
mod retained;
mod sessions;
mod shared;
mod violations;
mod wills;
