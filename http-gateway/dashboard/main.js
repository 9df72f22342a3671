import { call, isLoggedIn, logIn, logOut, session } from "./api.js";
import { showClients } from "./clients.js";
import { byId, onSubmit } from "./dom.js";
import * as format from "./format.js";
import { showOverview } from "./overview.js";
import { showGroups } from "./queues.js";

const PAGES = ["overview", "clients", "request"];
const POLL_MILLISECONDS = 1000;

let shownPage;

/** The address is `#page`, or `#clients/<id>`. */
function render() {
  byId("login").hidden = isLoggedIn();
  byId("app").hidden = !isLoggedIn();
  if (!isLoggedIn()) {
    shownPage = undefined;
    return byId("login").elements.password.focus();
  }
  const [name, id = ""] = location.hash.slice(1).split("/");
  const page = PAGES.includes(name) ? name : PAGES[0];
  for (const other of PAGES) byId(`${other}-page`).hidden = other !== page;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${page}`;
  if (page === "clients") showClients(decodeURIComponent(id), page !== shownPage);
  shownPage = page;
}

function showLiveness(text, tone) {
  const mark = byId("liveness");
  if (mark.textContent !== text) Object.assign(mark, { textContent: text, className: `badge ${tone}` });
}

async function poll() {
  if (!isLoggedIn()) return;
  const overview = await call("GET", "overview").catch(() => null);
  if (!overview) return showLiveness("Unreachable", "bad");
  const { node, version, uptime_seconds: uptime } = overview;
  byId("node").textContent = `${node} · ${version} · up ${format.duration(uptime)}`;
  showLiveness("Live", "good");
  showOverview(overview);
  if (shownPage === "overview") await showGroups();
}

onSubmit(byId("login"), async (credentials) => {
  const error = await logIn(credentials).catch((error) => error);
  const explanations = {
    BAD_USERNAME_OR_PWD: "The user or the password is wrong.",
    LOGIN_LOCKED: "Too many failed logins. Try again in ten minutes.",
  };
  byId("login-error").textContent = error ? explanations[error.code] ?? error.message : "";
  byId("login").elements.password.value = "";
});
byId("logout").addEventListener("click", logOut);
session.addEventListener("change", render);
window.addEventListener("hashchange", render);

render();
for (;;) {
  await poll();
  await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
}
