//! The deadlines of a connection between its requests.
//!
//! A request only notes the time. One timer for each connection compares the notes with the limits
//! now and then, so no timer is set or cancelled for a request.

use std::cell::Cell;
use std::future::poll_fn;
use std::task::Poll;

use ringmq_model::ListeningTime;

use crate::HttpSettings;
use crate::gateway::Worker;

pub struct Watch {
    request_count: Cell<u32>,
    since: Cell<ListeningTime>,
    /// Whether headers are due: the connection is new, or they have begun to arrive.
    awaits_head: Cell<bool>,
}

impl Watch {
    pub fn new(now: ListeningTime) -> Self {
        Self { request_count: Cell::new(0), since: Cell::new(now), awaits_head: Cell::new(true) }
    }

    pub fn is_busy(&self) -> bool {
        self.request_count.get() > 0
    }

    pub fn awaits_head(&self) -> bool {
        self.awaits_head.get()
    }

    /// For HTTP/1, where bytes between requests can only be the start of the next.
    pub fn note_bytes(&self, now: ListeningTime) {
        if !self.is_busy() && !self.awaits_head.replace(true) {
            self.since.set(now);
        }
    }

    pub fn note_request_start(&self) {
        self.request_count.update(|count| count + 1);
        self.awaits_head.set(false);
    }

    pub fn note_request_end(&self, now: ListeningTime) {
        self.request_count.update(|count| count - 1);
        self.since.set(now);
    }

    /// When to look again, or `None` if a deadline has passed. No later note sets an earlier one.
    fn next_look(&self, settings: &HttpSettings, now: ListeningTime) -> Option<ListeningTime> {
        let routine = now + settings.read_timeout.min(settings.idle_timeout).0;
        if self.is_busy() {
            return Some(routine);
        }
        let limit =
            if self.awaits_head.get() { settings.read_timeout } else { settings.idle_timeout };
        Some(routine.min(self.since.get() + limit.0)).filter(|&at| at > now)
    }

    /// Ends when the connection has been silent or slow for too long.
    pub async fn expired(&self, worker: &Worker) {
        let local = &worker.local;
        while let Some(at) = self.next_look(&worker.gateway.options.http, local.clocks().listening)
        {
            let mut timer = std::pin::pin!(local.sleep_until(at));
            let mut is_armed = false;
            // The task's waker never changes, so other wake-ups need not touch the timer.
            poll_fn(|context| {
                if std::mem::replace(&mut is_armed, true) && local.clocks().listening < at {
                    return Poll::Pending;
                }
                timer.as_mut().poll(context)
            })
            .await;
        }
    }
}
