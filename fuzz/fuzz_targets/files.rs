//! What operators write: password, ACL and API key files, durations and sizes. A file reads the
//! same with a byte order mark, CRLF and trailing spaces, and a quantity prints as it parses.

#![no_main]

use std::fmt::{Debug, Display};
use std::str::FromStr;

use libfuzzer_sys::fuzz_target;
use ringmq_access::{AccessSettings, Identity, PasswordFile, Policy};
use ringmq_codec::QoS;
use ringmq_fuzz as _;
use ringmq_http_gateway::ApiKeys;
use ringmq_model::{ByteSize, Period};
use tempfile::NamedTempFile;

/// What each parser makes of a file.
fn meaning(bytes: &[u8]) -> impl PartialEq + Debug + use<> {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let users = PasswordFile::parse(bytes)
        .map(|passwords| Vec::from_iter(passwords.users().map(String::from)))
        .map_err(|fault| fault.line);
    let settings = AccessSettings { acl_file: Some(file.path().into()), ..Default::default() };
    let verdicts = Policy::default().reload(&settings).ok().map(|policy| {
        [(Identity::anonymous(), "c"), (Identity::named("u"), "c/+")].map(
            |(identity, client_id)| {
                let may = policy.permissions(&identity, client_id);
                let qos = QoS::AtMostOnce;
                let names = ["a", "a/u", "a/c", "$SYS/a"].map(str::as_bytes);
                let filters = ["a/#", "+/u", "#"].map(str::as_bytes);
                let uses =
                    names.map(|name| (may.may_publish_as(name, qos, false), may.may_receive(name)));
                (uses, filters.map(|filter| may.may_subscribe_at(filter, qos)))
            },
        )
    });
    (users, verdicts, ApiKeys::check_file(file.path()).ok())
}

fn check_quantity<T: FromStr + Display>(text: &str, is_exact: impl Fn(&T) -> bool)
where
    Option<T>: PartialEq + Debug,
{
    if let Some(quantity) = text.parse().ok().filter(is_exact) {
        assert_eq!(quantity.to_string().parse().ok(), Some(quantity));
    }
}

fuzz_target!(|bytes: &[u8]| {
    let clean = meaning(bytes);
    let Ok(text) = str::from_utf8(bytes) else { return };
    if !text.starts_with('\u{feff}') {
        let as_saved = format!("\u{feff}{} \r\n\r\n", text.replace('\n', " \r\n"));
        assert_eq!(meaning(as_saved.as_bytes()), clean);
    }
    check_quantity::<ByteSize>(text, |_| true);
    // Durations may have fractions, so they are summed as doubles.
    check_quantity::<Period>(text, |period| period.0.as_millis() < 1 << f64::MANTISSA_DIGITS);
});
