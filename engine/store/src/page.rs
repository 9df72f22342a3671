use ringmq_model::storage::{Entry, Fetch, StoreEvent};

/// Answers `fetch` from its queue's entries, which begin at the start of the range asked for.
pub(crate) fn fill_page<E>(
    fetch: &Fetch,
    source: impl Iterator<Item = Result<Entry, E>>,
) -> Result<StoreEvent, E> {
    let (mut entries, mut bytes, mut next) = (Vec::new(), 0, fetch.positions.end);
    for entry in source {
        let entry = entry?;
        if entry.position >= fetch.positions.end {
            break;
        }
        if bytes >= fetch.bytes_max.max(1) {
            next = entry.position;
            break;
        }
        bytes += entry.weight();
        entries.push(entry);
    }
    Ok(StoreEvent::Page { token: fetch.token, entries, next })
}
