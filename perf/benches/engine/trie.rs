use std::cell::LazyCell;
use std::hint::black_box;

use criterion::{Criterion, Throughput};
use ringmq_matching::FilterMap;

/// Enough that a large map does not stay in the cache from one pass to the next.
const LOOKUPS: usize = 100_000;

fn topic(number: usize) -> String {
    format!("site/{}/device/{number}/temperature", number % 100)
}

/// Matches `topic(number)` alone.
fn wildcard_filter(number: usize) -> String {
    match number % 3 {
        0 => format!("site/+/device/{number}/temperature"),
        1 => format!("site/{}/device/{number}/#", number % 100),
        _ => format!("site/{}/+/{number}/+", number % 100),
    }
}

pub fn matching(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("trie");
    group.throughput(Throughput::Elements(LOOKUPS as u64)).sample_size(10);
    for (kind, filter) in [("exact", topic as fn(usize) -> String), ("wildcard", wildcard_filter)] {
        for size in [1_000, 10_000, 100_000, 1_000_000] {
            let fixture = LazyCell::new(|| {
                let mut map = FilterMap::default();
                (0..size)
                    .for_each(|number| *map.get_or_default(filter(number).as_bytes()) = number);
                let mut random = fastrand::Rng::with_seed(1);
                (map, Vec::from_iter((0..LOOKUPS).map(|_| topic(random.usize(..size)))))
            });
            group.bench_function(format!("{kind}/{size}"), |bencher| {
                let (map, topics) = &*fixture;
                bencher.iter(|| {
                    let mut found = 0;
                    for topic in topics {
                        map.for_each_match(topic.as_bytes(), |&value| {
                            black_box(value);
                            found += 1;
                        });
                    }
                    assert_eq!(found, LOOKUPS);
                });
            });
        }
    }
}
