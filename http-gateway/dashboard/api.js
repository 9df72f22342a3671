// The login token lives as long as the tab.

const TOKEN = "ringmq-token";

export const session = new EventTarget();

export const isLoggedIn = () => sessionStorage.getItem(TOKEN) !== null;

function setToken(token) {
  if (token) sessionStorage.setItem(TOKEN, token);
  else sessionStorage.removeItem(TOKEN);
  session.dispatchEvent(new Event("change"));
}

/** Gives the answer's JSON, or throws an error with its `status`, `code` and `message`. */
export async function call(method, path, body) {
  const token = sessionStorage.getItem(TOKEN);
  const response = await fetch(`api/v5/${path}`, {
    method,
    headers: { authorization: `Bearer ${token}`, "content-type": "application/json" },
    body: body && JSON.stringify(body),
    cache: "no-store",
  });
  const answer = await response.json().catch(() => null);
  if (response.ok) return answer;
  if (response.status === 401 && token && token === sessionStorage.getItem(TOKEN)) setToken(null);
  throw Object.assign(new Error(response.statusText), answer, { status: response.status });
}

export async function logIn(credentials) {
  setToken((await call("POST", "login", credentials)).token);
}

export async function logOut() {
  try {
    await call("POST", "logout", { username: "admin" });
  } finally {
    setToken(null);
  }
}
