use ringmq_access::{CertificateUse, Denial, Identity, Login, Permissions, Policy};

use crate::*;

fn mosquitto() -> Policy {
    load_passwords(fixture("mosquitto.passwd")).unwrap()
}

#[test]
fn each_of_mosquittos_hashes_admits_its_password_and_no_other() {
    for (file, user, password) in [
        ("mosquitto.passwd", "legacy", "old secret"),
        ("mosquitto.passwd", "alice", "wonderland"),
        ("mosquitto.passwd", "zoë smith", "pä:ss wörd"),
        ("long-salts.passwd", "pbkdf2", "stretched"),
        ("long-salts.passwd", "argon", "noble gas"),
    ] {
        let policy = load_passwords(fixture(file)).unwrap();
        assert_eq!(user_of(&policy, login(user, password)), Ok(Some(user.into())));
        assert_eq!(user_of(&policy, login(user, &password[1..])), Err(Denial::WrongCredentials));
    }
}

#[test]
fn an_unknown_user_is_hashed_and_refused_like_a_wrong_password() {
    let policy = mosquitto();
    // Whichever user's hash the stranger borrows, that user's password must not let it in.
    for (user, password) in
        [("legacy", "old secret"), ("alice", "wonderland"), ("zoë smith", "pä:ss wörd")]
    {
        log_in(&policy, user, password).unwrap();
        assert!(policy.is_slow(&login("stranger", password)));
        assert_eq!(user_of(&policy, login("stranger", password)), Err(Denial::WrongCredentials));
    }
}

#[test]
fn an_empty_password_file_admits_nobody() {
    let policy = load_passwords(file_holding("").path()).unwrap();
    assert!(policy.authenticates());
    assert_eq!(user_of(&policy, login("alice", "x")), Err(Denial::WrongCredentials));
}

#[test]
fn a_right_password_is_hashed_once_even_across_a_reload() {
    let policy = mosquitto();
    let (right, wrong) = (login("alice", "wonderland"), login("alice", "guess"));
    assert!(user_of(&policy, wrong).is_err());
    assert!(policy.is_slow(&right) && policy.is_slow(&wrong));
    assert!(user_of(&policy, right).is_ok());
    let reloaded = policy.reload(&password_settings(fixture("mosquitto.passwd"))).unwrap();
    for policy in [policy, reloaded] {
        assert!(!policy.is_slow(&right) && policy.is_slow(&wrong));
        assert!(user_of(&policy, right).is_ok() && user_of(&policy, wrong).is_err());
    }
}

#[test]
fn a_client_without_credentials_is_anonymous() {
    for policy in [Policy::default(), mosquitto()] {
        for nothing in [Login::default(), login("", "")] {
            assert_eq!(user_of(&policy, nothing), Err(Denial::Anonymous));
        }
    }
}

#[test]
fn wrong_or_half_credentials_do_not_fall_back_to_anonymous() {
    let wrong = login("alice", "guess");
    for login in [wrong, Login { password: None, ..wrong }, Login { user_name: None, ..wrong }] {
        assert_eq!(user_of(&mosquitto(), login), Err(Denial::WrongCredentials));
    }
}

#[test]
fn a_user_name_that_nothing_verified_is_no_user() {
    let claimed = login("alice", "anything");
    assert_eq!(user_of(&Policy::default(), claimed), Err(Denial::Anonymous));
}

#[test]
fn a_certificate_name_can_be_the_user_or_the_client_id() {
    let with = |certificate_use, password| Login {
        certificate_name: Some("device-7"),
        certificate_use,
        ..login("alice", password)
    };
    let user = |name: &str| Ok(Some(name.into()));
    let (open, guarded) = (Policy::default(), mosquitto());
    assert_eq!(user_of(&guarded, with(CertificateUse::UserName, "guess")), user("device-7"));
    assert_eq!(user_of(&open, with(CertificateUse::ClientId, "guess")), user("device-7"));
    assert_eq!(user_of(&open, with(CertificateUse::Ignore, "guess")), Ok(None));
    for usage in [CertificateUse::ClientId, CertificateUse::Ignore] {
        assert_eq!(user_of(&guarded, with(usage, "wonderland")), user("alice"));
        assert_eq!(user_of(&guarded, with(usage, "guess")), Err(Denial::WrongCredentials));
    }
    assert_eq!(with(CertificateUse::ClientId, "").effective_client_id(), "device-7");
    assert_eq!(with(CertificateUse::UserName, "").effective_client_id(), "client");
    let nameless = Login { certificate_name: Some(""), ..with(CertificateUse::UserName, "") };
    assert_eq!(user_of(&open, nameless), Err(Denial::NamelessCertificate));
}

#[test]
fn a_policy_tells_which_users_its_password_file_has() {
    let policy = mosquitto();
    assert_eq!(["alice", "bob"].map(|user| policy.has_user(user)), [Some(true), Some(false)]);
    assert_eq!(Policy::default().has_user("alice"), None);
    assert!(!policy.accepts_tokens());
    assert!(log_in(&policy, "alice", "wonderland").unwrap().has_password());
    assert!(!Identity::named("alice").has_password() && !Identity::anonymous().has_password());
}

#[test]
fn debug_output_shows_no_password_or_hash() {
    let policy = mosquitto();
    let identity = log_in(&policy, "alice", "wonderland").unwrap();
    assert_eq!(format!("{identity:?}"), r#"Identity { user: Some("alice"), expires_at_ms: None }"#);
    assert_eq!(format!("{policy:?}"), "Policy { users: Some(3), has_jwt: false, has_acl: false }");
    assert!(!format!("{:?}", login("alice", "wonderland")).contains("password"));
}

#[test]
fn per_client_state_is_one_pointer_and_crosses_threads() {
    fn size_of_shared<T: Send + Sync>() -> usize {
        size_of::<T>()
    }
    assert_eq!(size_of_shared::<Identity>(), size_of_shared::<&Policy>());
    assert_eq!(size_of_shared::<Permissions>(), size_of_shared::<&Policy>());
}
