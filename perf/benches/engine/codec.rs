use std::hint::black_box;
use std::ops::ControlFlow;

use criterion::{Criterion, Throughput};
use ringmq_codec::{FrameReader, PACKET_SIZE_MAX, Packet, PropertyList, Publish, Version};

use crate::shard::PAYLOAD;

const PACKETS: usize = 1000;

pub fn publish(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("codec");
    group.throughput(Throughput::Elements(PACKETS as u64));
    for property_count in [0, 10] {
        let mut list = PropertyList::default();
        for number in 0..property_count {
            list.user_property(&format!("key{number}"), "some value");
        }
        let publish = Publish {
            topic: b"site/12/device/3456/temperature",
            properties: list.as_properties(),
            payload: PAYLOAD,
            ..Publish::default()
        };
        let stream = Packet::Publish(publish).to_vec(Version::V5).repeat(PACKETS);

        group.bench_function(format!("decode/{property_count}-properties"), |bencher| {
            bencher.iter(|| {
                let flow = FrameReader::default().read(&stream, PACKET_SIZE_MAX, |frame| {
                    black_box(&Packet::decode(frame, Version::V5)?);
                    Ok(ControlFlow::Continue(()))
                });
                assert!(flow.is_ok());
            });
        });
        group.bench_function(format!("encode/{property_count}-properties"), |bencher| {
            let mut out = Vec::new();
            bencher.iter(|| {
                out.clear();
                (0..PACKETS).for_each(|_| black_box(&publish).encode(Version::V5, &mut out));
                black_box(&out);
            });
            assert_eq!(out, stream);
        });
    }
}
