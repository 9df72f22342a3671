//! The content of a journal record. Changes that are read survive being written again.
//!
//! Through the store's own interface a checksum would stop every input, so the two modules that
//! spell records are compiled in.

#![no_main]

#[allow(dead_code, unused_imports)]
#[path = "../../engine/store/src/disk"]
mod disk {
    pub mod changes;
    pub mod encoding;
}

use disk::changes::{ChangeWriter, read_changes};
use libfuzzer_sys::fuzz_target;
use ringmq_fuzz as _;
use ringmq_model::storage::Change;

fn read(record: &[u8]) -> Option<Vec<Change>> {
    let mut changes = Vec::new();
    read_changes(record, |change| changes.push(change.clone())).map(|()| changes)
}

fuzz_target!(|record: &[u8]| {
    for change in read(record).unwrap_or_default() {
        let (mut writer, mut written) = (ChangeWriter::default(), Vec::new());
        // The second copy may refer to the first.
        writer.put(&change, &mut written);
        writer.put(&change, &mut written);
        assert_eq!(read(&written), Some(vec![change; 2]));
    }
});
