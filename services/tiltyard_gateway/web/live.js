// Loading. A live region fetches its data, draws it, and does both again for as long as the page is in sight.

import { param } from "./address.js";
import { isRefusal, RATE_LIMITED } from "./api.js";
import { h, update } from "./dom.js";
import { clearError, showError } from "./messages.js";

/** In seconds. It leaves a key with a low rate enough for all of a page's requests at once. */
const RATE_LIMIT_PAUSE = 30;
const refreshers = [];

/** The browser looks for the address's anchor only once, before any data has come. */
function scrollToAnchorIn(element) {
  const anchored = [...element.querySelectorAll("[id]")].find(({ id }) => `#${id}` === location.hash);
  anchored?.scrollIntoView();
}

export const refreshAll = () => Promise.all(refreshers.map((refresh) => refresh()));

/**
 * `load` gets the data that it gave the last time, if any. `reads` names the address's parameters that it uses. When
 * one of those changes the old data goes at once, so that it never stands under a choice that it does not answer.
 * Any other change of the address only draws again.
 */
export function live({ load, draw, reads = [], seconds = 3 }) {
  const element = h("div");
  const readQuery = () => JSON.stringify(reads.map((name) => param(name)));
  let query = readQuery();
  let data = null;
  let latest = 0;
  let timer = null;

  const redraw = () => update(element, data ? draw(data) : h("p", { class: "dim", key: "loading" }, "Loading…"));

  function refreshLater(pause = seconds) {
    timer = setTimeout(() => (document.hidden ? refreshLater() : refresh()), 1000 * pause);
  }

  async function refresh() {
    clearTimeout(timer);
    const number = ++latest;
    const isOutdated = () => number !== latest;
    try {
      const loaded = await load(data, isOutdated);
      if (isOutdated()) return;
      const isFirst = !data;
      data = loaded;
      redraw();
      if (isFirst) scrollToAnchorIn(element);
      clearError(element);
      refreshLater();
    } catch (error) {
      if (isOutdated()) return;
      showError(element, data ? `${error.message} What you see may be out of date.` : error.message);
      if (!data) update(element);
      if (!isRefusal(error)) refreshLater(error.status === RATE_LIMITED ? RATE_LIMIT_PAUSE : seconds);
    }
  }

  addEventListener("addresschange", () => {
    if (readQuery() !== query) {
      query = readQuery();
      data = null;
      refresh();
    }
    redraw();
  });
  refreshers.push(refresh);
  redraw();
  refresh();
  return element;
}
