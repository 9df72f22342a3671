use std::sync::Arc;

use bytes::Bytes;
use ringmq_codec::WireBuffer;
use ringmq_transport::{
    ClientLayers, Flow, ServerLayers, TlsClient, TlsServer, TlsSettings, TransportError,
};
use rustls::{
    ClientConfig, ClientConnection, ConfigBuilder, HandshakeKind, RootCertStore,
    SupportedProtocolVersion,
    client::WantsClientCert,
    crypto::{CryptoProvider, ring::kx_group},
    pki_types::pem::PemObject,
    version::{TLS12, TLS13},
};

use crate::{
    certificates::Authority,
    support::{End, exchange},
};

pub fn load(settings: &TlsSettings) -> TlsServer {
    TlsServer::load(settings, &[]).unwrap()
}

pub fn ends(client: &TlsClient, server: &TlsServer, websocket: bool) -> (End, End) {
    let url = websocket.then(|| "wss://localhost/mqtt".to_owned());
    let server = ServerLayers { tls: Some(server.clone()), websocket, ..ServerLayers::default() };
    (End::client(&ClientLayers { tls: Some(client.clone()), websocket: url }), End::server(&server))
}

pub fn builder(
    authority: &Authority,
    provider: CryptoProvider,
    version: &'static SupportedProtocolVersion,
) -> ConfigBuilder<ClientConfig, WantsClientCert> {
    let mut roots = RootCertStore::empty();
    roots.add(PemObject::from_pem_file(authority.path("ca.pem")).unwrap()).unwrap();
    let builder = ClientConfig::builder_with_provider(provider.into());
    builder.with_protocol_versions(&[version]).unwrap().with_root_certificates(roots)
}

/// The server's end after a handshake.
pub fn shake(client: &TlsClient, server: &TlsServer) -> Result<End, TransportError> {
    let (mut client, mut server) = ends(client, server, false);
    client.send(b"hello");
    exchange(&mut client, &mut server, 4096)?;
    assert_eq!(server.plain, b"hello");
    Ok(server)
}

/// A handshake with rustls's own client, which can tell what was agreed, and the server's end.
fn negotiate(client: &TlsClient, server: &TlsServer) -> (ClientConnection, End) {
    let mut server = End::server(&ServerLayers { tls: Some(server.clone()), ..Default::default() });
    let mut client =
        ClientConnection::new(client.config.clone(), client.server_name.clone()).unwrap();
    while client.wants_write() {
        let mut sent = Vec::new();
        client.write_tls(&mut sent).unwrap();
        server.receive(&sent, 4096).unwrap();
        let mut answer = &std::mem::take(&mut server.wire)[..];
        while !answer.is_empty() {
            client.read_tls(&mut answer).unwrap();
            client.process_new_packets().unwrap();
        }
    }
    assert!(server.transport.is_established());
    (client, server)
}

#[test]
fn data_crosses_tls_and_secure_websocket_however_it_is_cut() {
    let authority = Authority::new();
    let large: Vec<u8> = (0..70_000_u32).map(|index| (index % 251) as u8).collect();
    for (websocket, piece_len) in [(false, 1), (false, 5000), (true, 7), (true, 1 << 20)] {
        let (mut client, mut server) =
            ends(&authority.client(), &load(&authority.server()), websocket);
        client.send(b"early");
        exchange(&mut client, &mut server, piece_len).unwrap();
        let mut spliced = WireBuffer::from(b"head".to_vec());
        spliced.splice(Bytes::from(large.clone()));
        server.transport.send(&spliced, &mut server.wire).unwrap();
        client.send(&large);
        client.transport.close(&mut client.wire);
        exchange(&mut client, &mut server, piece_len).unwrap();

        assert_eq!(server.plain, [b"early", &large[..]].concat());
        assert_eq!(client.plain, spliced.to_vec());
        assert_eq!(server.flow, Flow::Ended);
        assert_eq!(server.transport.buffered_len(), 0);
    }
}

#[test]
fn sending_does_not_disturb_a_record_that_is_half_received() {
    let authority = Authority::new();
    let (mut client, mut server) = ends(&authority.client(), &load(&authority.server()), false);
    exchange(&mut client, &mut server, 4096).unwrap();
    client.send(b"question");
    server.receive(&client.wire.drain(..9).collect::<Vec<_>>(), 9).unwrap();
    server.send(b"news");
    exchange(&mut client, &mut server, 4096).unwrap();
    assert_eq!((&server.plain[..], &client.plain[..]), (&b"question"[..], &b"news"[..]));
}

#[test]
fn both_versions_resume_and_remember_the_certificate() {
    let authority = Authority::new();
    let server = load(&authority.mutual_server());
    let modern = authority.client_named("device-1", &authority);
    let old = builder(&authority, CryptoProvider::clone(modern.config.crypto_provider()), &TLS12)
        .with_client_cert_resolver(modern.config.client_auth_cert_resolver.clone());
    for client in [TlsClient { config: Arc::new(old), ..modern.clone() }, modern] {
        for is_resumed in [false, true, true] {
            let (agreed, end) = negotiate(&client, &server);
            assert_eq!(agreed.handshake_kind() == Some(HandshakeKind::Resumed), is_resumed);
            assert_eq!(end.transport.peer_common_name().unwrap(), "device-1");
        }
    }
}

#[test]
fn a_client_that_also_lists_p384_is_not_asked_for_a_second_hello() {
    let authority = Authority::new();
    let usual = authority.client();
    let mut provider = CryptoProvider::clone(usual.config.crypto_provider());
    provider.kx_groups = vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1];
    let config = builder(&authority, provider, &TLS13).with_no_client_auth();
    let client = TlsClient { config: Arc::new(config), ..usual };
    let (mut client, mut server) = ends(&client, &load(&authority.server()), false);
    server.receive(&client.wire, 4096).unwrap();
    client.receive(&server.wire, 4096).unwrap();
    assert!(client.transport.is_established());
}

#[test]
fn mutual_tls_refuses_a_missing_or_foreign_certificate() {
    let authority = Authority::new();
    let server = load(&authority.mutual_server());
    assert!(shake(&authority.client(), &server).is_err());
    assert!(shake(&authority.client_named("device-1", &Authority::new()), &server).is_err());

    let optional = TlsSettings { fail_if_no_peer_cert: Some(false), ..authority.mutual_server() };
    let end = shake(&authority.client(), &load(&optional)).unwrap();
    assert!(!end.transport.has_peer_certificate());
}

#[test]
fn a_revocation_reaches_live_connections_and_old_tickets() {
    let authority = Authority::new();
    let before = load(&authority.mutual_server());
    let [stolen, honest] =
        ["stolen", "honest"].map(|name| authority.client_named(name, &authority));
    let [stolen_end, honest_end] = [&stolen, &honest].map(|client| shake(client, &before).unwrap());
    authority.revoke(&["stolen"]);
    let after = load(&authority.mutual_server());

    honest_end.transport.verify_peer(&after).unwrap();
    let error = stolen_end.transport.verify_peer(&after).unwrap_err().to_string();
    assert!(error.contains("certificate is revoked"), "{error}");
    assert!(shake(&stolen, &after).is_err());
}

#[test]
fn alpn_picks_the_servers_preference() {
    let authority = Authority::new();
    let mut client = authority.client();
    Arc::make_mut(&mut client.config).alpn_protocols = vec![b"http/1.1".into(), b"h2".into()];
    let server = TlsServer::load(&authority.server(), &["h2", "http/1.1"]).unwrap();
    assert_eq!(negotiate(&client, &server).0.alpn_protocol(), Some(&b"h2"[..]));
    assert_eq!(negotiate(&client, &load(&authority.server())).0.alpn_protocol(), None);
}

#[test]
fn plain_mqtt_on_a_tls_port_gets_an_alert() {
    let authority = Authority::new();
    let (_, mut server) = ends(&authority.client(), &load(&authority.server()), false);
    let error = server.receive(b"\x10\x0c\0\x04MQTT\x04\x02\0\0\0\0", 64).unwrap_err();
    assert!(error.to_string().contains("does not speak TLS"), "{error}");
    server.transport.close(&mut server.wire);
    assert_eq!((server.wire[0], server.wire.len()), (21, 7));
}
