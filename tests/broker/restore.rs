//! `ringmq restore`

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, chown};

use rustix::fs::{CWD, Mode, mkfifoat};
use tar::{Archive, Builder, EntryType, Header};

use crate::backup::names_in;
use crate::support::{Broker, Launcher, Message, assert_contains, wait_until};

/// With one retained message.
fn backup() -> Vec<u8> {
    let broker = Broker::start();
    broker.connect("publisher").publish(Message::new("t", "payload").retained());
    broker.ctl(&["backup", "backup.tar"]).success();
    fs::read(broker.path("backup.tar")).unwrap()
}

/// The backup with each entry as `edit` leaves it, and a checksum that is right for that.
fn rewritten(backup: &[u8], edit: impl Fn(&mut Header, &mut Vec<u8>)) -> Vec<u8> {
    let mut builder = Builder::new(Vec::new());
    for entry in Archive::new(backup).entries().unwrap() {
        let (mut entry, mut content) = (entry.unwrap(), Vec::new());
        std::io::copy(&mut entry, &mut content).unwrap();
        let mut header = entry.header().clone();
        edit(&mut header, &mut content);
        header.set_cksum();
        if *header.path_bytes() == *b"checksum" {
            let checksum = crc32fast::hash(&[builder.get_ref(), &header.as_bytes()[..]].concat());
            content = format!("{checksum:08x}\n").into();
        }
        builder.append(&header, &content[..]).unwrap();
    }
    builder.into_inner().unwrap()
}

fn with_entry_edited(backup: &[u8], name: &str, edit: impl Fn(&mut Header, &mut [u8])) -> Vec<u8> {
    rewritten(backup, |header, content| {
        if *header.path_bytes() == *name.as_bytes() {
            edit(header, content);
        }
    })
}

/// `Header::set_path` would refuse these names.
fn with_key_named(backup: &[u8], name: &str) -> Vec<u8> {
    with_entry_edited(backup, "api-key", |header, _| {
        let field = &mut header.as_old_mut().name;
        field.fill(0);
        field[..name.len()].copy_from_slice(name.as_bytes());
    })
}

#[track_caller]
fn assert_restored(launcher: Launcher) {
    let broker = launcher.start();
    let mut reader = broker.connect("reader");
    reader.subscribe("t");
    assert_eq!(reader.receive().text(), "payload");
}

#[test]
fn a_bad_file_gets_one_message_and_leaves_nothing_behind() {
    let (sound, launcher) = (backup(), Broker::launcher());
    let mut changed = sound.clone();
    changed[sound.windows(7).position(|bytes| bytes == b"payload").unwrap()] ^= 1;
    let edited = |name, at: usize| with_entry_edited(&sound, name, |_, content| content[at] = b'9');
    let link = with_entry_edited(&sound, "api-key", |it, _| it.set_entry_type(EntryType::Symlink));
    let absolute = launcher.path("escaped").display().to_string();
    fs::create_dir(launcher.path("empty")).unwrap();
    for (bytes, message) in [
        (Vec::new(), "b.tar is not a RingMQ backup"),
        (b"some text\n".repeat(500), "b.tar is not a RingMQ backup"),
        (sound[1024..].to_vec(), "b.tar is not a RingMQ backup"),
        (sound[..sound.len() / 2].to_vec(), "b.tar is cut short"),
        (sound[..sound.len() - 1].to_vec(), "b.tar is cut short"),
        (changed, "b.tar is damaged: it fails its checksum"),
        (edited("ringmq-backup", 0), "b.tar is a backup of version 9"),
        (edited("store/head", 12), "the backup's store has format version 57"),
        (edited("store/index/manifest", 0), "b.tar is damaged: its store's manifest fails"),
        (link, "api-key is not a plain file"),
        (with_key_named(&sound, "../../escaped"), "is not a file of a data directory"),
        (with_key_named(&sound, &absolute), "is not a file of a data directory"),
        (with_key_named(&sound, "store/../../../escaped"), "is not a file of a store"),
    ] {
        fs::write(launcher.path("b.tar"), bytes).unwrap();
        for directory in ["empty", "absent/data"] {
            let refusal = launcher.run(&["restore", "b.tar", "--data-dir", directory]).failure();
            assert_contains(&refusal, message);
            assert_eq!(refusal.lines().count(), 1, "{refusal}");
            assert_eq!(Vec::from_iter(names_in(launcher.path(""))), ["b.tar", "empty"]);
            assert!(names_in(launcher.path("empty")).is_empty());
        }
    }
    assert_contains(&launcher.run(&["restore", "none.tar"]).failure(), "cannot read none.tar");
    assert_contains(&launcher.run(&["restore", "empty"]).failure(), "cannot read empty");
}

#[test]
fn a_directory_that_is_in_use_or_not_empty_is_left_as_it_is() {
    let launcher = Broker::launcher().file("b.tar", backup());
    let broker = launcher.clone().start();
    let key = || fs::read(launcher.path("ringmq-data/api-key")).unwrap();
    let before = (names_in(launcher.path("ringmq-data")), key());
    assert_contains(&launcher.run(&["restore", "b.tar"]).failure(), "ringmq-data is in use");
    broker.stop();
    assert_contains(&launcher.run(&["restore", "b.tar"]).failure(), "ringmq-data is not empty");
    assert_eq!((names_in(launcher.path("ringmq-data")), key()), before);

    let refusal = launcher.run(&["restore", "b.tar", "--data-dir", "b.tar"]).failure();
    assert_contains(&refusal, "cannot use b.tar as the data directory");
}

#[test]
fn a_new_file_system_counts_as_empty() {
    let launcher = Broker::launcher().file("b.tar", backup());
    fs::create_dir_all(launcher.path("ringmq-data/lost+found")).unwrap();
    launcher.run(&["restore", "b.tar"]).success();
    assert_restored(launcher);
}

#[test]
fn no_broker_starts_on_a_restore_that_is_running_or_was_killed() {
    let (backup, launcher) = (backup(), Broker::launcher());
    mkfifoat(CWD, launcher.path("pipe"), Mode::RUSR | Mode::WUSR).unwrap();
    let mut restore = launcher.run_in_background(&["restore", "pipe"]);
    let mut pipe = File::options().write(true).open(launcher.path("pipe")).unwrap();
    pipe.write_all(&backup[..backup.len() / 2]).unwrap();
    wait_until("the first file", || launcher.path("ringmq-data/restore.partial/api-key").exists());
    assert_contains(&launcher.clone().refusal(), "in use");
    restore.kill().unwrap();
    restore.wait().unwrap();
    assert_contains(&launcher.refusal(), "holds a restore that did not finish");
}

#[test]
#[ignore = "needs root"]
fn what_root_restores_belongs_to_the_owner_of_the_directory() {
    let launcher = Broker::launcher().file("b.tar", backup());
    fs::create_dir(launcher.path("ringmq-data")).unwrap();
    chown(launcher.path("ringmq-data"), Some(883), Some(884)).unwrap();
    launcher.run(&["restore", "b.tar"]).success();
    for name in ["lock", "api-key", "store", "store/index", "store/index/manifest"] {
        let metadata = launcher.path("ringmq-data").join(name).metadata().unwrap();
        assert_eq!((metadata.uid(), metadata.gid()), (883, 884), "{name}");
    }
}
