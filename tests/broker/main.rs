//! End-to-end tests: the real binary, real sockets, and several shards unless a test says otherwise.

mod support;

mod crash;
mod durability;
mod events;
mod filters;
mod limits;
mod protocol;
mod retained;
mod sessions;
mod shared;
mod violations;
mod wills;
