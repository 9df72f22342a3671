use std::os::unix::fs::{PermissionsExt, symlink};
use std::{fs, thread};

use ringmq_access::{EditError, HashKind, PasswordEditor, PasswordFile};

use crate::*;

fn set(path: &Path, user: &str, password: &str) {
    let mut editor = PasswordEditor::open(path).unwrap();
    editor.set(user, password.as_bytes(), HashKind::default()).unwrap();
    editor.save().unwrap();
}

#[test]
fn a_new_file_is_private_and_its_users_log_in() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("passwords");
    let mut editor = PasswordEditor::open(&path).unwrap();
    editor.set("device", b"generated", HashKind::default()).unwrap();
    editor.set("person", b"chosen", HashKind::Argon2id).unwrap();
    editor.save().unwrap();
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
    let policy = load_passwords(&path).unwrap();
    assert!(log_in(&policy, "device", "generated").is_ok());
    assert!(log_in(&policy, "person", "chosen").is_ok());
}

#[test]
fn a_reload_ends_changed_and_deleted_users_and_no_others() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("passwords");
    fs::write(&path, "# the fleet\r\n").unwrap();
    let users = ["kept", "changed", "deleted"];
    users.iter().for_each(|user| set(&path, user, "first"));
    let before = load_passwords(&path).unwrap();
    let identities = users.map(|user| log_in(&before, user, "first").unwrap());

    set(&path, "changed", "second");
    let mut editor = PasswordEditor::open(&path).unwrap();
    editor.delete("deleted").unwrap();
    assert!(matches!(editor.delete("deleted"), Err(EditError::NoSuchUser(_))));
    editor.save().unwrap();

    let after = before.reload(&password_settings(&path)).unwrap();
    assert_eq!(identities.each_ref().map(|it| after.is_still_valid(it)), [true, false, false]);
    assert_eq!(users.map(|user| log_in(&after, user, "first").is_ok()), [true, false, false]);
    assert!(log_in(&after, "changed", "second").is_ok());
    assert!(!Policy::default().is_still_valid(&identities[0]));
    assert!(fs::read_to_string(&path).unwrap().starts_with("# the fleet\nkept:$7$"));
}

#[test]
fn setting_the_same_password_keeps_the_line_unless_another_hash_is_asked_for() {
    let file = file_holding("");
    let after = |password: &str, kind| {
        let mut editor = PasswordEditor::open(file.path()).unwrap();
        editor.set("alice", password.as_bytes(), kind).unwrap();
        editor.save().unwrap();
        fs::read_to_string(file.path()).unwrap()
    };
    let mut line = after("same", HashKind::Pbkdf2 { iterations: 5.try_into().unwrap() });
    for kind in [HashKind::default(), HashKind::Argon2id] {
        assert_ne!(std::mem::replace(&mut line, after("same", kind)), line);
        assert_eq!(after("same", kind), line);
    }
    assert_ne!(after("other", HashKind::Argon2id), line);
}

#[test]
fn a_new_salt_keeps_a_client_in_and_a_new_password_does_not() {
    let file = file_holding(fs::read(fixture("mosquitto.passwd")).unwrap());
    let mut policy = load_passwords(file.path()).unwrap();
    let client = log_in(&policy, "legacy", "old secret").unwrap();
    for (password, stays) in [("old secret", true), ("old secret", true), ("new secret", false)] {
        fs::write(file.path(), "").unwrap();
        set(file.path(), "legacy", password);
        policy = policy.reload(&password_settings(file.path())).unwrap();
        assert_eq!(policy.is_still_valid(&client), stays);
        assert_eq!(policy.is_slow(&login("legacy", "old secret")), !stays);
        assert_eq!(log_in(&policy, "legacy", "old secret").is_ok(), stays);
    }
}

#[test]
fn editors_at_the_same_time_lose_no_user() {
    let directory = tempfile::tempdir().unwrap();
    let path = &directory.path().join("passwords");
    thread::scope(|scope| {
        for number in 0..8 {
            scope.spawn(move || set(path, &format!("user{number}"), "password"));
        }
    });
    assert_eq!(PasswordFile::parse(&fs::read(path).unwrap()).unwrap().users().count(), 8);
}

#[test]
fn a_symbolic_link_stays_a_link() {
    let directory = tempfile::tempdir().unwrap();
    let [target, link] = ["target", "link"].map(|name| directory.path().join(name));
    fs::write(&target, "").unwrap();
    symlink(&target, &link).unwrap();
    set(&link, "alice", "password");
    assert!(
        link.is_symlink() && log_in(&load_passwords(&target).unwrap(), "alice", "password").is_ok()
    );
}

#[test]
fn what_would_not_read_back_is_refused() {
    let directory = tempfile::tempdir().unwrap();
    let mut editor = PasswordEditor::open(&directory.path().join("passwords")).unwrap();
    for user in ["", "a:b", "a\nb", " a", "a\u{a0}", "#a", "\u{feff}a"] {
        let outcome = editor.set(user, b"password", HashKind::default());
        assert!(matches!(outcome, Err(EditError::BadUserName)), "{user:?}");
    }
    assert!(matches!(editor.set("a", b"", HashKind::default()), Err(EditError::BadPassword)));
    let endless = HashKind::Pbkdf2 { iterations: std::num::NonZeroU32::MAX };
    assert!(matches!(editor.set("a", b"password", endless), Err(EditError::BadHashKind(_))));
    assert!(!editor.contains("a"));
}

#[test]
fn a_file_that_is_no_password_file_is_not_edited() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("ringmq.toml");
    fs::write(&path, "[auth]\n").unwrap();
    assert!(matches!(PasswordEditor::open(&path), Err(EditError::Load(_))));
}
