use std::io::{Read, Write};

use ringmq_codec::ReasonCode;
use ringmq_runtime::transport::{CertificateField::CommonName, TlsClient, TlsSettings};
use rustix::process::Signal;

use crate::certificates::Authority;
use crate::dial::{dial, listener};
use crate::support::{Broker, Client, Launcher, Message, assert_contains};

fn launcher(tls: &TlsSettings) -> Launcher {
    Broker::launcher().config(&listener("tls", tls))
}

fn connect(broker: &Broker, id: &str, client: &TlsClient) -> Result<Client, ReasonCode> {
    broker.client(id).connect_over(dial("tls", broker.listener(0), client))
}

/// The TLS alert with which the broker turns the client away.
fn alert(broker: &Broker, client: &TlsClient) -> String {
    let mut stream = dial("tls", broker.listener(0), client);
    let sent = stream.write_all(&broker.client("device").to_vec());
    sent.and_then(|()| stream.read_exact(&mut [0])).unwrap_err().to_string()
}

#[test]
fn a_missing_or_foreign_certificate_is_refused() {
    let authority = Authority::new();
    let broker = launcher(&authority.mutual_server()).start();
    assert_contains(&alert(&broker, &authority.client()), "CertificateRequired");
    assert_contains(&alert(&broker, &authority.client_named("a", &Authority::new())), "alert");
    connect(&broker, "device", &authority.client_named("a", &authority)).unwrap().ping();
    assert_eq!(broker.metric("connection.refused.transport"), 2);
}

#[test]
fn an_optional_certificate_does_not_open_the_listener_to_everyone() {
    let authority = Authority::new();
    let tls = TlsSettings { fail_if_no_peer_cert: Some(false), ..authority.mutual_server() };
    let broker = launcher(&tls).start();
    assert_eq!(connect(&broker, "a", &authority.client()).unwrap_err(), ReasonCode::NOT_AUTHORIZED);
    connect(&broker, "a", &authority.client_named("a", &authority)).unwrap().ping();
}

#[test]
fn the_common_name_can_be_the_user_and_the_client_id() {
    let authority = Authority::new();
    for (tls, pattern) in [
        (TlsSettings { peer_cert_as_username: CommonName, ..authority.mutual_server() }, "%u"),
        (TlsSettings { peer_cert_as_clientid: CommonName, ..authority.mutual_server() }, "%c"),
    ] {
        let acl = format!("pattern readwrite devices/{pattern}\n");
        let broker = launcher(&tls).file("acl", acl).set("auth.acl_file=acl").start();
        let transport =
            dial("tls", broker.listener(0), &authority.client_named("pump", &authority));
        let login = broker.client("valve").user("valve", "unchecked");
        let mut client = login.connect_over(transport).unwrap();
        client.subscribe("devices/pump");
        assert_eq!(client.subscription_code("devices/valve"), ReasonCode::NOT_AUTHORIZED);
    }
}

#[test]
fn a_reload_ends_a_revoked_certificate_and_no_other() {
    let authority = Authority::new();
    let broker = launcher(&authority.mutual_server()).start();
    let [stolen, honest] =
        ["stolen", "honest"].map(|name| authority.client_named(name, &authority));
    let mut thief = connect(&broker, "thief", &stolen).unwrap();
    let mut device = connect(&broker, "device", &honest).unwrap();
    device.subscribe("news");

    authority.revoke(&["stolen"]);
    broker.signal(Signal::HUP);
    thief.expect_disconnect(ReasonCode::NOT_AUTHORIZED);
    assert_contains(&alert(&broker, &stolen), "CertificateRevoked");
    connect(&broker, "other", &honest).unwrap().publish(Message::new("news", "still here"));
    assert_eq!(device.receive().text(), "still here");
    assert_eq!(broker.metric("connection.refused.revoked"), 1);
}

#[test]
fn a_reload_takes_a_new_server_certificate_but_not_a_broken_one() {
    let (old, new) = (Authority::new(), Authority::new());
    let broker = launcher(&old.server()).start();
    let mut early = connect(&broker, "early", &old.client()).unwrap();
    let replace = |name| std::fs::copy(new.path(name), old.path(name)).unwrap();

    replace("localhost.pem");
    assert_contains(&broker.ctl(&["reload"]).failure(), "localhost.key: is not the key");
    connect(&broker, "meanwhile", &old.client()).unwrap();

    replace("localhost.key");
    broker.ctl(&["reload"]).success();
    connect(&broker, "late", &new.client()).unwrap();
    early.ping();
}
