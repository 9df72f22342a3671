use ringmq_transport::{ServerLayers, Transport};

use crate::support::End;

const SIGNATURE: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";

fn server() -> End {
    End::server(&ServerLayers { proxy_protocol: true, ..ServerLayers::default() })
}

#[test]
fn a_plain_listener_has_no_transport() {
    assert!(Transport::accept(&ServerLayers::default()).unwrap().is_none());
}

#[test]
fn both_versions_name_the_client_however_the_header_is_cut() {
    let addresses = b"\0\x0c\xc0\0\x02\x01\xc0\0\x02\x02\x03\xe8\x07\x5b";
    for (header, source) in [
        (b"PROXY TCP4 192.0.2.1 192.0.2.2 1000 1883\r\n".to_vec(), Some("192.0.2.1:1000")),
        (b"PROXY TCP6 2001:db8::1 ::1 1000 1883\r\n".to_vec(), Some("[2001:db8::1]:1000")),
        (b"PROXY UNKNOWN\r\n".to_vec(), None),
        ([SIGNATURE, b"\x21\x11", addresses].concat(), Some("192.0.2.1:1000")),
        (b"PROXY UNKNOWN with any words at all behind it\r\n".to_vec(), None),
        ([SIGNATURE, b"\x20\x11", addresses].concat(), None),
        ([SIGNATURE, b"\x20\x11\0\0"].concat(), None),
        ([SIGNATURE, b"\x20\x31\0\x03any"].concat(), None),
        ([SIGNATURE, b"\x20\xff\0\0"].concat(), None),
        ([SIGNATURE, b"\x21\0\0\0"].concat(), None),
    ] {
        for piece_len in 1..60 {
            let mut server = server();
            server.receive(&[&header, &b"\x10\xffrest"[..]].concat(), piece_len).unwrap();
            assert_eq!(server.transport.proxied_source(), source.map(|text| text.parse().unwrap()));
            assert_eq!(server.plain, b"\x10\xffrest");
            assert!(server.transport.is_transparent());
        }
    }
}

#[test]
fn a_missing_malformed_or_endless_header_is_refused() {
    for (input, cause) in [
        (b"\x10".to_vec(), "without a header"),
        (b"PROXY TCP4 nonsense\r\n".to_vec(), "malformed"),
        ("PROXY UNKNOWN\r\u{e9}\n".into(), "malformed"),
        ([SIGNATURE, b"\x21\x11\0\0"].concat(), "malformed"),
        ([SIGNATURE, b"\x10\x11\0\0"].concat(), "malformed"),
        ([&b"PROXY "[..], &[b'x'; 200]].concat(), "too long"),
        ([SIGNATURE, b"\x21\x11\xff\xff", &[0; 5000]].concat(), "too long"),
    ] {
        let error = server().receive(&input, 64).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
