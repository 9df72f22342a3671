//! Any bytes into the decoder. How they are cut into reads changes nothing, and a packet that
//! decodes survives being encoded again.

#![no_main]

use std::ops::ControlFlow;

use libfuzzer_sys::fuzz_target;
use ringmq_broker::ConnectRequest;
use ringmq_codec::{FrameReader, Packet, Version, Violation};
use ringmq_fuzz::{Cuts, VERSIONS, assert_round_trip};
use ringmq_model::MqttSettings;

const SIZE_MAX: usize = 2048;

fn frames<'a>(reads: impl IntoIterator<Item = &'a [u8]>) -> (Vec<Vec<u8>>, Option<Violation>) {
    let (mut reader, mut frames) = (FrameReader::default(), Vec::new());
    let violation = reads.into_iter().find_map(|bytes| {
        let flow = reader.read(bytes, SIZE_MAX, |frame| {
            frames.push(frame.bytes.to_vec());
            Ok(ControlFlow::Continue(()))
        });
        flow.err()
    });
    (frames, violation)
}

fn decode(bytes: &[u8], version: Version) {
    let _ = FrameReader::default().read(bytes, SIZE_MAX, |frame| {
        assert_round_trip(&Packet::decode(frame, version)?, version);
        Ok(ControlFlow::Continue(()))
    });
}

fuzz_target!(|input: (Cuts, &[u8])| {
    let (cuts, bytes) = input;
    assert_eq!(frames(cuts.apply(bytes)), frames([bytes]));
    VERSIONS.iter().for_each(|&version| decode(bytes, version));
    if let Ok(Some((request, len))) =
        ConnectRequest::read(bytes, &MqttSettings::default(), || "fresh".into())
    {
        assert!(len <= bytes.len() && !request.client_id.is_empty());
    }
});
