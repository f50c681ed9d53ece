// Builds elements. Text goes in only as text nodes, so nothing that a person or a model wrote can become markup.

import { inArena } from "./api.js";

const SVG = "http://www.w3.org/2000/svg";

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

export const h = (tag, attributes, ...children) => build(document.createElement(tag), attributes, children);
export const svg = (tag, attributes, ...children) => build(document.createElementNS(SVG, tag), attributes, children);

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false && child !== ""));
  return element;
}

export const card = (title, ...children) => h("section", { class: "card" }, title && h("h2", null, title), children);
export const empty = (...children) => h("div", { class: "card empty" }, children);
export const badge = (word) => h("span", { class: `badge ${word}` }, word);
export const badges = (record) => [record.status, ...["champion", "proposed", "shadow", "pinned"].filter((flag) => record[flag])].map(badge);
export const address = (id) => inArena(`/ui/submissions/${encodeURIComponent(id)}`);
export const link = (id, text = id) => h("a", { href: address(id) }, text);
export const fixed = (value, digits = 0) => (value == null ? "–" : value.toFixed(digits));
export const percent = (value, digits = 0) => (value == null ? "–" : `${(100 * value).toFixed(digits)}%`);
export const clock = (time) => new Date(time).toLocaleTimeString([], { hourCycle: "h23" });

export function facts(rows) {
  const known = rows.filter(([, value]) => value != null && value !== false && value !== "");
  return h("dl", null, known.map(([name, value]) => [h("dt", null, name), h("dd", null, value)]));
}

let fields = 0;

/** A labelled control, with a place for its error. */
export function field(label, control, hint) {
  const id = (control.id = `field-${++fields}`);
  control.setAttribute("aria-describedby", `${id}-error`);
  const error = h("div", { class: "error", id: `${id}-error` });
  return h("div", { class: "field" }, h("label", { for: id }, label), control, error, hint && h("small", null, hint));
}

export function select(options, attributes) {
  return h("select", attributes, Object.entries(options).map(([value, text]) => h("option", { value }, text)));
}

/** Runs `work`, and shows its failure in `notice`. The button rests meanwhile. */
export async function attempt(notice, work, button) {
  notice.textContent = "";
  if (button) button.disabled = true;
  try {
    await work();
  } catch (error) {
    notice.textContent = error.message;
  } finally {
    if (button) button.disabled = false;
  }
}

export const submitting = (notice, work) => (event) => {
  event.preventDefault();
  attempt(notice, work, event.submitter);
};

export const notice = () => h("div", { class: "notice failed", role: "alert" });

/** Repeats `look` while the page is in sight. A failure is shown until a look succeeds. */
export async function poll(alert, look, milliseconds) {
  try {
    if (!document.hidden || !alert.dataset.looked) await look();
    alert.dataset.looked = "yes";
    alert.textContent = "";
  } catch (error) {
    alert.textContent = error.message;
    if (error.status >= 400 && error.status < 429) return;
  }
  setTimeout(poll, milliseconds, alert, look, milliseconds);
}

/** Draws again only when `data` has changed, and then gives the focus back to the like of what had it. */
export function redraw(element, data, draw) {
  const state = JSON.stringify(data);
  if (element.drawn === state) return;
  const focused = element.contains(document.activeElement) && document.activeElement.textContent;
  element.drawn = state;
  fill(element, draw());
  if (focused) [...element.querySelectorAll("a, button, summary")].find((one) => one.textContent === focused)?.focus();
}
