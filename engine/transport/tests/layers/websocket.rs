use ringmq_transport::{ClientLayers, Flow, ServerLayers};

use crate::support::{End, exchange};

/// The example of RFC 6455, section 1.3.
const REQUEST: &str = "GET /any/path HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket\r\n\
    Connection: keep-alive, Upgrade\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\
    Sec-WebSocket-Version: 13\r\n";

fn server() -> End {
    End::server(&ServerLayers { websocket: true, ..ServerLayers::default() })
}

fn upgraded() -> End {
    let mut server = server();
    server.receive(format!("{REQUEST}\r\n").as_bytes(), 1000).unwrap();
    server.wire.clear();
    server
}

fn frame(first_byte: u8, payload: &[u8]) -> Vec<u8> {
    let mask = [1, 2, 3, 4];
    let masked = payload.iter().zip(mask.iter().cycle()).map(|(byte, mask)| byte ^ mask);
    [first_byte, 0x80 | payload.len() as u8].into_iter().chain(mask).chain(masked).collect()
}

#[test]
fn the_upgrade_picks_an_mqtt_subprotocol_and_keeps_what_follows() {
    for piece_len in [1, 3, 1000] {
        let mut server = server();
        let request = format!("{REQUEST}Sec-WebSocket-Protocol: chat, mqttv3.1\r\n\r\n");
        server.receive(&[request.as_bytes(), &frame(0x82, b"hi")].concat(), piece_len).unwrap();
        let response = String::from_utf8(server.wire).unwrap();
        assert!(response.starts_with("HTTP/1.1 101 "), "{response}");
        assert!(response.contains("s3pPLMBiTxaQ9kYGzzhZRbK+xOo=\r\n"), "{response}");
        assert!(response.contains("Sec-WebSocket-Protocol: mqttv3.1\r\n"), "{response}");
        assert_eq!(server.plain, b"hi");
    }
}

fn answer_to(request: &str, piece_len: usize) -> String {
    let mut server = server();
    server.receive(request.as_bytes(), piece_len).unwrap();
    String::from_utf8(server.wire).unwrap()
}

#[test]
fn the_standards_subprotocol_wins_wherever_it_is_offered() {
    for offer in ["mqttv3.1, mqtt", "mqtt,mqttv3.1", "mqttv3.1\r\nSec-WebSocket-Protocol: mqtt"] {
        let response = answer_to(&format!("{REQUEST}Sec-WebSocket-Protocol: {offer}\r\n\r\n"), 99);
        assert!(response.contains("Sec-WebSocket-Protocol: mqtt\r\n"), "{response}");
    }
}

#[test]
fn the_upgrade_is_as_lenient_as_firmware_needs() {
    for (usual, unusual) in [
        ("HTTP/1.1", "HTTP/1.0"),
        ("GET", "\r\n\r\n\nGET"),
        ("\r\n", "\n"),
        ("/any/path", "mqtt?token={a|b}"),
        ("dGhlIHNhbXBsZSBub25jZQ==", "bXF0dC0xNzAwMDAwMDAw"),
        ("Sec-WebSocket-Version: 13\r\n", ""),
        ("keep-alive, Upgrade", "keep-alive\r\nconnection: upgrade"),
        ("Upgrade: websocket", "UPGRADE: WebSocket"),
        ("Host: localhost", "Sec-WebSocket-Protocol: "),
    ] {
        for piece_len in [1, 2, 1000] {
            let response = answer_to(&format!("{REQUEST}\r\n").replace(usual, unusual), piece_len);
            assert!(response.starts_with("HTTP/1.1 101 "), "{unusual}: {response}");
            assert!(response.contains("\r\nSec-WebSocket-Accept: "), "{response}");
        }
    }
}

#[test]
fn a_bad_upgrade_is_answered_with_its_cause() {
    for (request, cause) in [
        ("GET / HTTP/1.1\r\n\r\n".to_owned(), "expects a WebSocket upgrade"),
        ("\x10\x0c\0\x04MQTT".to_owned(), "expects a WebSocket upgrade"),
        (format!("{REQUEST}Sec-WebSocket-Protocol: chat\r\n\r\n"), "must be mqtt"),
        (REQUEST.replace(": 13", ": 8") + "\r\n", "must be 13"),
        (REQUEST.replace("-Key", "-Lock") + "\r\n", "Key is missing"),
        (REQUEST.to_owned() + &"A: b\r\n".repeat(200) + "\r\n", "too many"),
        ("\n".repeat(20_000), "too large"),
        (format!("{REQUEST}Cookie: {}", "x".repeat(20_000)), "too large"),
    ] {
        let mut server = server();
        assert!(server.receive(request.as_bytes(), 1000).is_err());
        let response = String::from_utf8(server.wire).unwrap();
        assert!(response.starts_with("HTTP/1.1 400 ") && response.contains(cause), "{response}");
    }
}

#[test]
fn fragments_pings_and_close_may_be_cut_anywhere() {
    let input = [
        frame(0x02, b"first"),
        frame(0x89, b"ping"),
        frame(0x00, b""),
        frame(0x80, b" second"),
        frame(0x8A, b"unasked"),
        frame(0x82, b" third"),
        frame(0x88, b""),
        frame(0x82, b"too late"),
    ];
    for piece_len in 1..80 {
        let mut server = upgraded();
        server.receive(&input.concat(), piece_len).unwrap();
        server.transport.close(&mut server.wire);
        assert_eq!(server.plain, b"first second third");
        assert_eq!(server.flow, Flow::Ended);
        assert_eq!(server.wire, b"\x8a\x04ping\x88\x02\x03\xe8");
    }
}

#[test]
fn a_huge_frame_is_streamed() {
    let mut server = upgraded();
    server.receive(b"\x82\xff\x7f\xff\xff\xff\xff\xff\xff\xff\0\0\0\0start", 1000).unwrap();
    assert_eq!(server.plain, b"start");
    assert_eq!(server.transport.buffered_len(), 0);
}

#[test]
fn a_bad_frame_closes_with_a_protocol_error() {
    for bad in [
        frame(0x81, b"text"),
        frame(0xC2, b"compressed"),
        frame(0x80, b"continues nothing"),
        frame(0x09, b"fragmented ping"),
        frame(0x83, b"unknown"),
        b"\x82\x01x".to_vec(),
    ] {
        let mut server = upgraded();
        assert!(server.receive(&[frame(0x82, b"good"), bad].concat(), 1000).is_err());
        server.transport.close(&mut server.wire);
        assert_eq!(server.plain, b"good");
        assert_eq!(server.wire, b"\x88\x02\x03\xea");
    }
}

#[test]
fn a_client_reaches_a_server_behind_a_proxy() {
    let layers = ServerLayers { proxy_protocol: true, websocket: true, ..ServerLayers::default() };
    let mut server = End::server(&layers);
    server.receive(b"PROXY TCP4 192.0.2.1 192.0.2.2 1000 80\r\n", 9).unwrap();
    let websocket = Some("ws://localhost/mqtt".to_owned());
    let mut client = End::client(&ClientLayers { tls: None, websocket });
    client.send(&[7; 300]);
    server.send(b"welcome");
    exchange(&mut client, &mut server, 11).unwrap();
    assert_eq!((&server.plain[..], &client.plain[..]), (&[7; 300][..], &b"welcome"[..]));
}
