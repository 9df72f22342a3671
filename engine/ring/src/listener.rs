use std::{
    io,
    os::fd::{AsRawFd, FromRawFd, OwnedFd},
    time::{Duration, Instant},
};

use io_uring::{cqueue, opcode, types::Fd};

use crate::{Event, Ring, operation::Operation};

/// Without a rest, a process out of descriptors would spin on its listeners.
const REST_AFTER_FAILURE: Duration = Duration::from_millis(100);

/// Listeners are numbered from 0 in the order of [`Ring::listen`]. An id is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ListenerId(pub(crate) u32);

impl ListenerId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

pub(crate) struct Listener {
    fd: Option<OwnedFd>,
    wish: Wish,
    accept: Accept,
}

#[derive(Clone, Copy, PartialEq)]
enum Wish {
    Accepting,
    Paused,
    Stopped,
}

#[derive(Clone, Copy, PartialEq)]
enum Accept {
    Idle,
    Armed,
    Cancelling,
    RestingUntil(Instant),
}

impl Ring {
    /// Starts accepting on a socket that is already bound and listening.
    pub fn listen(&mut self, fd: OwnedFd) -> ListenerId {
        let id = ListenerId(self.listeners.len() as u32);
        self.listeners.push(Listener { fd: Some(fd), wish: Wish::Accepting, accept: Accept::Idle });
        self.advance_listener(id);
        id
    }

    /// Leaves new connections in the backlog. Those already accepted are still reported.
    pub fn pause_accepting(&mut self, listener: ListenerId) {
        self.set_wish(listener, Wish::Paused);
    }

    pub fn resume_accepting(&mut self, listener: ListenerId) {
        self.set_wish(listener, Wish::Accepting);
    }

    /// Closes the listener during the next wait. Connections already accepted are still reported.
    pub fn stop_listening(&mut self, listener: ListenerId) {
        self.set_wish(listener, Wish::Stopped);
    }

    fn set_wish(&mut self, id: ListenerId, wish: Wish) {
        let listener = &mut self.listeners[id.index()];
        if listener.wish != Wish::Stopped {
            listener.wish = wish;
            self.advance_listener(id);
        }
    }

    /// Takes the next step from what the kernel is doing towards what the user wants.
    fn advance_listener(&mut self, id: ListenerId) {
        let listener = &mut self.listeners[id.index()];
        let Some(fd) = &listener.fd else { return };
        match (listener.accept, listener.wish) {
            (Accept::Idle, Wish::Accepting) => {
                let accept = opcode::AcceptMulti::new(Fd(fd.as_raw_fd())).flags(libc::SOCK_CLOEXEC);
                // SAFETY: the entry names no memory, and the descriptor stays open while armed.
                unsafe { self.queues.push(accept.build().user_data(Operation::Accept.on(id.0))) };
                listener.accept = Accept::Armed;
            }
            (Accept::Armed, Wish::Paused | Wish::Stopped) => {
                self.queues.cancel(Operation::Accept.on(id.0), Operation::CancelAccept.on(id.0));
                listener.accept = Accept::Cancelling;
            }
            (Accept::Idle | Accept::RestingUntil(_), Wish::Stopped) => {
                listener.accept = Accept::Idle;
                listener.fd = None;
            }
            _ => {}
        }
    }

    pub(crate) fn complete_accept(&mut self, listener: ListenerId, completion: &cqueue::Entry) {
        let mut next = Accept::Idle;
        match completion.result() {
            fd @ 0.. => {
                // SAFETY: the kernel made this descriptor for us and reports it once.
                let fd = unsafe { OwnedFd::from_raw_fd(fd) };
                self.report(Event::Accepted { listener, fd });
            }
            code if matches!(-code, libc::ECANCELED | libc::ECONNABORTED) => {}
            code => {
                let error = io::Error::from_raw_os_error(-code);
                self.report(Event::AcceptFailed { listener, error });
                next = Accept::RestingUntil(Instant::now() + REST_AFTER_FAILURE);
            }
        }
        if !cqueue::more(completion.flags()) {
            self.listeners[listener.index()].accept = next;
            self.advance_listener(listener);
        }
    }

    /// A cancellation misses an operation that is between two of the kernel's queues.
    pub(crate) fn retry_cancel_accept(&mut self, id: ListenerId) {
        let listener = &mut self.listeners[id.index()];
        if listener.accept == Accept::Cancelling {
            listener.accept = Accept::Armed;
            self.advance_listener(id);
        }
    }

    /// Restarts the listeners that have rested, and says when the next one is due.
    pub(crate) fn wake_listeners(&mut self) -> Option<Instant> {
        let mut due = None;
        for index in 0..self.listeners.len() {
            let Accept::RestingUntil(end) = self.listeners[index].accept else { continue };
            if end <= Instant::now() {
                self.listeners[index].accept = Accept::Idle;
                self.advance_listener(ListenerId(index as u32));
            } else {
                due = Some(end.min(due.unwrap_or(end)));
            }
        }
        due
    }
}
