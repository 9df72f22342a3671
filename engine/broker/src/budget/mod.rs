//! What clients may use of a shard: its memory, and the time of one turn.

mod memory;
mod state;
mod work;

pub use memory::{Memory, SharedBody};
pub use state::StateMemory;
pub use work::WorkBudget;
