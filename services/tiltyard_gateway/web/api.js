// Calls the gateway. The session travels in a cookie that scripts cannot read, and counts only beside the CSRF token.

export const session = { role: null };

/** The routes on which a repeat under the same Idempotency-Key takes effect once: submissions, actions and votes. */
const REPEATABLE = /^\/(models\/submit(_blend|_function)?|models\/[^/]+\/(deactivate|redeploy|teardown|evaluate|pin|unpin|enter|promote)|arenas\/[^/]+\/rollback|battles\/[^/]+\/vote)(\?|$)/;
/** With these, or with no answer at all, the request may or may not have taken effect. */
const UNDECIDED = [undefined, 502, 503, 504];
const RATE_LIMITED = 429;
const PAUSES = [250, 500, 1000, 2000, 4000];

/** The key of each request whose outcome is unknown. Pressing its button again asks about that request, and makes no second one. */
const undecided = new Map();

// crypto.randomUUID is missing on a page that came over plain HTTP.
const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

export async function api(method, path, body, moreHeaders) {
  const headers = { "Tiltyard-Csrf": session.csrf ?? "none", ...moreHeaders };
  const response = await fetch(path, { method, headers, body: body && JSON.stringify(body) }).catch(() => {
    throw new Error("The gateway is not answering.");
  });
  const answer = await response.json().catch(() => {
    if (response.ok) throw new Error("The gateway's answer was cut off.");
    return { detail: `The gateway answered ${response.status}.` };
  });
  if (!response.ok) throw Object.assign(new Error(answer.detail), { status: response.status });
  return answer;
}

/** Sends the request again under one key, until it succeeds or is refused. */
async function postOnce(path, body) {
  const request = JSON.stringify([path, body]);
  const key = undecided.get(request) ?? newKey();
  for (let attempt = 0; ; attempt++) {
    try {
      const answer = await api("POST", path, body, { "Idempotency-Key": key });
      undecided.delete(request);
      return answer;
    } catch (error) {
      // A repeat that was turned away for its rate says nothing about the attempts before it.
      const repeatTurnedAway = error.status === RATE_LIMITED && undecided.has(request);
      if (!UNDECIDED.includes(error.status) && !repeatTurnedAway) {
        undecided.delete(request);
        throw error;
      }
      undecided.set(request, key);
      if (attempt === PAUSES.length) throw new Error("Tiltyard has not confirmed this, though it may still take effect. Press the button again to find out: it will not happen twice.");
      await sleep(PAUSES[attempt]);
    }
  }
}

/** The arena that the page's address names. Without one, the gateway takes the key's own, or else `main`. */
export const chosenArena = new URLSearchParams(location.search).get("arena");
export const inArena = (path, arena = chosenArena) => (arena ? `${path}${path.includes("?") ? "&" : "?"}arena=${encodeURIComponent(arena)}` : path);

export const get = (path) => api("GET", path);
export const post = (path, body) => (REPEATABLE.test(path) ? postOnce(path, body) : api("POST", path, body));
export const model = (id) => `/models/${encodeURIComponent(id)}`;
