use std::{mem, sync::Arc};

use ringmq_transport::{ClientLayers, ServerLayers, TlsClient};
use rustls::{crypto::CryptoProvider, version::TLS12};

use crate::{
    certificates::Authority,
    support::{End, exchange},
    tls::{builder, ends, load},
};

/// TLS 1.2's explicit nonce and the tag.
const OVERHEAD: usize = 8 + 16;

fn tls_1_2_client(authority: &Authority) -> TlsClient {
    let usual = authority.client();
    let provider = CryptoProvider::clone(usual.config.crypto_provider());
    TlsClient {
        config: Arc::new(builder(authority, provider, &TLS12).with_no_client_auth()),
        ..usual
    }
}

fn records(mut wire: &[u8]) -> Vec<&[u8]> {
    let mut records = Vec::new();
    while let Some(&[.., high, low]) = wire.split_off(..5) {
        records.push(wire.split_off(..usize::from(u16::from_be_bytes([high, low]))).unwrap());
    }
    records
}

/// A PUBLISH of `len` bytes in all, from 131 up.
fn packet(len: usize) -> Vec<u8> {
    let body_len = len - 3;
    [&[0x30, body_len as u8 | 0x80, (body_len >> 7) as u8][..], &vec![7; body_len]].concat()
}

/// The lengths of the records in which packets of these lengths arrive.
fn record_lens((client, server): &mut (End, End), packet_lens: &[usize]) -> Vec<usize> {
    exchange(client, server, 4096).unwrap();
    let packets: Vec<_> = packet_lens.iter().flat_map(|&len| packet(len)).collect();
    server.send(&packets);
    let lens = records(&server.wire).iter().map(|record| record.len()).collect();
    exchange(client, server, 4096).unwrap();
    assert_eq!(mem::take(&mut client.plain), packets);
    lens
}

#[test]
fn a_client_that_may_be_small_gets_no_record_above_its_largest_packet() {
    let authority = Authority::new();
    for (websocket, overhead) in [(false, OVERHEAD), (true, OVERHEAD + 4)] {
        let mut ends = ends(&tls_1_2_client(&authority), &load(&authority.server()), websocket);
        for (packets, records) in [
            (&[200; 5][..], &[400, 400, 200][..]),
            (&[200, 900, 200, 200, 200, 200, 200], &[200, 900, 800, 200]),
            (&[300; 4], &[900, 300]),
        ] {
            let lens: Vec<_> = records.iter().map(|len| len + overhead).collect();
            assert_eq!(record_lens(&mut ends, packets), lens);
        }
    }
}

#[test]
fn a_general_purpose_client_and_http_get_full_records() {
    let authority = Authority::new();
    let server = load(&authority.server());
    assert_eq!(record_lens(&mut ends(&authority.client(), &server, false), &[200; 100]).len(), 2);

    let client = ClientLayers { tls: Some(tls_1_2_client(&authority)), websocket: None };
    let http = ServerLayers { tls: Some(server), is_http: true, ..ServerLayers::default() };
    assert_eq!(record_lens(&mut (End::client(&client), End::server(&http)), &[200; 100]).len(), 2);
}

/// The server's answer to a TLS 1.2 hello with `extension`, sent in records of `record_len`.
fn answer(authority: &Authority, extension: &[u8], record_len: usize) -> Vec<u8> {
    // X25519, and signatures by P-256, P-384 and Ed25519.
    let usual = b"\0\x0a\0\x04\0\x02\0\x1d\0\x0d\0\x08\0\x06\x04\x03\x05\x03\x08\x07";
    let extensions = [usual, extension].concat();
    let offers = b"\0\0\x02\xc0\x2b\x01\0\0";
    let body = [&[3, 3][..], &[9; 32], offers, &[extensions.len() as u8], &extensions].concat();
    let hello = [&[1, 0, 0, body.len() as u8], &body[..]].concat();
    let (_, mut server) = ends(&authority.client(), &load(&authority.server()), false);
    for content in hello.chunks(record_len) {
        server.receive(&[&[22, 3, 1, 0, content.len() as u8], content].concat(), 3).unwrap();
    }
    server.wire
}

#[test]
fn each_handshake_message_starts_a_record_within_the_size_asked_for() {
    let authority = Authority::new();
    for record_len in [1, 7, 200] {
        let whole = answer(&authority, b"", record_len);
        // ServerHello, Certificate, ServerKeyExchange and ServerHelloDone.
        assert_eq!(records(&whole).iter().map(|it| it[0]).collect::<Vec<_>>(), [2, 11, 12, 14]);

        let cut = answer(&authority, b"\0\x1c\0\x02\0\x65", record_len);
        assert_eq!(records(&cut).iter().map(|record| record.len()).max(), Some(100));
    }
}

#[test]
fn an_endless_hello_is_refused() {
    let authority = Authority::new();
    let (_, mut server) = ends(&authority.client(), &load(&authority.server()), false);
    let error = server.receive(&[22, 3, 1, 0, 1, 1].repeat(20_000), 6).unwrap_err().to_string();
    assert!(error.contains("overlong hello"), "{error}");
}

#[test]
fn a_hello_with_any_one_byte_changed_is_answered_refused_or_awaited() {
    let authority = Authority::new();
    let (client, server) = (authority.client(), load(&authority.server()));
    let hello = ends(&client, &server, false).0.wire;
    for (index, byte) in (0..hello.len()).flat_map(|index| [(index, 0), (index, 255)]) {
        let mut changed = hello.clone();
        changed[index] = byte;
        let mut end =
            End::server(&ServerLayers { tls: Some(server.clone()), ..ServerLayers::default() });
        match end.receive(&changed, 64) {
            Ok(()) => assert!(!end.wire.is_empty() || end.transport.buffered_len() > 0),
            Err(error) => assert!(error.to_string().starts_with("TLS: the peer "), "{error}"),
        }
    }
}
