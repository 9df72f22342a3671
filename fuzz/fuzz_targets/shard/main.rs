//! Packets, garbage, calls, time and restarts into one to three shards. All that they send must
//! decode, its cost must be in proportion, and once every client is gone they must hold nothing.

#![no_main]

mod bulk;
mod cost;
mod run;
mod script;

use libfuzzer_sys::fuzz_target;

use crate::run::Run;
use crate::script::{Script, Step, Then};

/// A script ends early at either of these, so that no input is slow.
const BULK_STEPS_MAX: usize = 4;
const TRAFFIC_BYTES_MAX: usize = 1 << 20;

fuzz_target!(|script: Script<'_>| {
    let mut run = Run::new(script.other_shards, script.limits);
    let mut bulk_steps = 0;
    for (step, then) in script.steps {
        bulk_steps += usize::from(matches!(step, Step::Bulk(..)));
        if bulk_steps > BULK_STEPS_MAX || run.traffic_bytes() > TRAFFIC_BYTES_MAX {
            break;
        }
        run.take_step(step);
        match then {
            Then::Settle => run.settle(),
            Then::Turn => run.turn(),
            Then::Continue => {}
        }
    }
    run.finish();
});
