// Exchanges messages through MQTT.js: node exchange.js URL PROTOCOL_LEVEL USER PASSWORD CA_FILE

import assert from "node:assert/strict";
import { on } from "node:events";
import { readFileSync } from "node:fs";

import mqtt from "mqtt";

const [url, level, username, password, authority] = process.argv.slice(2);
const protocolVersion = Number(level);
const options = { protocolVersion, username, password, ca: readFileSync(authority), reconnectPeriod: 0 };

const subscriber = await mqtt.connectAsync(url, options);
const will = { topic: "a/will", payload: "gone" };
const publisher = await mqtt.connectAsync(url, { ...options, will, autoAssignTopicAlias: true });
const messages = on(subscriber, "message");
const next = async () => (await messages.next()).value[2];

await subscriber.subscribeAsync("a/+", { qos: 2 });
for (const qos of [0, 1, 2]) {
  for (const size of [0, 200, 100_000]) {
    const payload = Buffer.alloc(size, "payload");
    await publisher.publishAsync("a/b", payload, { qos, properties: { userProperties: { unit: "celsius" } } });
    const packet = await next();
    assert.deepEqual([packet.topic, packet.qos, packet.payload], ["a/b", qos, payload]);
    assert.equal(packet.properties?.userProperties.unit, protocolVersion === 5 ? "celsius" : undefined);
  }
}
publisher.stream.destroy();
assert.equal(String((await next()).payload), "gone");
await Promise.all([publisher.endAsync(true), subscriber.endAsync()]);
console.log("exchanged");
