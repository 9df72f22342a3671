// The overview's two tables. Each is hidden while it has no rows.

import { call } from "./api.js";
import { badge, byId, html, identifier } from "./dom.js";
import * as format from "./format.js";

const GROUP_ROWS = 10;

const name = (text) => html("td", { class: "id" }, identifier(text));
const number = (text, kind = "") => html("td", { class: `number ${kind}` }, text);

export function showLargeQueues({ large_queues: queues, large_queue_count: count }) {
  const row = (queue) => html("tr", {},
    name(queue.name),
    number(format.bytes(queue.stored_bytes)),
    html("td", {}, queue.refusing ? badge("Refused", "bad") : badge("Accepted", "good")),
  );
  byId("large-queues").hidden = count === 0;
  byId("large-queue-rows").replaceChildren(...queues.map(row));
  byId("large-queue-count").textContent = `${queues.length} of ${format.count(count)} at half of mqtt.max_mqueue_size or more`;
}

function members({ ends_in_seconds: endsIn, online_cnt: online, members_cnt: count }) {
  if (endsIn !== null) return badge(`Ends in ${format.duration(endsIn)}`, "bad");
  return badge(`${format.count(online)} of ${format.count(count)} online`, online > 0 ? "good" : "bad");
}

export async function showGroups() {
  const page = await call("GET", `shared_groups?sort_by=mqueue_len&limit=${GROUP_ROWS}`).catch(() => null);
  byId("groups").hidden = !page?.data.length;
  if (!page) return;
  const row = (group) => html("tr", {},
    name(group.subscription),
    html("td", {}, members(group)),
    number(format.count(group.mqueue_len)),
    number(group.mqueue_len > 0 ? format.duration(group.age_seconds) : "–"),
    number(format.count(group.inflight_cnt), "minor"),
    number(format.bytes(group.stored_bytes), "minor"),
  );
  byId("group-rows").replaceChildren(...page.data.map(row));
  byId("group-count").textContent = `${page.data.length} of ${format.count(page.meta.count)}, the deepest first`;
}
