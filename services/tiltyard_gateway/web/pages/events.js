import { get, post } from "../api.js";
import { attempt, card, clock, field, fill, h, link, notice, poll, redraw, select } from "../dom.js";

function eventRow(event) {
  const said = event.data?.message ?? event.data?.reason ?? event.data?.action ?? event.data?.stage ?? "";
  return h("tr", null,
    h("td", { class: "number dim wide" }, event.natssequence),
    h("td", { class: "short dim", title: event.natstime }, clock(event.natstime)),
    h("td", { class: "stretch" }, h("details", null, h("summary", null, h("code", null, event.type), h("span", { class: "dim" }, ` ${String(said).slice(0, 120)}`)), h("pre", null, JSON.stringify(event, null, 2)))),
    h("td", { class: "wide short" }, typeof event.subject === "string" && link(event.subject)),
  );
}

export default async function events(main) {
  const [dead, list, alert, refusal, outcome] = [h("div"), h("div"), notice(), notice(), h("p", { role: "status" })];
  const controls = {
    stream: select({ life_cycle: "Life cycle", votes: "Votes" }),
    submission: h("input", { placeholder: "Any id" }),
    type: h("input", { placeholder: "Such as stage.*" }),
  };
  let before = "";

  function letterRow(letter) {
    const retry = async () => {
      outcome.textContent = `Dead letter ${letter.number}: ${(await post(`/events/dead/${letter.number}/retry`)).outcome}.`;
      await look();
    };
    return h("tr", null,
      h("td", null, h("code", null, `${letter.service}: ${letter.subject} `), letter.submission_id && link(letter.submission_id), h("div", null, letter.cause)),
      h("td", { class: "number" }, h("button", { onclick: (event) => attempt(refusal, retry, event.target) }, "Retry")),
    );
  }

  function turnTo(sequence) {
    before = sequence;
    attempt(alert, look);
  }

  async function look() {
    const given = [...Object.entries(controls).map(([name, control]) => [name, control.value.trim()]), ["before", before]];
    const [page, letters] = await Promise.all([get(`/events?${new URLSearchParams(given.filter(([, value]) => value))}`), get("/events/dead")]);
    redraw(dead, letters, () => (letters.length ? h("table", null, h("tbody", null, letters.map(letterRow))) : h("p", { class: "dim" }, "There are none.")));
    redraw(list, [page, before], () => [
      page.events.length ? h("table", null, h("tbody", null, page.events.map(eventRow))) : h("p", { class: "dim" }, "No event matches."),
      h("p", null, before && h("button", { onclick: () => turnTo("") }, "Newest"), " ", page.older && h("button", { onclick: () => turnTo(page.older) }, "Older")),
    ]);
  }

  const filters = h("div", { class: "row", onchange: () => turnTo("") }, field("Stream", controls.stream), field("Submission", controls.submission), field("Type", controls.type));
  fill(main, h("h1", null, "Events"), alert, card("Dead letters", refusal, dead, outcome), card("The stream, newest first", filters, list));
  // It holds still while someone reads an event.
  await poll(alert, () => list.querySelector("details[open]") || look(), 3000);
}
