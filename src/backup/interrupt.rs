//! Makes Ctrl-C and SIGTERM an error, so that a command removes what it has half written.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

pub struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    /// A second signal ends the process at once.
    pub fn watch() -> io::Result<Self> {
        let is_raised = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM] {
            flag::register_conditional_default(signal, is_raised.clone())?;
            flag::register(signal, is_raised.clone())?;
        }
        Ok(Self(is_raised))
    }

    pub fn check(&self) -> io::Result<()> {
        match self.0.load(Ordering::Relaxed) {
            true => Err(io::Error::other("stopped by a signal")),
            false => Ok(()),
        }
    }
}
