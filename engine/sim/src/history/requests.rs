//! Sync requests: a reply is the request's own, and an outcome tells the truth about the device.

use ringmq_model::{CallId, Outcome, Progress, Timestamp, Undeliverable};

use super::{History, copy_with};
use crate::Machine;

#[derive(Debug)]
pub struct Request {
    pub call: CallId,
    pub response_topic: String,
    /// The client that it names.
    pub addressee: Option<usize>,
    /// No later than the shard's own.
    pub deadline: Timestamp,
    pub device: Option<usize>,
    /// The reply's message.
    pub reply: Option<usize>,
}

impl History {
    pub fn receive_request(&mut self, index: usize, client: usize) {
        let request = &mut self.requests[index];
        let is_its_own =
            [request.device, request.addressee].iter().flatten().all(|it| *it == client);
        assert!(is_its_own, "client {client} got {request:?}");
        request.device = Some(client);
    }

    pub fn judge_requests(&mut self, machine: &Machine) {
        for (index, request) in self.requests.iter().enumerate() {
            let Some(outcome) = machine.outcome(request.call) else {
                let was_answered = request.reply.is_some_and(|reply| {
                    let copy = self.messages[reply].copies[0];
                    !self.messages[reply].is_refused
                        && self.was_read_to_the_end(self.copies[copy].position.0)
                });
                assert!(
                    !(was_answered && machine.is_open(request.call)),
                    "{request:?} missed its reply"
                );
                continue;
            };
            let is_true = match outcome {
                Outcome::Reply(reply) => {
                    self.message_of(copy_with(reply.view().payload)).answers == Some(index)
                }
                Outcome::ReplyTooLarge => request.reply.is_some(),
                Outcome::Timeout(_) if machine.now() < request.deadline => false,
                Outcome::Timeout(Progress::Acknowledged) | Outcome::Timeout(Progress::Sent) => true,
                Outcome::Stopping => true,
                Outcome::Undeliverable(Undeliverable::Rejected)
                | Outcome::Done
                | Outcome::StoreFull
                | Outcome::QueueFull
                | Outcome::MemoryFull => false,
                Outcome::Timeout(Progress::NotSent)
                | Outcome::NoSubscribers
                | Outcome::Conflict
                | Outcome::Undeliverable(_) => request.device.is_none(),
            };
            assert!(is_true, "{request:?} ended in {outcome:?}");
        }
    }

    /// At the end of a run.
    pub fn count_outcomes(&mut self, machine: &Machine) {
        for request in &self.requests {
            assert!(!machine.is_open(request.call), "{request:?} has no outcome");
            self.coverage.note(match machine.outcome(request.call) {
                Some(Outcome::Reply(_)) => "requests: replied",
                Some(Outcome::Timeout(Progress::NotSent)) => "requests: timed out unsent",
                Some(Outcome::Timeout(_)) => "requests: timed out",
                Some(_) => "requests: refused",
                None => "requests: abandoned",
            });
        }
    }
}
