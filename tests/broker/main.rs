//! End-to-end tests: the real binary, real sockets, and several shards unless a test says otherwise.

mod support;

mod acl;
mod authentication;
mod backup;
mod bridges;
mod clocks;
mod configuration;
mod crash;
mod ctl;
mod deleted_users;
mod drain;
mod durability;
mod events;
mod filters;
mod lifecycle;
mod limits;
mod memory_return;
mod passwd;
mod protocol;
mod refusals;
mod reload;
mod restore;
mod retained;
mod sessions;
mod shared;
mod strict_mode;
mod upgrade;
mod violations;
mod wills;
