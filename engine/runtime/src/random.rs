use ring::rand::{SecureRandom, SystemRandom};
use ringmq_broker::Topology;
use ringmq_model::ShardId;

/// An unguessable id whose home is `shard`, so that its socket need not move.
pub(crate) fn fresh_client_id(topology: &Topology, shard: ShardId) -> String {
    let mut number = u128::from_ne_bytes(random_bytes());
    loop {
        let id = format!("{number:032x}");
        if topology.home_of(&id) == shard {
            return id;
        }
        number = number.wrapping_add(1);
    }
}

pub(crate) fn random_bytes<const LEN: usize>() -> [u8; LEN] {
    let mut bytes = [0; LEN];
    SystemRandom::new().fill(&mut bytes).expect("the kernel has random numbers");
    bytes
}
