// Calls the gateway. The key travels in a cookie that scripts cannot read, and counts only beside the CSRF token.

export const session = { role: null };

export async function api(method, path, body) {
  const headers = { "Tiltyard-Csrf": session.csrf ?? "none" };
  const response = await fetch(path, { method, headers, body: body && JSON.stringify(body) }).catch(() => {
    throw new Error("The gateway is not answering.");
  });
  const answer = await response.json().catch(() => ({ detail: `The gateway answered ${response.status}.` }));
  if (!response.ok) throw Object.assign(new Error(answer.detail), { status: response.status });
  return answer;
}

export const get = (path) => api("GET", path);
export const post = (path, body) => api("POST", path, body);
export const model = (id) => `/models/${encodeURIComponent(id)}`;
