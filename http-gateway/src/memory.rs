//! The memory that HTTP callers claim. Each shard keeps the books for its own part of
//! `http.max_memory`, in plain integers.
//!
//! A connection is *anonymous* until one of its requests shows valid credentials. Anonymous
//! connections have an eighth of the memory, and past that the oldest are closed, so a new caller
//! always gets in. The others have the rest. Of that, and of `http.max_connection_memory`, requests
//! may fill 6/8 and responses 7/8, so that work under way can end. The last eighth is for what
//! cannot be refused, such as input that has arrived.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};
use std::task::{Context, Poll, Waker};

use hyper::StatusCode;
use ringmq_runtime::BufferMeter;

use crate::refusals::Refusal;
use crate::{ApiError, MemoryLimits};

/// A connection with a request under way is not closed for buffers below this size.
const SMALL_BUFFERS_SIZE: usize = 64 << 10;

thread_local! {
    static OF_THIS_SHARD: RefCell<Weak<ShardMemory>> = const { RefCell::new(Weak::new()) };
}

/// The bytes that are charged on the shard whose thread this is.
pub fn used_on_this_shard() -> usize {
    let memory = OF_THIS_SHARD.with_borrow(Weak::upgrade);
    memory.map_or(0, |memory| memory.used.iter().map(Cell::get).sum())
}

#[derive(Clone, Copy, PartialEq)]
enum Standing {
    Anonymous,
    Authenticated,
    /// It was anonymous, and closes when its task is next polled.
    Evicted,
}

/// What memory is wanted for, as the eighths of a limit that it may fill.
#[derive(Clone, Copy)]
pub enum Purpose {
    Request = 6,
    Response = 7,
}

/// The limit that has no room.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Full {
    Connection,
    Shard,
}

impl Full {
    pub fn key(self) -> &'static str {
        match self {
            Self::Connection => "http.max_connection_memory",
            Self::Shard => "http.max_memory",
        }
    }
}

impl From<Full> for ApiError {
    fn from(full: Full) -> Self {
        let message = format!(
            "There is no room for this call within {}. Try again when other calls have ended and \
             their responses are read, or ask for less.",
            full.key()
        );
        Self::new(StatusCode::TOO_MANY_REQUESTS, "TOO_MANY_REQUESTS", message)
            .refused_as(Refusal::MemoryFull)
    }
}

pub struct ShardMemory {
    /// By [`Standing`].
    used: [Cell<usize>; 3],
    connection_max: usize,
    anonymous_max: usize,
    authenticated_max: usize,
    /// Oldest first, each with the waker of its task.
    anonymous: RefCell<BTreeMap<u64, (Weak<Account>, Waker)>>,
    opened_count: Cell<u64>,
}

impl ShardMemory {
    pub fn for_this_shard(limits: MemoryLimits) -> Rc<Self> {
        let memory = Rc::new(Self {
            used: Default::default(),
            connection_max: limits.connection,
            anonymous_max: limits.shard / 8,
            authenticated_max: limits.shard / 8 * 7,
            anonymous: RefCell::default(),
            opened_count: Cell::new(0),
        });
        OF_THIS_SHARD.set(Rc::downgrade(&memory));
        memory
    }

    pub fn open_account(self: &Rc<Self>) -> Rc<Account> {
        Rc::new(Account {
            shard: self.clone(),
            used: Cell::new(0),
            buffered: Cell::new(0),
            standing: Cell::new(Standing::Anonymous),
            serial: self.opened_count.replace(self.opened_count.get() + 1),
        })
    }

    fn used_by(&self, standing: Standing) -> &Cell<usize> {
        &self.used[standing as usize]
    }

    fn evict_oldest(&self) {
        while self.used_by(Standing::Anonymous).get() > self.anonymous_max {
            let Some((_, (account, waker))) = self.anonymous.borrow_mut().pop_first() else {
                return;
            };
            account.upgrade().inspect(|account| account.move_to(Standing::Evicted));
            waker.wake();
        }
    }
}

/// The memory of one connection.
pub struct Account {
    shard: Rc<ShardMemory>,
    used: Cell<usize>,
    /// The part of `used` that is in the stream's buffers.
    buffered: Cell<usize>,
    standing: Cell<Standing>,
    serial: u64,
}

impl Account {
    #[inline]
    pub fn note_authenticated(&self) {
        if self.standing.get() != Standing::Authenticated {
            self.move_to(Standing::Authenticated);
        }
    }

    /// For memory that is taken already, or too small to refuse.
    #[inline]
    pub fn charge(self: &Rc<Self>, size: usize) -> Charge {
        self.replace(0, size);
        Charge { account: self.clone(), size }
    }

    #[inline]
    pub fn claim(self: &Rc<Self>, size: usize, purpose: Purpose) -> Result<Charge, Full> {
        self.check_room(size, purpose).map(|()| self.charge(size))
    }

    #[inline]
    pub fn check_room(&self, size: usize, purpose: Purpose) -> Result<(), Full> {
        let exceeds =
            |used: usize, max: usize| used.saturating_add(size) > max / 8 * purpose as usize;
        let (shard, standing) = (&self.shard, self.standing.get());
        // An anonymous caller can ask only for little, and room is made by closing others.
        if standing != Standing::Authenticated {
            Ok(())
        } else if exceeds(self.used.get(), shard.connection_max) {
            Err(Full::Connection)
        } else if exceeds(shard.used_by(standing).get(), shard.authenticated_max) {
            Err(Full::Shard)
        } else {
            Ok(())
        }
    }

    /// Ready if the connection must close. Its task calls this after each poll of its work.
    #[inline]
    pub fn poll_overdrawn(self: &Rc<Self>, context: &Context<'_>, is_busy: bool) -> Poll<Full> {
        let shard = &self.shard;
        if self.used.get() > shard.connection_max {
            return Poll::Ready(Full::Connection);
        }
        let must_close = match self.standing.get() {
            Standing::Authenticated => {
                shard.used_by(Standing::Authenticated).get() > shard.authenticated_max
                    && (!is_busy || self.buffered.get() > SMALL_BUFFERS_SIZE)
            }
            Standing::Evicted => true,
            // One connection may not push out all the others.
            Standing::Anonymous if self.used.get() > shard.anonymous_max / 2 => true,
            Standing::Anonymous => {
                let entry = || (Rc::downgrade(self), context.waker().clone());
                shard.anonymous.borrow_mut().entry(self.serial).or_insert_with(entry);
                shard.evict_oldest();
                false
            }
        };
        if must_close { Poll::Ready(Full::Shard) } else { Poll::Pending }
    }

    #[inline]
    fn replace(&self, old_size: usize, new_size: usize) {
        self.used.update(|used| used - old_size + new_size);
        self.shard.used_by(self.standing.get()).update(|used| used - old_size + new_size);
    }

    fn move_to(&self, standing: Standing) {
        let (size, former) = (self.used.get(), self.standing.replace(standing));
        self.shard.used_by(former).update(|used| used - size);
        self.shard.used_by(standing).update(|used| used + size);
        self.shard.anonymous.borrow_mut().remove(&self.serial);
    }
}

impl BufferMeter for Account {
    fn set_buffered(&self, size: usize) {
        self.replace(self.buffered.replace(size), size);
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.set_buffered(0);
        self.shard.anonymous.borrow_mut().remove(&self.serial);
    }
}

/// Bytes on an account. Dropping it gives them back.
pub struct Charge {
    account: Rc<Account>,
    size: usize,
}

impl Charge {
    #[inline]
    pub fn set(&mut self, size: usize) {
        self.account.replace(std::mem::replace(&mut self.size, size), size);
    }

    pub fn grow(&mut self, size: usize, purpose: Purpose) -> Result<(), Full> {
        self.account.check_room(size, purpose).map(|()| self.set(self.size + size))
    }
}

impl Drop for Charge {
    #[inline]
    fn drop(&mut self) {
        self.set(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Anonymous connections have 800 bytes of it, and the others 5,600.
    fn memory() -> Rc<ShardMemory> {
        ShardMemory::for_this_shard(MemoryLimits { connection: 4000, shard: 6400 })
    }

    fn must_close(account: &Rc<Account>) -> bool {
        account.poll_overdrawn(&Context::from_waker(Waker::noop()), false).is_ready()
    }

    #[test]
    fn requests_leave_room_for_responses_and_all_is_given_back() {
        let memory = memory();
        let [first, second] = [(); 2].map(|()| memory.open_account());
        first.set_buffered(1000);
        [&first, &second].into_iter().for_each(|account| account.note_authenticated());
        let held = first.claim(2000, Purpose::Request).unwrap();
        assert_eq!(first.check_room(1, Purpose::Request), Err(Full::Connection));
        assert_eq!(first.check_room(500, Purpose::Response), Ok(()));
        assert_eq!(second.check_room(1201, Purpose::Request), Err(Full::Shard));
        assert_eq!(second.check_room(1900, Purpose::Response), Ok(()));
        second.set_buffered(2600);
        assert!(!must_close(&second));
        second.set_buffered(2601);
        assert!(must_close(&second));
        drop((first, second));
        assert_eq!(used_on_this_shard(), 3000);
        drop(held);
        assert_eq!(used_on_this_shard(), 0);
    }

    #[test]
    fn the_oldest_anonymous_connections_make_room_for_new_ones() {
        let memory = memory();
        let accounts = [(); 5].map(|()| memory.open_account());
        for (index, account) in accounts.iter().enumerate() {
            account.set_buffered(300);
            assert!(!must_close(account));
            if index == 0 {
                account.note_authenticated();
            }
        }
        assert_eq!(accounts.each_ref().map(must_close), [false, true, true, false, false]);
        accounts[4].set_buffered(401);
        assert_eq!([&accounts[4], &accounts[0]].map(must_close), [true, false]);
    }
}
