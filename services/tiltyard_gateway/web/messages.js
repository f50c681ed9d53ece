// Every error and outcome is shown here, in a place that stays in sight however far the page has been scrolled.

import { h, update } from "./dom.js";
import { recallOnce, remember } from "./storage.js";

const errors = new Map();

function message(text, tone, dismiss) {
  const close = h("button", { class: "plain", "aria-label": "Dismiss", onclick: dismiss }, "×");
  return h("div", { class: `notice ${tone}`, key: text }, h("span", null, text), close);
}

function drawErrors() {
  const dismiss = () => {
    errors.clear();
    drawErrors();
  };
  const texts = [...new Set(errors.values())];
  update(
    document.querySelector("#errors"),
    texts.map((text) => message(text, "bad", dismiss)),
  );
}

/** Each source has one error at a time, which stands until it is cleared or dismissed. */
export function showError(source, text) {
  errors.set(source, text);
  drawErrors();
}

export function clearError(source) {
  errors.delete(source);
  drawErrors();
}

export function showOutcome(text) {
  update(document.querySelector("#outcome"), text && message(text, "good", () => showOutcome("")));
}

export const keepOutcomeForNextPage = (text) => remember("outcome", text);
export const showKeptOutcome = () => showOutcome(recallOnce("outcome"));
