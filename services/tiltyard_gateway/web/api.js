// Calls the gateway. The session travels in a cookie that scripts cannot read, and counts only beside the CSRF token.

import { param, withParams } from "./address.js";
import { forget, recall, remember } from "./storage.js";

export const session = { role: null };
export const isAdmin = () => session.role === "admin";
export const arenaName = () => param("arena", session.arena ?? "main");

export const modelPath = (id) => `/models/${encodeURIComponent(id)}`;
export const arenaPath = (name = arenaName()) => `/arenas/${encodeURIComponent(name)}`;
export const inArena = (path, params = {}) => withParams(path, { arena: arenaName(), ...params });

const UNAUTHENTICATED = 401;
export const RATE_LIMITED = 429;
/** With these, or with no answer at all, the request may or may not have taken effect. */
const UNDECIDED = [undefined, 502, 503, 504];
const PAUSES = [250, 500, 1000, 2000, 4000];
const UNCONFIRMED =
  "Tiltyard has not confirmed this, though it may still take effect. " +
  "Press the button again to find out: it will not happen twice.";

/** Whether asking again cannot help. */
export const isRefusal = (error) => error.status >= 400 && error.status < RATE_LIMITED;

export async function request(method, path, { body, headers, signal } = {}) {
  const allHeaders = { "Tiltyard-Csrf": session.csrf ?? "none", ...headers };
  const response = await fetch(path, { method, headers: allHeaders, body: JSON.stringify(body), signal }).catch(() => {
    throw new Error("The gateway is not answering.");
  });
  // At /session, a 401 is about the key that was typed, and not about the session.
  if (response.status === UNAUTHENTICATED && path !== "/session") return signInAgain();
  const answer = await response.json().catch(() => {
    if (response.ok) throw new Error("The gateway's answer was cut off.");
    return { detail: `The gateway answered ${response.status}.` };
  });
  if (!response.ok) throw Object.assign(new Error(answer.detail), { status: response.status });
  return answer;
}

/** The same address then shows the form to sign in, and drafts are still there afterwards. */
function signInAgain() {
  remember("session ended", true);
  location.reload();
  return new Promise(() => {});
}

export const get = (path) => request("GET", path);
export const post = (path, body, signal) => request("POST", path, { body, signal });

// crypto.randomUUID is missing on a page that came over plain HTTP.
export const randomName = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/**
 * For the routes that take an Idempotency-Key. It sends the request again under one key, until that succeeds or is
 * refused. The key outlasts a reload, so pressing the button again asks about the same request, and makes no second one.
 */
export async function postOnce(path, body) {
  const name = `unconfirmed ${JSON.stringify([path, body])}`;
  const earlierKey = recall(name);
  const headers = { "Idempotency-Key": earlierKey ?? randomName() };
  remember(name, headers["Idempotency-Key"]);
  for (let attempt = 0; ; attempt++) {
    try {
      const answer = await request("POST", path, { body, headers });
      forget(name);
      return answer;
    } catch (error) {
      // A repeat that was turned away for its rate says nothing about the attempts before it.
      const isRepeatTurnedAway = error.status === RATE_LIMITED && (attempt > 0 || earlierKey);
      if (!UNDECIDED.includes(error.status) && !isRepeatTurnedAway) {
        forget(name);
        throw error;
      }
      if (attempt === PAUSES.length) throw new Error(UNCONFIRMED);
      await sleep(PAUSES[attempt]);
    }
  }
}
