use std::{fs, io};

/// Why a ring could not be set up, and what to do about it.
#[derive(Debug, thiserror::Error)]
pub enum RingError {
    #[error(
        "io_uring is missing: this kernel was built without it, or a sandbox hides it. Run on \
         Linux 6.1 or later with CONFIG_IO_URING; in a container, use a seccomp profile that \
         allows io_uring_setup, io_uring_enter and io_uring_register"
    )]
    Missing,
    #[error("this kernel's io_uring is too old. Run on Linux 6.1 or later")]
    TooOld,
    #[error(
        "io_uring is disabled by the sysctl kernel.io_uring_disabled. Set it to 0, or to 1 with \
         this user in the group that kernel.io_uring_group names"
    )]
    Disabled,
    #[error(
        "io_uring is blocked by a seccomp filter or a security module, as it is by Docker's \
         default profile. Allow io_uring_setup, io_uring_enter and io_uring_register, for \
         instance with `docker run --security-opt seccomp=PROFILE`"
    )]
    Blocked,
    #[error(
        "io_uring could not lock memory for its queues. Raise the locked-memory limit \
         (`ulimit -l`, or LimitMEMLOCK in a systemd unit), which all of this user's processes \
         share, or use fewer cores"
    )]
    LockedMemory,
    #[error("io_uring could not be set up: {0}")]
    Other(#[from] io::Error),
}

impl RingError {
    /// Explains a failure of `io_uring_setup` or `io_uring_register`.
    pub(crate) fn explain(error: io::Error) -> Self {
        match error.raw_os_error() {
            Some(libc::ENOSYS) => Self::Missing,
            Some(libc::EINVAL) => Self::TooOld,
            Some(libc::EPERM) if is_disabled_by_sysctl() => Self::Disabled,
            Some(libc::EPERM | libc::EACCES) => Self::Blocked,
            Some(libc::ENOMEM) => Self::LockedMemory,
            _ => Self::Other(error),
        }
    }
}

fn is_disabled_by_sysctl() -> bool {
    fs::read_to_string("/proc/sys/kernel/io_uring_disabled").is_ok_and(|value| value.trim() != "0")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_refusal_names_its_cure() {
        for (code, cure) in [
            (libc::ENOSYS, "CONFIG_IO_URING"),
            (libc::EINVAL, "6.1"),
            (libc::EACCES, "seccomp"),
            (libc::ENOMEM, "ulimit -l"),
        ] {
            let message = RingError::explain(io::Error::from_raw_os_error(code)).to_string();
            assert!(message.contains(cure), "{message}");
        }
    }
}
