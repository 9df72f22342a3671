// A broker in a temporary directory, MQTT clients for it, and the Chromium on PATH.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, join, resolve } from "node:path";
import { setTimeout } from "node:timers/promises";

import mqtt from "mqtt";
import { chromium } from "playwright-core";

export async function startBroker() {
  if (!process.env.RINGMQ) throw new Error("set RINGMQ to the path of the ringmq binary");
  const directory = mkdtempSync(join(tmpdir(), "ringmq-dashboard-"));
  const options = ["--mqtt", "127.0.0.1:0", "--http", "127.0.0.1:0", "--data-dir", directory];
  const child = spawn(resolve(process.env.RINGMQ), ["serve", ...options, "--set", "mqtt.subscription_message_filter=enable", "--set", "mqtt.max_mqueue_size=256KB"], {
    stdio: ["ignore", "ignore", "inherit"],
  });
  const exited = once(child, "exit");
  const read = (name) => readFileSync(join(directory, name), "utf8").trim();
  while (!existsSync(join(directory, "addresses.json"))) {
    if (child.exitCode !== null || child.signalCode !== null) throw new Error("the broker did not start");
    await setTimeout(20);
  }
  const addresses = JSON.parse(read("addresses.json"));
  const clients = [];
  return {
    url: `http://${addresses.http.address}/`,
    password: read("admin-password"),
    async connect(clientId, options = {}) {
      const url = `mqtt://${addresses.listeners[0].address}`;
      clients.push(await mqtt.connectAsync(url, { clientId, protocolVersion: 5, reconnectPeriod: 0, ...options }));
      return clients.at(-1);
    },
    async stop() {
      for (const client of clients) client.end(true);
      child.kill();
      await exited;
      rmSync(directory, { recursive: true, force: true });
    },
  };
}

export function startBrowser() {
  const executablePath = process.env.PATH.split(delimiter).map((folder) => join(folder, "chromium")).find(existsSync);
  if (!executablePath) throw new Error("chromium is not on PATH");
  const args = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"];
  return chromium.launch({ executablePath, args });
}
