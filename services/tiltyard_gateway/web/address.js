// The address holds what a page shows, so that a reload, Back and a link all give the same view.

export const param = (name, otherwise = "") => new URLSearchParams(location.search).get(name) || otherwise;

/** Adds the parameters that have a value to a path. */
export function withParams(path, params) {
  const query = new URLSearchParams(Object.entries(params).filter(([, value]) => value));
  return query.size ? `${path}?${query}` : path;
}

export function setParams(changes) {
  const params = { ...Object.fromEntries(new URLSearchParams(location.search)), ...changes };
  history.replaceState(null, "", withParams(location.pathname, params) + location.hash);
  dispatchEvent(new Event("addresschange"));
}

/** Ties a control to a parameter of the address. A new choice starts again from the first page of results. */
export function inAddress(name, control, otherwise = "") {
  control.value = param(name, otherwise);
  control.setAttribute("autocomplete", "off"); // Or the browser would bring back a value of its own.
  control.addEventListener("input", () => setParams({ [name]: control.value, shown: "", before: "" }));
  return control;
}

/** The address of another page, in the arena that this one shows. */
export const pageAddress = (path, params = {}) => withParams(path, { arena: param("arena"), ...params });
export const submissionAddress = (id) => pageAddress(`/ui/submissions/${encodeURIComponent(id)}`);
