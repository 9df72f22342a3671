use std::{io, os::fd::OwnedFd};

use ringmq_codec::WireBuffer;

use crate::{Chunk, SocketId};

/// What happened during a wait. The events of one socket keep their order.
#[derive(Debug)]
pub enum Event {
    /// Bytes to read with [`Ring::received`](crate::Ring::received) before the next wait.
    Received { socket: SocketId, chunk: Chunk },
    /// The socket can take another send. The buffer comes back cleared. If the send failed,
    /// `Ended` tells why, after every byte that the peer had sent.
    Sent { socket: SocketId, buffer: WireBuffer },
    /// Nothing more will be received: the peer's EOF, or an error. It is reported once, and the
    /// id stays valid until the socket is closed.
    Ended { socket: SocketId, error: Option<io::Error> },
    /// The last event of a [released](crate::Ring::release) socket. Its id is free again.
    Released { socket: SocketId, fd: OwnedFd },
    /// The [`Doorbell`](crate::Doorbell) was rung at least once since this was last reported.
    Doorbell,
}

/// An entry of the queue between the completions and the user.
pub(crate) enum Queued {
    Event(Event),
    /// The kernel is done with a closed or released socket. Freeing its id in queue order keeps
    /// earlier events from being taken for those of the id's next owner.
    Finished(SocketId),
}
