//! The body of a sync request. One that is accepted keeps the limits and makes a valid PUBLISH.

#![no_main]

use libfuzzer_sys::fuzz_target;
use ringmq_codec::{Packet, PacketId, PropertyId, Publish, Version, topic};
use ringmq_fuzz::assert_round_trip;
use ringmq_http_gateway::{SyncRequestSettings, parse_sync_request};
use ringmq_model::{ByteSize, MqttSettings};

fuzz_target!(|body: &[u8]| {
    let settings = SyncRequestSettings { max_payload_size: ByteSize(64), ..Default::default() };
    let limits =
        MqttSettings { max_packet_size: ByteSize(256), max_topic_levels: 8, ..Default::default() };
    let Ok(request) = parse_sync_request(body, &settings, &limits) else { return };
    let message = request.message.view();
    assert!(!request.timeout.is_zero() && request.timeout <= settings.max_timeout.0);
    assert!(message.payload.len() <= settings.max_payload_size.bytes());
    for name in [message.topic, message.properties.bytes(PropertyId::ResponseTopic).unwrap()] {
        assert!(!name.is_empty() && !topic::is_deeper_than(name, limits.max_topic_levels));
        topic::check_name(name, ringmq_codec::Strictness::Strict).unwrap();
    }
    let publish = Publish {
        qos: message.qos,
        topic: message.topic,
        id: message.qos.is_acknowledged().then_some(PacketId::FIRST),
        properties: message.properties,
        payload: message.payload,
        ..Publish::default()
    };
    assert!(publish.encoded_len(Version::V5) <= limits.max_packet_size.bytes());
    assert_round_trip(&Packet::Publish(publish), Version::V5);
});
