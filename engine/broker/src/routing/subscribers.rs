use ahash::RandomState;
use indexmap::IndexMap;

use crate::ids::SessionId;
use crate::subscriber::Subscriber;

/// Subscribers with at most one per session. Most topic filters have one, which costs no allocation.
#[derive(Default)]
pub enum Subscribers {
    #[default]
    None,
    One(Subscriber),
    Many(Box<IndexMap<SessionId, Subscriber, RandomState>>),
}

impl Subscribers {
    #[inline]
    pub fn len(&self) -> usize {
        match self {
            Self::None => 0,
            Self::One(_) => 1,
            Self::Many(many) => many.len(),
        }
    }

    #[inline]
    pub fn at(&self, index: usize) -> &Subscriber {
        match self {
            Self::One(one) => one,
            Self::Many(many) => &many[index],
            Self::None => unreachable!("the index is below the length"),
        }
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = &Subscriber> {
        (0..self.len()).map(|index| self.at(index))
    }

    pub fn index_of(&self, session: SessionId) -> Option<usize> {
        match self {
            Self::Many(many) => many.get_index_of(&session),
            _ => self.iter().position(|subscriber| subscriber.session == session),
        }
    }

    pub fn get(&self, session: SessionId) -> Option<&Subscriber> {
        self.index_of(session).map(|index| self.at(index))
    }

    pub fn insert(&mut self, new: Subscriber) {
        match self {
            Self::One(old) if old.session != new.session => {
                let both = [*old, new].map(|subscriber| (subscriber.session, subscriber));
                *self = Self::Many(Box::new(both.into_iter().collect()));
            }
            Self::None | Self::One(_) => *self = Self::One(new),
            Self::Many(many) => drop(many.insert(new.session, new)),
        }
    }

    pub fn remove(&mut self, session: SessionId) -> Option<Subscriber> {
        let removed = *self.get(session)?;
        match self {
            Self::Many(many) if many.len() > 1 => {
                many.swap_remove(&session);
                if many.len() * 8 < many.capacity() {
                    many.shrink_to(many.len() * 2);
                }
            }
            _ => *self = Self::None,
        }
        Some(removed)
    }
}
