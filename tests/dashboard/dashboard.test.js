// Drives the dashboard in headless Chromium, as one visit from login to logout:
//
//   npm ci && RINGMQ=../../target/debug/ringmq npm test
//
// With SCREENSHOTS set to a directory, each step leaves a picture there.

import assert from "node:assert/strict";
import { join } from "node:path";
import { after, afterEach, before, test } from "node:test";

import { startBroker, startBrowser } from "./support.js";

const MARKUP = `<img src=x onerror="alert(1)">&amp;/?#'`;

let broker, browser, page, device;
const faults = [];

const see = (where, text) => page.locator(where).filter({ hasText: text }).first().waitFor();
const click = (name) => page.getByRole("button", { name, exact: true }).click();
const open = (name) => page.getByRole("link", { name, exact: true }).click();

async function logIn(password) {
  await page.getByLabel("Password").fill(password);
  await click("Log in");
}

async function search(text) {
  await page.getByLabel("Client id contains").fill(text);
  await click("Search");
}

// Each count shows that its listing has arrived. A late one would replace the link during the click.
async function openMarkupClient() {
  await search("sensor-1");
  await see("#client-count", "1 to 11 of 11");
  await search("<img");
  await see("#client-count", "1 to 1 of 1");
  await open(MARKUP);
}

before(async () => {
  broker = await startBroker();
  browser = await startBrowser();
  page = await browser.newPage({ viewport: { width: 1360, height: 800 } });
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (entry) => /Content.Security.Policy|Trusted/.test(entry.text()) && faults.push(entry.text()));
  page.on("request", (request) => request.url().startsWith(broker.url) || faults.push(request.url()));
  page.on("dialog", (dialog) => {
    if (dialog.type() !== "confirm") faults.push(dialog.message());
    return dialog.accept();
  });

  device = await broker.connect(MARKUP, { username: MARKUP });
  await device.subscribeAsync(["devices/1/request", "<b>/+/heat?room=A"]);
  device.on("message", (topic, payload, { properties: { responseTopic, correlationData } }) => {
    const properties = { correlationData, contentType: MARKUP, userProperties: { [MARKUP]: MARKUP } };
    device.publish(responseTopic, `echo ${payload}`, { properties });
  });
  for (let number = 0; number < 20; number++) await broker.connect(`sensor-${number}`);
});

afterEach(async ({ name }) => {
  const directory = process.env.SCREENSHOTS;
  if (directory) await page.screenshot({ path: join(directory, `${name.replaceAll(/\W+/g, "-")}.png`) });
  assert.equal(await page.locator("main img, main script").count(), 0);
  assert.deepEqual(faults, []);
});

after(async () => {
  await browser?.close();
  await broker?.stop();
});

test("a wrong password shows nothing", async () => {
  await page.goto(broker.url);
  await logIn("public");
  await see("#login-error", "wrong");
  assert.equal(await page.locator("#app").isVisible(), false);
});

test("the overview plots what the broker does", async () => {
  await logIn(broker.password);
  await see(".tile", /^Connections21/);
  const traffic = setInterval(() => device.publish("unheard", "x"), 10);
  try {
    await see(".chart", /^Messages per secondIn [1-9]/);
    await see(".chart", /^Shard loadShard 0 \d+%/);
    await page.locator(".chart path[d*=L]").first().waitFor({ state: "attached" });
  } finally {
    clearInterval(traffic);
  }
});

test("the overview names a large queue and shows a group's backlog", async () => {
  const group = `$share/<img src=x>/jobs`;
  await see(".tile", /^State memory.*of [1-9]/);
  const worker = await broker.connect("worker", { clean: false, properties: { sessionExpiryInterval: 3600 } });
  await worker.subscribeAsync(group, { qos: 1 });
  await worker.endAsync();
  try {
    const publish = () => device.publishAsync("jobs", "x".repeat(20000), { qos: 1 });
    for (let count = 0; count < 8; count++) await publish();
    await see("#group-rows tr", `${group}0 of 1 online8`);
    await see("#large-queue-rows tr", /jobs.*Accepted$/);
    await assert.rejects(async () => {
      for (let count = 0; count < 200; count++) await publish();
    }, /Quota exceeded/);
    await see("#large-queue-rows tr", /jobs.*Refused$/);
  } finally {
    await page.evaluate(async () => (await import("./dashboard/api.js")).call("DELETE", "clients/worker"));
  }
  await page.locator("#groups").waitFor({ state: "hidden" });
  await page.locator("#large-queues").waitFor({ state: "hidden" });
});

test("clients are paged, searched and ranked", async () => {
  const sleeper = await broker.connect("sleeper", { clean: false, properties: { sessionExpiryInterval: 3600 } });
  await sleeper.subscribeAsync("news", { qos: 1 });
  await sleeper.endAsync();
  await device.publishAsync("news", "waits", { qos: 1 });

  await open("Clients");
  await see("#client-count", "1 to 15 of 22");
  await click("Next");
  await see("#client-count", "16 to 22 of 22");
  await search("sensor-1");
  await see("#client-count", "1 to 11 of 11");
  // In this order only the last listing has the link, so its row is not replaced during the click.
  await page.getByLabel("Order").selectOption("Largest queue");
  await search("");
  await see("#client-rows tr:first-child", /^sleeperOffline/);
  await open("sleeper");
  await see("#client-detail", /Last disconnect.*\(normal\)/);
});

test("a client id that is markup stays text", async () => {
  await openMarkupClient();
  await see("#client-detail td", "<b>/+/heat?room=A");
  assert.equal(await page.locator("#client-detail h2").textContent(), MARKUP);
});

test("the form sends a sync request and shows the reply as text", async () => {
  await click("Send a request");
  await page.getByLabel("Response topic").fill("devices/1/response");
  await page.getByLabel("Payload").fill(`é ${MARKUP}`);
  await click("Send");
  await see("#reply .badge", "200 OK");
  assert.equal(await page.locator("#reply pre").textContent(), `echo é ${MARKUP}`);
  await see("#reply dd", `${MARKUP}=${MARKUP}`);
});

test("a failed request shows its cause", async () => {
  await page.getByLabel("Topic", { exact: true }).fill("nobody");
  await click("Send");
  await see("#reply .badge", "404 NO_SUBSCRIBERS");
  await page.getByLabel("Wait for the device").check();
  await page.getByLabel("Timeout").fill("50ms");
  await click("Send");
  await see("#reply", /504 TIMEOUT.*a retry is safe/);
});

test("a kicked client keeps its story", async () => {
  await open("Clients");
  await openMarkupClient();
  await click("Kick");
  await see("#client-detail .badge", "Session ended");
  await see("#client-count", "No session matches");
});

test("the login outlasts a reload and ends with the logout", async () => {
  await page.reload();
  await see("#client-detail h2", MARKUP);
  const token = await page.evaluate(() => sessionStorage.getItem("ringmq-token"));
  await click("Log out");
  await page.locator("#login").waitFor();
  const response = await fetch(`${broker.url}api/v5/clients`, { headers: { authorization: `Bearer ${token}` } });
  assert.equal(response.status, 401);
});
