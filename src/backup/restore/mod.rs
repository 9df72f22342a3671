//! `ringmq restore`: unpacks and checks a backup, and only then puts it in place.

mod owner;
mod target;

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use clap::Args;
use ringmq_store::{Restore, StoreError};

use self::target::Target;
use super::archive::{self, Fault};
use super::content::SMALL_FILES;
use super::interrupt::Interrupt;
use crate::config::DEFAULT_DATA_DIRECTORY;
use crate::data_directory::STORE_DIRECTORY;

#[derive(Args)]
pub struct Options {
    /// A file that `ringmq ctl backup` wrote
    file: PathBuf,
    /// The data directory to make, which must be empty or absent
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA_DIRECTORY)]
    data_dir: PathBuf,
}

pub fn run(Options { file: path, data_dir }: &Options) -> Result<String> {
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    let interrupt = Interrupt::watch().context("cannot watch for signals")?;
    owner::act_as_owner_of(data_dir)?;
    let target = Target::claim(data_dir)?;
    let source = Interruptible { file, interrupt: &interrupt };
    unpack(source, &target.staging()).map_err(|fault| explain(fault, path))?;
    interrupt.check()?;
    target.finish()?;
    Ok(format!("Restored {} to {}.\n", path.display(), data_dir.display()))
}

fn unpack(source: impl Read, directory: &Path) -> Result<(), Fault> {
    let store_fault = |error| match error {
        StoreError::Damaged { path, problem } => {
            let name = path.file_name().unwrap_or_default().display();
            Fault::Damaged(format!("its store's {name} {problem}"))
        }
        StoreError::UnknownFormat { found, known, .. } => Fault::NotTaken(anyhow!(
            "the backup's store has format version {found}, and this release reads versions 1 to \
             {known}; restore it with the release that wrote it"
        )),
        other => Fault::NotTaken(other.into()),
    };
    let mut store = Restore::begin(&directory.join(STORE_DIRECTORY)).map_err(store_fault)?;
    archive::read(source, |name, content| match name.split_once('/') {
        Some((STORE_DIRECTORY, name)) => store.add(name, content).map_err(store_fault),
        None if SMALL_FILES.contains(&name) => {
            write_file(&directory.join(name), content).map_err(Fault::NotTaken)
        }
        _ => Err(Fault::Damaged(format!("{name} is not a file of a data directory"))),
    })?;
    store.finish().map_err(store_fault)
}

fn write_file(path: &Path, content: &mut dyn Read) -> Result<()> {
    let file = File::options().write(true).create_new(true).mode(0o600).open(path);
    file.and_then(|mut file| io::copy(content, &mut file).and_then(|_| file.sync_all()))
        .with_context(|| format!("cannot write {}", path.display()))
}

fn explain(fault: Fault, path: &Path) -> anyhow::Error {
    let (path, cure) = (path.display(), "copy it again, or restore another backup");
    match fault {
        Fault::Foreign => anyhow!(
            "{path} is not a RingMQ backup; name a file as `ringmq ctl backup` wrote it, uncompressed"
        ),
        Fault::UnknownVersion(version) => anyhow!(
            "{path} is a backup of version {version}, which this release does not read; restore it \
             with the release that wrote it"
        ),
        Fault::CutShort => anyhow!("{path} is cut short; {cure}"),
        Fault::Damaged(problem) => anyhow!("{path} is damaged: {problem}; {cure}"),
        Fault::Unreadable(error) => anyhow!("cannot read {path}: {error}"),
        Fault::NotTaken(error) => error,
    }
}

struct Interruptible<'a> {
    file: File,
    interrupt: &'a Interrupt,
}

impl Read for Interruptible<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.file.read(buffer);
        self.interrupt.check().and(read)
    }
}
