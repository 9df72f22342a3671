//! Keeps one publisher's messages in order, although retained ones take another path.

use ringmq_model::MessageRef;

use crate::context::ShardContext;
use crate::fence::Fences;
use crate::ids::{FenceId, Stage};

/// How a message travels from its publisher's shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Path {
    Direct,
    /// Through the retained shard, which retains and routes it in one step.
    Relayed,
}

impl Path {
    #[inline]
    pub fn of(message: &MessageRef<'_>, context: &ShardContext) -> Self {
        if message.retain && !context.is_retained_shard() { Self::Relayed } else { Self::Direct }
    }
}

/// The fence behind a publisher's latest message on each path. It may take a path only when nothing
/// of its own is still under way on the other.
#[derive(Clone, Copy, Debug, Default)]
pub struct PublishOrder {
    direct: FenceId,
    relayed: FenceId,
}

impl PublishOrder {
    #[inline]
    pub fn allows(&self, path: Path, fences: &Fences) -> bool {
        let other = if path == Path::Direct { self.relayed } else { self.direct };
        fences.has_passed(Stage::Handled, other)
    }

    #[inline]
    pub fn note(&mut self, path: Path, fences: &Fences) {
        *(if path == Path::Direct { &mut self.direct } else { &mut self.relayed }) = fences.open();
    }

    /// Whether all that it has under way is behind a fence that is closed, and so will pass.
    pub fn is_closed(&self, fences: &Fences) -> bool {
        self.direct.max(self.relayed) < fences.open()
    }

    /// Also keeps behind whatever `earlier` has under way.
    pub fn follow(&mut self, earlier: Self) {
        self.direct = self.direct.max(earlier.direct);
        self.relayed = self.relayed.max(earlier.relayed);
    }
}
