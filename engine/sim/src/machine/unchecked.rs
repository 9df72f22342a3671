//! Turns for benchmarks, in which the machine's copies and checks would outweigh the shard's work.

use ringmq_broker::{Effect, Shard};
use ringmq_model::{Outcome, ShardId};

use super::Machine;

/// What came out of a shard.
#[derive(Debug, Default)]
pub struct Output {
    pub bytes: usize,
    pub replies: usize,
}

impl Machine {
    /// For input that passes no socket. [`Self::settle_unchecked`] takes what comes of it.
    #[inline]
    pub fn shard_mut(&mut self, shard: ShardId) -> &mut Shard {
        &mut self.hosts[shard.index()].shard
    }

    /// Turns a shard until it is idle. Each send completes at once, and is only counted.
    /// Panics if the shard needs the store or another shard, or closes a connection.
    pub fn settle_unchecked(&mut self, id: ShardId) -> Output {
        let (now, shard, mut output) = (self.now(), self.shard_mut(id), Output::default());
        loop {
            shard.finish_turn();
            let mut has_sent = false;
            while let Some(effect) = shard.poll_effect() {
                match effect {
                    Effect::Send(connection, buffer) => {
                        output.bytes += buffer.len();
                        shard.handle_sent(connection, buffer);
                        has_sent = true;
                    }
                    Effect::Answer(_, Outcome::Reply(_)) => output.replies += 1,
                    Effect::PauseReading(_) | Effect::ResumeReading(_) => {}
                    other => panic!("unexpected {other:?}"),
                }
            }
            if !has_sent && shard.deadline().is_none_or(|deadline| deadline > now) {
                return output;
            }
        }
    }
}
