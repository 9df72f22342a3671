//! What a rule is about, and which rule wins.
//!
//! Every rule has a rank, and among the rules that apply the lowest decides. So the answer does not
//! depend on the order in which an index finds them.

use std::ops::BitOr;

use ringmq_codec::QoS;

const OPERATIONS: usize = 12;

/// A set of the things a client can do with a topic: four kinds, each at three QoS levels.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Operations(u16);

impl Operations {
    pub const NONE: Self = Self(0);
    pub const PUBLISH_UNRETAINED: Self = Self(0o0007);
    pub const PUBLISH_RETAINED: Self = Self(0o0070);
    pub const SUBSCRIBE: Self = Self(0o0700);
    pub const RECEIVE: Self = Self(0o7000);
    pub const WRITE: Self = Self(Self::PUBLISH_UNRETAINED.0 | Self::PUBLISH_RETAINED.0);
    pub const READ: Self = Self(Self::SUBSCRIBE.0 | Self::RECEIVE.0);
    pub const ALL: Self = Self(Self::WRITE.0 | Self::READ.0);

    pub fn at(qos: QoS) -> Self {
        Self(0o1111 << qos as u8)
    }

    pub fn publish(is_retained: bool) -> Self {
        if is_retained { Self::PUBLISH_RETAINED } else { Self::PUBLISH_UNRETAINED }
    }

    /// The operations in both sets.
    pub fn within(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl BitOr for Operations {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// A rule's precedence and its effect: even ranks allow, odd ones deny. A token's rules come first,
/// in their order, then the file's denials, then the file's grants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank(u16);

impl Rank {
    pub const TOKEN_ALLOW: Self = Self(0);
    pub const FILE_DENY: Self = Self(u16::MAX - 2);
    pub const FILE_ALLOW: Self = Self(u16::MAX - 1);
    const NO_RULE: Self = Self(u16::MAX);

    /// `None` past 32,766 rules, which is more than a password field can carry.
    pub fn in_token(position: usize, allows: bool) -> Option<Self> {
        let rank = u16::try_from(position * 2 + usize::from(!allows)).ok()?;
        Some(Self(rank)).filter(|&rank| rank < Self::FILE_DENY)
    }

    pub fn allows(self) -> bool {
        self.0.is_multiple_of(2)
    }
}

/// The winning rank so far for each operation.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ranks([Rank; OPERATIONS]);

impl Default for Ranks {
    fn default() -> Self {
        Self([Rank::NO_RULE; OPERATIONS])
    }
}

impl Ranks {
    pub fn new(operations: Operations, rank: Rank) -> Self {
        Self(std::array::from_fn(
            |bit| if operations.0 >> bit & 1 == 1 { rank } else { Rank::NO_RULE },
        ))
    }

    pub fn merge(&mut self, other: &Self) {
        for (mine, &theirs) in self.0.iter_mut().zip(&other.0) {
            *mine = theirs.min(*mine);
        }
    }

    pub fn allowed(&self) -> Operations {
        Operations(
            self.0.iter().enumerate().map(|(bit, rank)| u16::from(rank.allows()) << bit).sum(),
        )
    }
}
