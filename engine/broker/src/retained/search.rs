//! A home's part of a replay: reading one page.

use ringmq_model::{Retained, ShardId};

use super::RetainedSet;
use crate::context::ShardContext;
use crate::ids::Publisher;
use crate::link::{PageRequest, RetainedPage};
use crate::sys_topics::description_for;

impl RetainedSet {
    /// It always answers at once. In a turn that has done much already, the page is short.
    pub fn read_page(&mut self, request: PageRequest, context: &mut ShardContext) -> RetainedPage {
        let PageRequest { round, searches, mut cursor, bytes_max, must_progress } = request;
        let (mut messages, mut bytes, mut next) = (Vec::new(), 0, 0);
        let steps_max = context.work.search_steps();
        let mut steps = steps_max;
        for search in searches.iter().filter(|search| search.shards.contains(context.shard)) {
            next = search.serial;
            let take = |Retained { message, author, .. }: &Retained| {
                if message.view().has_expired(context.now()) {
                    return true;
                }
                bytes += message.size() + size_of::<Retained>();
                let fits = bytes <= bytes_max || (must_progress && messages.is_empty());
                if fits {
                    let author = context.setup.topology.hash(&author.client_id);
                    messages.push((next, message.clone(), Publisher::client(author, None)));
                }
                fits
            };
            if steps == 0 || !self.messages.search(&search.filter, &mut cursor, &mut steps, take) {
                break;
            }
            if context.shard == ShardId::FIRST {
                let description = description_for(&search.filter, context);
                messages.extend(description.map(|it| (next, it, Publisher::UNKNOWN)));
            }
            (next, cursor) = (next + 1, Default::default());
        }
        context.work.spend_on_search(steps_max - steps);
        RetainedPage { round, messages, next: (next, cursor) }
    }
}
