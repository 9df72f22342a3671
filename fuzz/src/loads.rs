//! Counts loads from memory: a measure of work that does not depend on the machine's speed.
//!
//! `.cargo/config.toml` has the compiler call these hooks, so every target must link them. The
//! compiler knows them by name, and adds no calls to the hooks themselves.

static mut COUNT: u64 = 0;

pub fn count() -> u64 {
    // SAFETY: a target runs on one thread.
    unsafe { COUNT }
}

macro_rules! hooks {
    ($($name:ident)+) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name(_address: *const u8) {
            // SAFETY: a target runs on one thread.
            unsafe { COUNT += 1 }
        }
    )+};
}

hooks!(
    __sanitizer_cov_load1 __sanitizer_cov_load2 __sanitizer_cov_load4 __sanitizer_cov_load8
    __sanitizer_cov_load16
);
