// The parts that pages are made of.

import { param, setParams } from "./address.js";
import { h } from "./dom.js";
import { count } from "./format.js";

export const card = (title, ...children) =>
  h("section", { class: "card", key: title }, title && h("h2", null, title), children);
export const empty = (...children) => h("div", { class: "card empty" }, children);
export const dim = (...children) => h("p", { class: "dim" }, children);
export const small = (...children) => h("small", null, children);
export const row = (...children) => h("div", { class: "row", key: "row" }, children);
export const columns = (...children) => h("div", { class: "columns", key: "columns" }, children);
export const notice = (tone, ...children) =>
  h("div", { class: `notice ${tone}`, key: "notice" }, h("span", null, children));
export const badge = (word) => h("span", { class: `badge ${word}` }, word.replace("torndown", "torn down"));
export const link = (href, text) => h("a", { href }, text);
export const linkButton = (href, text) => h("a", { class: "button", href }, text);
export const joined = (...parts) => parts.filter(Boolean).join(" · ");

/** A list of names and values. It leaves out the rows without a value. */
export function facts(rows) {
  const known = rows.filter(([, value]) => value != null && value !== false && value !== "");
  return h(
    "dl",
    null,
    known.map(([name, value]) => [h("dt", null, name), h("dd", null, value)]),
  );
}

export const bubble = (sender, text, note) => h("div", { class: `bubble ${sender}` }, text, note && small(note));

/** Each column has a `title`, a `cell` function and perhaps a `class`. A column of class `wide` is not on phones. */
export function table(tableColumns, rows, keyOf = () => undefined) {
  const heading = (column) => h("th", { class: column.class, "aria-sort": column.sort }, column.title);
  const cells = (one) => tableColumns.map((column) => h("td", { class: column.class }, column.cell(one)));
  const head = h("thead", null, h("tr", null, tableColumns.map(heading)));
  const body = h(
    "tbody",
    null,
    rows.map((one) => h("tr", { key: keyOf(one) }, cells(one))),
  );
  return h("div", { class: "scroll", key: "table" }, h("table", null, head, body));
}

/** Draws the first rows, and a button for more. How many are shown is in the address. */
export function paged(rows, size, draw) {
  const shown = Number(param("shown")) || size;
  const more = h("button", { onclick: () => setParams({ shown: 4 * shown }) }, "Show more");
  const footer = h("p", { key: "more" }, more, " ", small(`${count(shown)} of ${count(rows.length)}`));
  return [draw(rows.slice(0, shown)), rows.length > shown && footer];
}

let fieldsMade = 0;

/** A labelled control, with its hint and a place for its error. */
export function field(label, control, hint) {
  fieldsMade += 1;
  const id = `field-${fieldsMade}`;
  control.id = id;
  control.setAttribute("aria-describedby", `${id}-error ${id}-hint`);
  const notes = [h("div", { class: "error", id: `${id}-error` }), h("small", { id: `${id}-hint` }, hint)];
  const caption = h("label", { for: id }, label);
  if (control.type === "checkbox") return h("div", { class: "field check" }, control, caption, notes);
  return h("div", { class: "field" }, caption, control, notes);
}

export function setFieldError(control, error) {
  control.setAttribute("aria-invalid", Boolean(error));
  document.getElementById(`${control.id}-error`).textContent = error;
}

export const input = (name, attributes) => h("input", { name, spellcheck: "false", ...attributes });
export const checkbox = (name, checked) => h("input", { type: "checkbox", name, checked });
export const searchBox = (placeholder) => h("input", { type: "search", placeholder });

/** `options` has each option's text by its value. */
export function select(options, attributes) {
  return h(
    "select",
    attributes,
    Object.entries(options).map(([value, text]) => h("option", { value }, text)),
  );
}

/** Whether the texts have every word of the search, in any order and letter case. */
export function matches(search, ...texts) {
  const whole = texts.join(" ").toLowerCase();
  return search
    .toLowerCase()
    .split(/\s+/)
    .every((word) => whole.includes(word));
}
