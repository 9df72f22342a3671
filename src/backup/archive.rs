//! The format of a backup: a tar file of plain files.
//!
//! | Entry | Content |
//! |---|---|
//! | `ringmq-backup` | The version of this format, in decimal |
//! | Any number of others | Files, by their path in the data directory |
//! | `checksum` | The CRC-32 of every byte before it, its own header included, in hexadecimal |

use std::io::{self, BufReader, BufWriter, Read, Write};
use std::time::SystemTime;

use tar::{Archive, Builder, EntryType, Header};

use super::checksum::{Checksum, Summed};

const FIRST_ENTRY: &str = "ringmq-backup";
const LAST_ENTRY: &str = "checksum";
const VERSION: u32 = 1;
const CHECKSUM_BYTES: usize = 9;
/// The zeros that fill the last entry's block, and the two blocks that end a tar file.
const END_BYTES: usize = 3 * 512 - CHECKSUM_BYTES;
const BUFFER_BYTES: usize = 256 << 10;

pub struct Writer<'a, W: Write> {
    builder: Builder<Summed<'a, BufWriter<W>>>,
    checksum: &'a Checksum,
    seconds_since_1970: u64,
}

/// Writes an archive of the files that `fill` adds. After an error it lacks its checksum.
pub fn write<W: Write>(
    sink: W,
    fill: impl FnOnce(&mut Writer<'_, W>) -> io::Result<()>,
) -> io::Result<()> {
    let checksum = &Checksum::default();
    let mut writer = Writer {
        builder: Builder::new(checksum.of(BufWriter::with_capacity(BUFFER_BYTES, sink))),
        checksum,
        seconds_since_1970: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
    };
    let version = format!("{VERSION}\n");
    writer.add(FIRST_ENTRY, version.len() as u64, version.as_bytes())?;
    fill(&mut writer)?;
    writer.finish()
}

impl<W: Write> Writer<'_, W> {
    /// `content` must have exactly `size` bytes.
    pub fn add(&mut self, name: &str, size: u64, content: impl Read) -> io::Result<()> {
        let header = self.header(name, size)?;
        self.builder.append(&header, BufReader::with_capacity(BUFFER_BYTES, content))
    }

    fn finish(mut self) -> io::Result<()> {
        let header = self.header(LAST_ENTRY, CHECKSUM_BYTES as u64)?;
        let text = checksum_text(self.checksum.followed_by(header.as_bytes()));
        self.builder.append(&header, text.as_bytes())?;
        self.builder.into_inner()?.flush()
    }

    fn header(&self, name: &str, size: u64) -> io::Result<Header> {
        let mut header = Header::new_gnu();
        header.set_path(name)?;
        header.set_entry_type(EntryType::Regular);
        header.set_size(size);
        header.set_mode(0o600);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(self.seconds_since_1970);
        header.set_cksum();
        Ok(header)
    }
}

fn checksum_text(value: u32) -> String {
    format!("{value:08x}\n")
}

/// Why an archive was not read to its end.
#[derive(Debug)]
pub enum Fault {
    Foreign,
    UnknownVersion(u32),
    CutShort,
    /// With what is wrong, as a clause.
    Damaged(String),
    /// The source failed.
    Unreadable(io::Error),
    /// What took the files failed, through no fault of the archive.
    NotTaken(anyhow::Error),
}

/// Hands each file to `take`, with a name of printable ASCII that is otherwise unchecked. Only a
/// success says that they were sound.
pub fn read(
    source: impl Read,
    take: impl FnMut(&str, &mut dyn Read) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let (checksum, mut source) = (Checksum::default(), Source { stream: source, failure: None });
    let buffered = BufReader::with_capacity(BUFFER_BYTES, &mut source);
    let outcome = read_entries(Archive::new(checksum.of(buffered)), &checksum, take);
    outcome.map_err(|fault| match (source.failure, fault) {
        (Some(error), _) => Fault::Unreadable(error),
        (None, Fault::Foreign) => Fault::Foreign,
        (None, _) if checksum.has_met_end() => Fault::CutShort,
        (None, fault) => fault,
    })
}

fn read_entries(
    mut archive: Archive<impl Read>,
    checksum: &Checksum,
    mut take: impl FnMut(&str, &mut dyn Read) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let damaged = |problem: &str| Fault::Damaged(problem.into());
    // Raw, or the crate would read an extended header of any size into memory.
    let mut entries = archive.entries().map_err(Fault::Unreadable)?.raw(true);
    let first = entries.next().and_then(Result::ok);
    let first = first.filter(|it| *it.path_bytes() == *FIRST_ENTRY.as_bytes());
    let version = io::read_to_string(first.ok_or(Fault::Foreign)?.take(16)).ok();
    match version.and_then(|text| text.strip_suffix('\n')?.parse().ok()) {
        Some(VERSION) => {}
        Some(version) => return Err(Fault::UnknownVersion(version)),
        None => return Err(damaged("its version is unreadable")),
    }
    loop {
        let entry = entries.next().ok_or_else(|| damaged("it lacks its checksum"))?;
        let mut entry = entry.map_err(|_| damaged("the header of an entry is unreadable"))?;
        let name = entry.path_bytes().escape_ascii().to_string();
        if entry.header().entry_type() != EntryType::Regular {
            return Err(Fault::Damaged(format!("{name} is not a plain file")));
        }
        if name == LAST_ENTRY {
            let expected = checksum_text(checksum.followed_by(&[]));
            let found = io::read_to_string(entry.take(CHECKSUM_BYTES as u64));
            if found.ok() != Some(expected) {
                return Err(damaged("it fails its checksum"));
            }
            break;
        }
        take(&name, &mut entry)?;
    }
    let (mut end, mut rest) = ([0; END_BYTES], archive.into_inner());
    match rest.read_exact(&mut end).is_ok() && end == [0; END_BYTES] {
        true => Ok(()),
        false => Err(damaged("it does not end as a tar file does")),
    }
}

/// Keeps the stream's error, which the layers above would pass on as one of their own.
struct Source<R> {
    stream: R,
    failure: Option<io::Error>,
}

impl<R: Read> Read for Source<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.stream.read(buffer) {
                // The `tar` crate does not try again everywhere.
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(self.failure.insert(error).kind().into()),
                read => return read,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> Vec<u8> {
        let mut bytes = Vec::new();
        write(&mut bytes, |it| it.add("a", 0, io::empty()).and(it.add("b/c", 600, &[7; 600][..])))
            .unwrap();
        bytes
    }

    fn files(bytes: &[u8]) -> Result<Vec<(String, Vec<u8>)>, Fault> {
        let mut files = Vec::new();
        read(bytes, |name, content| {
            let mut bytes = Vec::new();
            content.read_to_end(&mut bytes).unwrap();
            files.push((name.to_owned(), bytes));
            Ok(())
        })?;
        Ok(files)
    }

    #[test]
    fn files_are_read_as_they_were_written() {
        assert_eq!(files(&sample()).unwrap(), [("a".into(), vec![]), ("b/c".into(), vec![7; 600])]);
    }

    #[test]
    fn a_cut_or_a_changed_bit_is_found_at_any_byte() {
        let sound = sample();
        for at in 0..sound.len() {
            match files(&sound[..at]) {
                Err(Fault::Foreign) if at < 512 => {}
                Err(Fault::CutShort) => {}
                other => panic!("cut at {at}: {other:?}"),
            }
            let mut changed = sound.clone();
            changed[at] ^= 1;
            assert!(files(&changed).is_err(), "changed at {at}");
        }
    }

    #[test]
    fn an_archive_whose_writing_failed_is_not_taken_for_whole() {
        let mut bytes = Vec::new();
        write(&mut bytes, |_| Err(io::Error::other("no more"))).unwrap_err();
        assert!(matches!(files(&bytes), Err(Fault::Damaged(_))));
    }
}
