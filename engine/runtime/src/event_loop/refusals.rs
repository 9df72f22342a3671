//! Counting and logging the connections that the event loop refuses or ends.

use std::{fmt::Display, net::SocketAddr, sync::Arc};

use ringmq_broker::{ConnectRequest, RefusalLog, Refused};
use ringmq_transport::{Flow, TransportError};

use crate::{control::Shared, stats::RejectReason};

pub(super) struct Refusals {
    log: RefusalLog,
    shared: Arc<Shared>,
}

impl Refusals {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self { log: RefusalLog::default(), shared }
    }

    pub fn record(
        &mut self,
        reason: RejectReason,
        peer: SocketAddr,
        connect: Option<&ConnectRequest>,
        cause: &dyn Display,
    ) {
        // People type passwords into the user name, so an unknown one stays out of the log.
        let is_harmless = |user: &&str| {
            let policy = &self.shared.access().policy;
            policy.has_user(user).unwrap_or(!policy.accepts_tokens())
        };
        let refused = Refused {
            client_id: connect.and_then(ConnectRequest::chosen_client_id),
            user: connect.and_then(|connect| connect.username.as_deref()).filter(is_harmless),
            address: Some(peer),
            topic: connect
                .and_then(ConnectRequest::will_topic)
                .filter(|_| reason == RejectReason::BadConnect),
        };
        self.shared.meters.count(reason);
        let cause = format_args!("closed a connection: {cause}");
        self.log.write(self.shared.clock.now(), reason, refused, &cause);
    }

    /// Records a fault in PROXY protocol, TLS or WebSocket, which ends the input.
    pub fn check_transport(
        &mut self,
        flow: Result<Flow, TransportError>,
        peer: SocketAddr,
    ) -> Flow {
        flow.unwrap_or_else(|error| {
            self.record(RejectReason::Transport, peer, None, &error);
            Flow::Ended
        })
    }
}
