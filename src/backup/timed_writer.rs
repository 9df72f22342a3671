//! Writes to a socket, and gives up for good when one write takes too long.
//!
//! The socket's own timeout is not enough: a write that sent a part before it stalled counts as a
//! success, and each buffer above waits once more when it is dropped.

use std::io::{self, ErrorKind, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

pub struct TimedWriter<'a> {
    stream: &'a UnixStream,
    wait_max: Duration,
}

impl<'a> TimedWriter<'a> {
    pub fn new(stream: &'a UnixStream, wait_max: Duration) -> io::Result<Self> {
        stream.set_write_timeout(Some(wait_max))?;
        Ok(Self { stream, wait_max })
    }
}

impl Write for TimedWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let started = Instant::now();
        let written = self.stream.write(bytes);
        let has_timed_out = match &written {
            Ok(count) => *count < bytes.len() && started.elapsed() >= self.wait_max,
            Err(error) => error.kind() == ErrorKind::WouldBlock,
        };
        if has_timed_out {
            self.stream.shutdown(Shutdown::Write)?;
            return Err(ErrorKind::TimedOut.into());
        }
        written
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_that_stalls_is_given_up_for_good() {
        let (stream, mut reader) = UnixStream::pair().unwrap();
        let mut writer = TimedWriter::new(&stream, Duration::from_millis(20)).unwrap();
        let bytes = vec![0; 32 << 20];
        assert_eq!(writer.write_all(&bytes).unwrap_err().kind(), ErrorKind::TimedOut);
        assert_eq!(writer.write_all(&bytes).unwrap_err().kind(), ErrorKind::BrokenPipe);
        assert!(io::copy(&mut reader, &mut io::sink()).unwrap() < bytes.len() as u64);
    }
}
