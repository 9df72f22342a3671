import { call } from "./api.js";
import { badge, byId, facts, hint, html, identifier, onSubmit } from "./dom.js";
import * as format from "./format.js";
import { prepareRequest } from "./request.js";

const PAGE_SIZE = 15;
const SUBSCRIPTIONS_SHOWN = 100;
const NEVER_EXPIRES = 0xffffffff;
const STATES = { connected: ["Connected", "good"], offline: ["Offline"], ended: ["Session ended"] };
const VERSIONS = { 3: "3.1", 4: "3.1.1", 5: "5" };

let page = 1;
let selected;
let searchCount = 0;

const linkTo = (id, text) => html("a", { class: "id", href: `#clients/${encodeURIComponent(id)}`, title: id }, text);
const pathOf = (id) => `clients/${encodeURIComponent(id)}`;

function addressOf({ ip_address: address, port }) {
  return address && (address.includes(":") ? `[${address}]:${port}` : `${address}:${port}`);
}

onSubmit(byId("search"), () => search(1));
byId("search").addEventListener("change", (event) => event.target.matches("select") && search(1));
byId("previous-page").addEventListener("click", () => search(page - 1));
byId("next-page").addEventListener("click", () => search(page + 1));

export function showClients(id, isArriving) {
  if (isArriving) search(page);
  showDetail(id);
}

async function search(wanted) {
  const number = ++searchCount;
  const filters = Object.fromEntries([...new FormData(byId("search"))].filter(([, value]) => value));
  const query = new URLSearchParams({ ...filters, page: wanted, limit: PAGE_SIZE });
  const { data, meta, message } = await call("GET", `clients?${query}`).catch((error) => error);
  if (number !== searchCount) return;
  if (!data) return byId("client-count").replaceChildren(message);

  page = wanted;
  byId("client-rows").replaceChildren(...data.map(row));
  byId("previous-page").disabled = page === 1;
  byId("next-page").disabled = !meta.hasnext;
  const first = (page - 1) * PAGE_SIZE;
  const total = meta.count === undefined ? "" : ` of ${format.count(meta.count)}`;
  const id = filters.like_clientid;
  byId("client-count").replaceChildren(
    data.length ? `${first + 1} to ${first + data.length}${total}` : "No session matches. ",
    ...(id && !data.length ? [linkTo(id, "Look for an ended one with exactly this id.")] : []),
  );
}

function row(client) {
  return html("tr", {},
    html("td", {}, linkTo(client.clientid, client.clientid)),
    html("td", {}, badge(...STATES[client.connected ? "connected" : "offline"])),
    html("td", { class: "address" }, addressOf(client) ?? ""),
    html("td", { class: "number" }, format.count(client.mqueue_len)),
    html("td", { class: "number" }, format.count(client.mqueue_dropped)),
  );
}

async function showDetail(id) {
  selected = id;
  const panel = byId("client-detail");
  if (!id) return panel.replaceChildren(html("h2", {}, "Client"), hint("Choose a client to see its story."));
  const story = await call("GET", `${pathOf(id)}/story`).catch((error) => error);
  if (id !== selected) return;
  const title = html("h2", { class: "id grow" }, id);
  if (!story.client) return panel.replaceChildren(html("div", { class: "row" }, title), hint(story.message));
  panel.replaceChildren(
    html("div", { class: "row" }, title, badge(...STATES[story.state])),
    describe(story.client),
    ...(story.subscriptions.length ? [subscriptionTable(story.subscriptions)] : []),
    actions(story),
  );
}

function describe(client) {
  const end = client.last_disconnect;
  const traffic = (messages, bytes) =>
    `${format.count(messages)} ${messages === 1 ? "message" : "messages"}, ${format.bytes(bytes)}`;
  const expiry = { 0: "Ends with its connection", [NEVER_EXPIRES]: "Never expires" }[client.expiry_interval];
  return facts([
    ["User", client.username && identifier(client.username)],
    ["Address", addressOf(client)],
    ["Protocol", client.proto_ver && `MQTT ${VERSIONS[client.proto_ver]}, keep-alive ${client.keepalive} s`],
    ["Session", expiry ?? `Kept for ${format.duration(client.expiry_interval)} offline`],
    ["Connected at", format.time(client.connected_at)],
    ["Last disconnect", end && `${format.time(end.at)}: ${end.detail} (${end.reason})`],
    ["Queued", `${traffic(client.mqueue_len, client.mqueue_bytes)} in memory`],
    ["Unacknowledged", format.count(client.inflight_cnt)],
    ["Dropped", format.count(client.mqueue_dropped)],
    ["From the client", traffic(client.recv_msg, client.recv_oct)],
    ["To the client", traffic(client.send_msg, client.send_oct)],
  ]);
}

function subscriptionTable(subscriptions) {
  const rows = subscriptions.slice(0, SUBSCRIPTIONS_SHOWN).map(({ topic, expression, qos }) => html("tr", {},
    html("td", { class: "id" }, expression ? `${topic}?${expression}` : topic),
    html("td", { class: "number" }, qos),
  ));
  const shown = rows.length < subscriptions.length ? `first ${rows.length} of ` : "";
  const title = html("th", {}, `Subscriptions (${shown}${format.count(subscriptions.length)})`);
  return html("table", {}, html("tr", {}, title, html("th", { class: "number" }, "QoS")), ...rows);
}

function actions({ state, client: { clientid: id }, subscriptions }) {
  const button = (text, act, attributes = {}) => Object.assign(html("button", attributes, text), { onclick: act });
  const refresh = () => Promise.all([search(page), showDetail(id)]);
  const kick = () => confirm(`Disconnect ${id} and delete its session with all that it has queued?`)
    && call("DELETE", pathOf(id)).then(refresh, (error) => alert(error.message));
  const exact = subscriptions.find(({ topic, expression }) => !expression && !/[+#]|^\$/.test(topic));
  return html("div", { class: "row" },
    button("Refresh", refresh),
    ...(state === "connected" ? [button("Send a request", () => prepareRequest(id, exact?.topic ?? ""))] : []),
    ...(state === "ended" ? [] : [button("Kick", kick, { class: "bad" })]),
  );
}
