//! Counting and logging the connections that never reach the shard, or that a listener ends.

use std::{fmt::Display, net::SocketAddr};

use ringmq_broker::{ConnectRequest, Refused};
use ringmq_ring::SocketId;

use super::Pump;
use crate::Setback;

impl Pump {
    pub(super) fn note_refusal(
        &mut self,
        setback: Setback,
        peer: SocketAddr,
        hello: Option<&ConnectRequest>,
        cause: &dyn Display,
    ) {
        // People type passwords into the user name, so an unknown one stays out of the log.
        let policy = &self.access.policy;
        let is_harmless = |user: &&str| policy.has_user(user).unwrap_or(!policy.accepts_tokens());
        let refused = Refused {
            client_id: hello.and_then(ConnectRequest::chosen_client_id),
            user: hello.and_then(|hello| hello.username.as_deref()).filter(is_harmless),
            address: Some(peer),
            topic: hello
                .and_then(ConnectRequest::will_topic)
                .filter(|_| setback == Setback::BadConnect),
        };
        self.shared.meters.count(setback);
        let cause = format_args!("closed a connection: {cause}");
        self.refusals.write(self.local.clocks().steady, setback, refused, &cause);
    }

    /// Closes a newcomer, and sends it `reply` first.
    pub(super) fn turn_away(
        &mut self,
        socket: SocketId,
        setback: Setback,
        hello: Option<&ConnectRequest>,
        cause: &dyn Display,
        reply: Vec<u8>,
    ) {
        let peer = self.newcomers.of(socket).peer;
        self.note_refusal(setback, peer, hello, cause);
        self.dismiss(socket, reply);
    }
}
