import { call } from "./api.js";
import { badge, byId, facts, hint, html, identifier, onSubmit } from "./dom.js";
import * as format from "./format.js";

const DELIVERY = {
  not_sent: "Not sent, so a retry is safe",
  sent: "Sent, so the device may have acted",
  acknowledged: "Acknowledged by the device",
};

const form = byId("request-form");

function show(marks, ...content) {
  const title = html("div", { class: "row" }, html("h2", { class: "grow" }, "Reply"), ...marks);
  byId("reply").replaceChildren(title, ...content);
}

show([], hint("The request goes to the one client that subscribes to exactly its topic. Its reply appears here."));

export function prepareRequest(clientId, topic) {
  form.elements.client_id.value = clientId;
  form.elements.topic.value = topic;
  location.hash = "request";
}

onSubmit(form, async ({ timeout, wait_for_subscriber: waits, client_id: clientId, content_type: type, ...request }) => {
  const button = form.querySelector("button");
  button.disabled = true;
  show([badge("Waiting")]);
  const started = performance.now();
  const answer = await call("POST", "plugin_api/emqx_sync_request/request", {
    timeout: timeout || null,
    wait_for_subscriber: Boolean(waits),
    request: { ...request, request_id: freshId(), client_id: clientId || null, content_type: type || null },
  }).catch((error) => error);
  const elapsed = hint(format.microseconds((performance.now() - started) * 1000));
  button.disabled = false;

  if (answer.response) return show([elapsed, badge("200 OK", "good")], ...describe(answer.response));
  show(
    [elapsed, badge(answer.status ? `${answer.status} ${answer.code ?? ""}` : "No answer", "bad")],
    html("p", { class: "error" }, answer.message),
    ...(answer.delivery ? [facts([["Delivery", DELIVERY[answer.delivery]]])] : []),
  );
});

function freshId() {
  return `dashboard-${crypto.getRandomValues(new BigUint64Array(1))[0].toString(36)}`;
}

function describe(response) {
  const bytes = Uint8Array.from(atob(response.payload), (character) => character.charCodeAt(0));
  const text = textOf(bytes);
  const properties = Object.entries(response.user_properties ?? {}).flatMap(([name, values]) =>
    [values].flat().map((value) => ["User property", identifier(`${name}=${value}`)]));
  return [
    facts([
      ["Topic", identifier(response.topic)],
      ["Request id", identifier(response.request_id)],
      ["Content type", response.content_type && identifier(response.content_type)],
      ...properties,
      ["Payload", format.bytes(bytes.length) + (text === null ? ", shown in base64" : "")],
    ]),
    html("pre", {}, text ?? response.payload),
  ];
}

/** Null unless the bytes are UTF-8. */
function textOf(bytes) {
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch {
    return null;
  }
}
