//! Packets as bytes, to be checked against the standard by eye.

use std::ops::ControlFlow;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use ringmq_codec::Version::{V5, V31, V311};
use ringmq_codec::*;

fn decode(bytes: &[u8], version: Version) -> Result<Packet<'_>, Violation> {
    Packet::decode(Frame::first(bytes, 1024)?.expect("a whole packet"), version)
}

const VALID: &[(Version, &[u8])] = &[
    (V31, b"\x10\x0F\0\x06MQIsdp\x03\x02\0\x3C\0\x01c"),
    (V311, b"\x10\x19\0\x04MQTT\x04\xEC\0\0\0\x01c\0\x01t\0\x01w\0\x01u\0\x01p"),
    (
        V5,
        b"\x10\x1F\0\x04MQTT\x05\x06\0\0\x05\x11\0\0\0\x09\0\x01c\x05\x18\0\0\0\x02\0\x01t\0\x01w",
    ),
    (V31, b"\x10\x0F\0\x06MQIsdp\x83\x02\0\x3C\0\x01c"),
    (V311, b"\x10\x0D\0\x04MQTT\x84\x02\0\x3C\0\x01c"),
    (V311, b"\x20\x02\x01\0"),
    (V5, b"\x20\x06\0\x87\x03\x21\0\x09"),
    (V311, b"\x3B\x07\0\x01t\0\x09hi"),
    (V5, b"\x30\x0D\0\x01t\x07\x26\0\x01k\0\x01vhi"),
    (V5, b"\x30\x06\0\0\x03\x23\0\x01"),
    (V5, b"\x40\x02\0\x01"),
    (V5, b"\x50\x03\0\x01\x97"),
    (V311, b"\x62\x02\0\x01"),
    (V5, b"\x70\x08\0\x01\x92\x04\x1F\0\x01x"),
    (V5, b"\x82\x09\0\x01\x02\x0B\x07\0\x01#\x2E"),
    (V311, b"\x90\x04\0\x01\x02\x80"),
    (V311, b"\xA2\x05\0\x01\0\x01#"),
    (V311, b"\xB0\x02\0\x01"),
    (V5, b"\xB0\x04\0\x01\0\x11"),
    (V311, b"\xC0\0"),
    (V311, b"\xD0\0"),
    (V5, b"\xE0\x01\x04"),
    (V5, b"\xF0\x06\x18\x04\x15\0\x01m"),
];

#[test]
fn every_packet_type_encodes_to_the_bytes_it_was_read_from() {
    for &(version, bytes) in VALID {
        assert_eq!(decode(bytes, version).unwrap().to_vec(version), bytes);
    }
}

#[test]
fn each_violation_has_its_reason_code() {
    let cases: &[(&str, Version, &[u8], u8)] = &[
        ("1.5.4-1 not UTF-8", V5, b"\x30\x04\0\x01\xFF\0", 0x81),
        ("1.5.4-1 surrogate", V311, b"\x30\x05\0\x03\xED\xA0\x80", 0x81),
        ("1.5.4-2 NUL", V5, b"\x30\x04\0\x01\0\0", 0x81),
        ("1.5.5 five bytes", V5, b"\x30\xFF\xFF\xFF\xFF\x01", 0x81),
        ("1.5.5-1 padded", V5, b"\xC0\x80\0", 0x81),
        ("1.5.5-1 padded properties", V5, b"\x30\x05\0\x01t\x80\0", 0x81),
        ("2.1.2 type 0", V5, b"\0\0", 0x81),
        ("2.1.2 AUTH in 3.1.1", V311, b"\xF0\0", 0x81),
        ("2.1.3-1 flags", V311, b"\x60\x02\0\x01", 0x81),
        ("2.2.1-3 id 0", V5, b"\x32\x06\0\x01t\0\0\0", 0x82),
        ("2.2.2.2 misplaced", V5, b"\x30\x07\0\x01t\x03\x21\0\x01", 0x81),
        ("3.1.2-2 level", V5, b"\x10\x0C\0\x04MQTT\x06\x02\0\0\0\0", 0x84),
        ("3.1.2-3 reserved", V5, b"\x10\x0C\0\x04MQTT\x04\x03\0\0\0\0", 0x81),
        ("3.2.2-15 too large", V5, b"\x30\xFF\x7F", 0x95),
        ("3.3.1-2 DUP at QoS 0", V5, b"\x38\x04\0\x01t\0", 0x81),
        ("3.3.1-4 QoS 3", V5, b"\x36\x06\0\x01t\0\x01\0", 0x81),
        ("3.3.2-2 wildcard", V5, b"\x30\x04\0\x01+\0", 0x90),
        ("3.3.2.3 twice", V5, b"\x30\x08\0\x01t\x04\x01\0\x01\0", 0x82),
        ("3.3.2-14 response topic", V5, b"\x30\x08\0\x01t\x04\x08\0\x01#", 0x82),
        ("3.4.2-1 reason code", V5, b"\x40\x03\0\x01\x01", 0x82),
        ("3.8.2.1.2 identifier 0", V5, b"\x82\x09\0\x01\x02\x0B\0\0\x01#\0", 0x82),
        ("3.8.3-2 no filter", V5, b"\x82\x03\0\x01\0", 0x82),
        ("3.8.3-5 reserved", V311, b"\x82\x06\0\x01\0\x01#\x04", 0x81),
        ("3.12 body", V5, b"\xC0\x01\0", 0x81),
        ("4.7.3-1 empty response topic", V5, b"\x30\x07\0\x01t\x03\x08\0\0", 0x82),
        ("4.7.3-1 empty topic", V311, b"\x30\x02\0\0", 0x90),
    ];
    for &(clause, version, bytes, code) in cases {
        assert_eq!(decode(bytes, version).map_err(|fault| fault.code.0), Err(code), "{clause}");
    }
}

#[test]
fn a_version_accepts_what_its_own_text_does_not_forbid() {
    let connect = |flags: u8| [b"\x10\x0F\0\x06MQIsdp\x03", &[flags][..], b"\0\0\0\x01c"].concat();
    let cases: &[(&str, Version, &[u8], &[u8])] = &[
        ("a padded length", V311, b"\x30\x84\x80\0\0\x01tx", b"\x30\x04\0\x01tx"),
        ("a padded length of 0", V31, b"\xC0\x80\0", b"\xC0\0"),
        ("DUP at QoS 0", V31, b"\x38\x04\0\x01tx", b"\x30\x04\0\x01tx"),
        ("PUBREL without its QoS", V31, b"\x60\x02\0\x01", b"\x62\x02\0\x01"),
        ("PUBACK with a QoS", V31, b"\x42\x02\0\x01", b"\x40\x02\0\x01"),
        ("unused option bits", V31, b"\x8A\x06\0\x01\0\x01#\xF1", b"\x82\x06\0\x01\0\x01#\x01"),
        ("no topic filter", V31, b"\x82\x02\0\x01", b"\x82\x02\0\x01"),
        ("the unused connect flag", V31, &connect(0x03), &connect(0x02)),
        ("will options without a will", V31, &connect(0x3A), &connect(0x02)),
    ];
    for &(oddity, version, bytes, meaning) in cases {
        let packet = decode(bytes, version).map(|packet| packet.to_vec(version));
        assert_eq!(packet.as_deref(), Ok(meaning), "{oddity}");
    }
}

#[test]
fn strict_mode_refuses_in_a_message_what_client_libraries_refuse() {
    let is_accepted = |topic: &str, value: &str, strictness| {
        let mut list = PropertyList::default();
        let properties = list.user_property("key", value).as_properties();
        let topic = topic.as_bytes();
        let will = Will { qos: QoS::AtMostOnce, retain: false, properties, topic, payload: b"" };
        let [in_publish, in_will] = [
            Packet::Publish(Publish { topic, properties, ..Publish::default() }),
            Packet::Connect(Connect { will: Some(will), ..Connect::new(V5, "\u{1}") }),
        ]
        .map(|packet| {
            let bytes = packet.to_vec(V5);
            let frame = Frame::first(&bytes, 1024).unwrap().unwrap();
            Packet::decode_with(frame, V5, strictness).is_ok()
        });
        assert_eq!(in_publish, in_will);
        in_publish
    };
    for character in "\u{1}\n\u{1F}\u{7F}\u{9F}\u{FDD0}\u{FDEF}\u{FFFE}\u{FFFF}\u{10FFFF}".chars() {
        let text = &format!("a{character}");
        assert!(!is_accepted(text, "v", Strictness::Strict), "{text:?}");
        assert!(!is_accepted("t", text, Strictness::Strict), "{text:?}");
        assert!(is_accepted(text, text, Strictness::Lenient), "{text:?}");
    }
    let harmless = " ~\u{A0}ü\u{FDCF}\u{FDF0}\u{FFFD}🌡";
    assert!(is_accepted(harmless, harmless, Strictness::Strict));
    assert!(is_accepted("\u{FEFF}", "v", Strictness::Strict));
    assert!(!is_accepted("t", "\u{FEFF}", Strictness::Strict));
}

#[test]
fn strict_mode_refuses_a_response_topic_that_is_too_deep_for_libmosquitto() {
    let is_accepted = |level_count: usize, strictness| {
        let mut list = PropertyList::default();
        list.bytes(PropertyId::ResponseTopic, vec!["a"; level_count].join("/"));
        let publish =
            Publish { topic: b"t", properties: list.as_properties(), ..Publish::default() };
        let bytes = Packet::Publish(publish).to_vec(V5);
        Packet::decode_with(Frame::first(&bytes, 1024).unwrap().unwrap(), V5, strictness).is_ok()
    };
    assert!(is_accepted(201, Strictness::Strict));
    assert!(!is_accepted(202, Strictness::Strict));
    assert!(is_accepted(202, Strictness::Lenient));
}

#[test]
fn the_topic_of_a_refused_publish_can_be_read_as_far_as_it_came() {
    let mut reader = FrameReader::default();
    let flow = reader.read(b"\xC0\0\x30\xFF\x7F\0\x09a/b", 1024, |_| Ok(ControlFlow::Continue(())));
    assert_eq!(flow.unwrap_err().code, ReasonCode::PACKET_TOO_LARGE);
    assert_eq!(Publish::peek_topic(reader.unread()), Some(&b"a/b"[..]));
    assert_eq!(Publish::peek_topic(b"\x82\x06\0\x01\0\x01#\0"), None);
}

#[test]
fn reason_codes_are_translated_for_mqtt_3() {
    let refusal = |code| Packet::ConnAck(ConnAck { code, ..ConnAck::default() }).to_vec(V311);
    assert_eq!(refusal(ReasonCode::NOT_AUTHORIZED), b"\x20\x02\0\x05");
    assert_eq!(refusal(ReasonCode::SERVER_BUSY), b"\x20\x02\0\x03");
    let codes = vec![ReasonCode(1), ReasonCode::NOT_AUTHORIZED];
    let suback = SubAck { id: PacketId::FIRST, properties: Properties::default(), codes };
    assert_eq!(Packet::SubAck(suback).to_vec(V311), b"\x90\x04\0\x01\x01\x80");
}

#[test]
fn wildcards_stand_alone_in_their_level() {
    for filter in ["#", "+", "a/+/b", "/", "a//#", "+/+"] {
        assert_eq!(topic::check_filter(filter), Ok(()));
    }
    for filter in ["", "a#", "a/#/b", "a/b+", "##"] {
        assert_eq!(topic::check_filter(filter).unwrap_err().code, ReasonCode::TOPIC_FILTER_INVALID);
    }
}

#[test]
fn a_declared_length_keeps_only_the_bytes_that_arrived() {
    let mut reader = FrameReader::default();
    let flow = reader.read(b"\x30\xFF\xFF\xFF\x7Fab", PACKET_SIZE_MAX, |_| unreachable!());
    assert_eq!((flow, reader.unread().len()), (Ok(ControlFlow::Continue(())), 7));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn packets_survive_any_split_and_any_pause(piece in 1..60_usize, pause_every in 2..9_usize) {
        let sent: Vec<_> = VALID.iter().map(|(_, bytes)| bytes.to_vec()).collect();
        let (mut reader, mut seen, mut calls) = (FrameReader::default(), Vec::new(), 0);
        let stream = sent.concat();
        for bytes in stream.chunks(piece).chain([&[][..]; VALID.len()]) {
            let _ = reader.read(bytes, 1024, |frame| {
                calls += 1;
                if calls % pause_every == 0 {
                    return Ok(ControlFlow::Break(()));
                }
                seen.push(frame.bytes.to_vec());
                Ok(ControlFlow::Continue(()))
            }).unwrap();
        }
        prop_assert_eq!(seen, sent);
    }

    #[test]
    fn a_damaged_packet_is_refused_or_round_trips(case in 0..VALID.len(), at: usize, byte: u8) {
        let (version, mut bytes) = (VALID[case].0, VALID[case].1.to_vec());
        bytes[at % VALID[case].1.len()] = byte;
        if let Ok(Some(frame)) = Frame::first(&bytes, 1024)
            && let Ok(packet) = Packet::decode(frame, version)
        {
            let encoded = packet.to_vec(version);
            prop_assert_eq!(decode(&encoded, version), Ok(packet));
        }
    }
}
