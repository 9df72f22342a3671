//! `ringmq passwd`

use std::{fs, thread};

use ringmq_codec::ReasonCode;

use crate::authentication::{PASSWORDS, as_user, with_passwords};
use crate::support::{Broker, assert_contains, wait_until};

#[test]
fn users_are_added_changed_and_deleted() {
    let launcher = with_passwords();
    for (arguments, input, report) in [
        (&["carol"][..], "with: colon and space \r\n", "Added \"carol\""),
        (&["alice", "--argon2"], "new", "Changed \"alice\""),
        (&["bob", "--delete"], "", "Deleted \"bob\""),
        (
            &["--batch", "--iterations", "5"],
            "\u{feff}dave:dave-secret\r\n\r\nerin:a:b\r\n",
            "set: 2",
        ),
    ] {
        let arguments = [&["passwd", "passwords"], arguments].concat();
        assert_contains(&launcher.run_with_input(&arguments, input).success(), report);
    }
    let broker = launcher.start();
    for (user, password) in [
        ("carol", "with: colon and space "),
        ("alice", "new"),
        ("dave", "dave-secret"),
        ("erin", "a:b"),
    ] {
        broker.client(user).user(user, password).connect().ping();
    }
    for user in ["alice", "bob"] {
        assert_eq!(
            as_user(&broker, user, "former").refusal(),
            ReasonCode::BAD_USER_NAME_OR_PASSWORD
        );
    }
}

#[test]
fn a_file_in_the_data_directory_of_a_running_broker_can_be_edited() {
    let launcher = Broker::launcher();
    let _broker = launcher.clone().start();
    let edit = thread::spawn(move || {
        launcher.run_with_input(&["passwd", "ringmq-data/passwords", "carol"], "secret")
    });
    wait_until("the edit to end", || edit.is_finished());
    assert_contains(&edit.join().unwrap().success(), "Added \"carol\"");
}

#[test]
fn bad_input_changes_nothing() {
    let launcher = with_passwords();
    for (arguments, input, cause) in [
        (&["carol"][..], "\n", "a password has 1 to"),
        (&["a:b"], "secret", "no colon"),
        (&["carol", "--delete"], "", "there is no user \"carol\""),
        (&["--batch"], "dave:secret\rerin:secret\r", "end in CR alone"),
        (&["carol", "--iterations", "0"], "secret", "a whole number from 1 to"),
        (&["--batch"], "dave:secret\nerin secret\n", "line 2: expected user:password"),
    ] {
        let arguments = [&["passwd", "passwords"], arguments].concat();
        assert_contains(&launcher.run_with_input(&arguments, input).failure(), cause);
        assert_eq!(fs::read_to_string(launcher.path("passwords")).unwrap(), PASSWORDS);
    }
}
