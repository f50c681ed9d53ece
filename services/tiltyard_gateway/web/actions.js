// Acting. Every button and form that changes something is guarded here, so that one press is one action.

import { h } from "./dom.js";
import { refreshAll } from "./live.js";
import { clearError, keepOutcomeForNextPage, showError, showOutcome } from "./messages.js";

/** Runs `work`, and shows the outcome that it returns, or its error. The button rests until the page shows the result. */
async function guarded(button, work) {
  if (button.ariaDisabled) return;
  button.ariaDisabled = "true"; // A button that is `disabled` would lose the focus.
  clearError("action");
  showOutcome("");
  try {
    showOutcome(await work());
  } catch (error) {
    showError("action", error.message);
  }
  await refreshAll(); // After a failure too, since the action may have taken effect.
  button.ariaDisabled = null;
}

/**
 * With a `question`, it asks first. `label` tells a screen reader which of several equal buttons this is.
 * The two faces of a switch share a `key`, so that it keeps the focus.
 */
export function actionButton(title, work, { question, label, primary, key = title } = {}) {
  function onclick(event) {
    // A double click's second half may land on the button that has moved into the first one's place.
    const isSecondClick = event.detail > 1;
    const button = event.currentTarget;
    if (isSecondClick || button.ariaDisabled) return;
    if (!question || confirm(question)) guarded(button, work);
  }
  return h("button", { type: "button", key, class: primary && "primary", "aria-label": label, onclick }, title);
}

export function actionForm(attributes, work, ...children) {
  function onsubmit(event) {
    event.preventDefault();
    guarded(event.target.querySelector('[type="submit"]'), work);
  }
  return h("form", { ...attributes, onsubmit, autocomplete: "off" }, children);
}

export const submitButton = (title) => h("button", { type: "submit", class: "primary" }, title);

/** Loads another page, or this one again. It never settles, so the button that led here rests until that page is up. */
export function leave({ to, outcome } = {}) {
  if (outcome) keepOutcomeForNextPage(outcome);
  // Back may restore this page from the browser's cache, with its button still resting.
  addEventListener("pageshow", () => location.reload());
  if (to) location.assign(to);
  else location.reload();
  return new Promise(() => {});
}
