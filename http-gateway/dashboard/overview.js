// The broker gives counters since its start. Rates are the differences between two readings.

import { Chart } from "./chart.js";
import { byId, hint, html } from "./dom.js";
import * as format from "./format.js";
import { showLargeQueues } from "./queues.js";

const charts = {
  messages: new Chart("Messages per second", format.rate, 10),
  connections: new Chart("Connections", format.rate, 10),
  load: new Chart("Shard load", format.percent, 1),
  requests: new Chart("Sync requests per second", format.rate, 10),
  latency: new Chart("Sync request latency", format.microseconds, 1000),
  traffic: new Chart("Traffic per second", format.bytes, 1000),
};
byId("charts").append(...Object.values(charts).map((chart) => chart.element));

let previous;

export function showOverview(now) {
  showTiles(now);
  showLargeQueues(now);
  if (previous?.uptime_seconds < now.uptime_seconds) plot(previous, now);
  previous = now;
}

/** Dropped deliveries, without those that a subscriber asked not to get. */
function lost(metrics) {
  return metrics["delivery.dropped"] - metrics["delivery.dropped.filter"] - metrics["delivery.dropped.no_local"];
}

function showTiles({ stats, metrics, sync_request: requests, store }) {
  const tile = (name, value, note) =>
    html("div", { class: "card tile" }, hint(name), html("strong", {}, value), hint(note));
  const counted = (name, value, other, what) => tile(name, format.count(value), `${format.count(other)} ${what}`);
  byId("tiles").replaceChildren(
    counted("Connections", stats["live_connections.count"], stats["sessions.count"], "sessions"),
    counted("Subscriptions", stats["subscriptions.count"], stats["subscriptions.shared.count"], "shared"),
    counted("Requests waiting", requests["sync_request.inflight_requests"], requests["sync_request.requests.succeeded"], "answered"),
    counted("Dropped deliveries", lost(metrics), metrics["delivery.dropped.filter"], "filtered out"),
    tile("Queued in memory", format.bytes(stats["queued_bytes.count"]), `peak ${format.bytes(stats["queued_bytes.max"])}`),
    tile("State memory", format.bytes(stats["state_bytes.count"]), `of ${format.bytes(stats["state_bytes.limit"])}`),
    tile(store.full ? "Store (full)" : "Store", format.bytes(store.size_bytes), `${format.count(stats["retained.count"])} retained`),
  );
}

function plot(before, now) {
  const at = now.uptime_seconds;
  const seconds = at - before.uptime_seconds;
  const rate = (name) => (now.metrics[name] - before.metrics[name]) / seconds;
  const dropped = (lost(now.metrics) - lost(before.metrics)) / seconds;
  const load = (shard, index) => Math.min(1, (shard.busy_seconds - before.shards[index]?.busy_seconds) / seconds || 0);
  const counts = now.latency.counts.map((count, index) => count - before.latency.counts[index]);
  const latency = (share) => quantile(share, counts, now.latency.bounds_microseconds);

  charts.messages.add(at, { In: rate("messages.received"), Out: rate("messages.sent"), Dropped: dropped });
  charts.connections.add(at, { Connected: now.stats["live_connections.count"], Sessions: now.stats["sessions.count"] });
  charts.load.add(at, Object.fromEntries(now.shards.map((shard, index) => [`Shard ${index}`, load(shard, index)])));
  charts.requests.add(at, { Answered: rate("sync_request.requests.succeeded"), Failed: rate("sync_request.requests.failed") });
  charts.latency.add(at, { p50: latency(0.5), p90: latency(0.9), p99: latency(0.99) });
  charts.traffic.add(at, { In: rate("bytes.received"), Out: rate("bytes.sent") });
}

/** Interpolates inside a bucket, as Prometheus does. Null without a request. */
function quantile(share, counts, bounds) {
  let rank = share * counts.reduce((sum, count) => sum + count);
  for (const [index, count] of counts.entries()) {
    const low = bounds[index - 1] ?? 0;
    if (count > 0 && rank <= count) return low + ((bounds[index] ?? low) - low) * (rank / count);
    rank -= count;
  }
  return null;
}
