//! The work that all tasks of a shard may do in one turn. Those that want more take turns.

use std::{
    cell::RefCell,
    collections::VecDeque,
    future::poll_fn,
    task::{Poll, Waker},
};

/// A step is about a microsecond of work.
const STEPS_PER_TURN: usize = 1024;

#[derive(Default)]
pub(super) struct WorkBudget(RefCell<State>);

#[derive(Default)]
struct State {
    steps_spent: usize,
    waiting: VecDeque<(usize, Waker)>,
    /// How many have ever left `waiting`.
    served_count: usize,
}

impl WorkBudget {
    pub fn is_awaited(&self) -> bool {
        !self.0.borrow().waiting.is_empty()
    }

    pub fn start_turn(&self) {
        let state = &mut *self.0.borrow_mut();
        state.steps_spent = 0;
        while state.steps_spent < STEPS_PER_TURN
            && let Some((steps, waker)) = state.waiting.pop_front()
        {
            state.steps_spent += steps;
            state.served_count += 1;
            waker.wake();
        }
    }

    pub fn spend(&self, steps: usize) -> impl Future<Output = ()> {
        let mut ticket = None;
        poll_fn(move |context| {
            let State { steps_spent, waiting, served_count } = &mut *self.0.borrow_mut();
            match ticket {
                None if *steps_spent < STEPS_PER_TURN => {
                    *steps_spent += steps;
                    return Poll::Ready(());
                }
                None => {
                    ticket = Some(*served_count + waiting.len());
                    waiting.push_back((steps, context.waker().clone()));
                }
                Some(ticket) if ticket < *served_count => return Poll::Ready(()),
                Some(ticket) => waiting[ticket - *served_count].1.clone_from(context.waker()),
            }
            Poll::Pending
        })
    }
}

#[cfg(test)]
mod tests {
    use std::task::Context;

    use super::*;

    #[test]
    fn tasks_share_one_budget_for_each_turn_and_none_is_left_out() {
        let (budget, done) = (WorkBudget::default(), RefCell::new(Vec::new()));
        let work = async |name: char| {
            loop {
                budget.spend(STEPS_PER_TURN / 2).await;
                done.borrow_mut().push(name);
            }
        };
        let mut tasks = ['a', 'b', 'c'].map(|name| Box::pin(work(name)));
        let turns = [(); 4].map(|()| {
            budget.start_turn();
            // However often they are polled in it.
            for index in (0..3).cycle().take(9) {
                let _ = tasks[index].as_mut().poll(&mut Context::from_waker(Waker::noop()));
            }
            String::from_iter(done.take())
        });
        assert_eq!(turns, ["aa", "ab", "ac", "ab"]);
        assert!(budget.is_awaited());
    }
}
