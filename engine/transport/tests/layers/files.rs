use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use ringmq_transport::{TlsServer, TlsSettings};

use crate::{
    certificates::Authority,
    tls::{load, shake},
};

const FILES: [&str; 4] = ["ca.pem", "crl.pem", "localhost.pem", "localhost.key"];

fn read(authority: &Authority, name: &str) -> String {
    fs::read_to_string(authority.path(name)).unwrap()
}

/// The error with `contents` in place of one file.
fn error_with(authority: &Authority, name: &str, contents: impl AsRef<[u8]>) -> String {
    let good = read(authority, name);
    fs::write(authority.path(name), contents).unwrap();
    let error = TlsServer::load(&authority.mutual_server(), &[]).unwrap_err().to_string();
    fs::write(authority.path(name), good).unwrap();
    error
}

fn der_of(pem: &str) -> Vec<u8> {
    let base64: String = pem.lines().filter(|line| !line.starts_with('-')).collect();
    BASE64_STANDARD.decode(base64).unwrap()
}

#[test]
fn pem_files_load_as_editors_and_openssl_save_them() {
    let authority = Authority::new();
    let comments = "Bag Attributes\n  subject=CN = Zürich\n---\n# -----BEGIN CERTIFICATE-----\n";
    for name in FILES {
        let text = read(&authority, name).replace('\n', " \t\r\n\r\n  ");
        fs::write(authority.path(name), format!("\u{feff}{text}{comments}")).unwrap();
    }
    let client = authority.client_named("device-1", &authority);
    assert!(shake(&client, &load(&authority.mutual_server())).is_ok());
}

#[test]
fn one_file_may_serve_several_settings() {
    let authority = Authority::new();
    let parameters =
        "-----BEGIN EC PARAMETERS-----\nBggqhkjOPQMBBw==\n-----END EC PARAMETERS-----\n";
    let [ca, list, certificate, key] = FILES.map(|name| read(&authority, name));
    let (own, trusted) = (authority.path("own.pem"), authority.path("trusted.pem"));
    fs::write(&own, [parameters, &key, &certificate].concat()).unwrap();
    fs::write(&trusted, list + &ca).unwrap();
    let server = load(&TlsSettings {
        certfile: own.clone(),
        keyfile: own,
        cacertfile: Some(trusted.clone()),
        crlfile: Some(trusted),
        ..TlsSettings::default()
    });
    assert!(shake(&authority.client_named("device-1", &authority), &server).is_ok());
}

#[test]
fn no_file_is_half_read() {
    let authority = Authority::new();
    for name in FILES {
        let good = read(&authority, name);
        let lines: Vec<_> = good.split_inclusive('\n').collect();
        let (last, place) = (lines.len() - 1, format!("{name}: line {}: ", lines.len() + 1));
        for (tail, cause) in [
            (lines[..last].concat().into_bytes(), "cut short"),
            ((lines[..2].concat() + &good).into(), "cut short"),
            (lines[1..].concat().into(), "BEGIN line is missing"),
            (good[1..].into(), "BEGIN line is missing"),
            (good.replacen("\nM", "\n?", 1).into(), "not valid Base64"),
            ([lines[0], "AAAA\n", lines[last]].concat().into(), ""),
            (der_of(&good), "convert it to PEM"),
            ("-----BEGIN PKCS7-----\nAAAA\n-----END PKCS7-----\n".into(), "\"PKCS7\" cannot be"),
        ] {
            let error = error_with(&authority, name, [good.as_bytes(), &tail].concat());
            assert!(error.contains(&place) && error.contains(cause), "{error}");
        }
        let error = error_with(&authority, name, [good.trim_end(), &good].concat());
        assert!(error.contains("on a line of its own"), "{error}");
    }
}

#[test]
fn a_section_that_would_have_no_effect_is_refused() {
    let (authority, other) = (Authority::new(), Authority::new());
    for (name, stray, cause) in [
        ("ca.pem", "crl.pem", "move it to crlfile"),
        ("crl.pem", "localhost.pem", "move it to certfile or cacertfile"),
        ("localhost.pem", "localhost.key", "move it to keyfile"),
        ("localhost.key", "ca.pem", "move it to certfile"),
        ("localhost.key", "localhost.key", "a second private key"),
        ("crl.pem", "crl.pem", "from another key"),
    ] {
        let error = error_with(&authority, name, read(&authority, name) + &read(&other, stray));
        assert!(error.contains(&format!("{name}: line ")) && error.contains(cause), "{error}");
    }
}

#[test]
fn a_bad_file_is_named_with_its_cause() {
    let authority = Authority::new();
    authority.client_named("other", &authority);
    let [ca, _, certificate, key] = FILES.map(|name| read(&authority, name));
    for (name, contents, message) in [
        ("crl.pem", String::new(), "crl.pem: holds no revocation list"),
        ("localhost.key", ca.clone(), "localhost.key: holds no private key"),
        ("localhost.key", read(&authority, "other.key"), "is not the key of the first certificate"),
        (
            "localhost.key",
            key.replace("PRIVATE", "ENCRYPTED PRIVATE"),
            "line 1: the key is encrypted",
        ),
        ("localhost.key", key.replacen("\nM", "\nProc-Type: 4,ENCRYPTED\nM", 1), "is encrypted"),
        ("localhost.pem", ca + &certificate, "move its certificate to the top"),
    ] {
        let error = error_with(&authority, name, contents);
        assert!(error.contains(message), "{error}");
    }
    let absent = TlsSettings { keyfile: authority.path("absent.key"), ..authority.server() };
    for (settings, message) in [
        (absent, "absent.key: No such file"),
        (TlsSettings { cacertfile: None, ..authority.mutual_server() }, "but no cacertfile"),
    ] {
        let error = TlsServer::load(&settings, &[]).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}
