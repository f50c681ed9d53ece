// The dead letters, and the event streams with the newest first.

import { actionButton } from "../actions.js";
import { inAddress, param, setParams, withParams } from "../address.js";
import { get, post } from "../api.js";
import { h } from "../dom.js";
import { age } from "../format.js";
import { live } from "../live.js";
import { idOf, linkTo, loadNames, nameOf } from "../models.js";
import { badge, card, dim, field, joined, paged, row, searchBox, select, small, table } from "../widgets.js";

const PAGE = 50;
const LONGEST_SUMMARY = 160;
const FILTERS = ["stream", "text", "type", "before"];

function letterButtons({ number }) {
  const settle = (action) => async () =>
    `Dead letter ${number}: ${(await post(`/events/dead/${number}/${action}`)).outcome}.`;
  return row(
    actionButton("Retry", settle("retry"), { label: `Retry ${number}` }),
    actionButton("Discard", settle("discard"), {
      label: `Discard ${number}`,
      question: `Drop dead letter ${number}, and leave its work undone?`,
    }),
  );
}

function letter(one) {
  const submission = one.submission_id && [" ", linkTo(one.submission_id), " ", one.status && badge(one.status)];
  const about = small(joined(`Number ${one.number}`, `${age(one.time)} old`, `from the ${one.service}`));
  const description = h(
    "div",
    null,
    h("code", null, one.subject),
    submission,
    h("br"),
    about,
    h("div", { class: "long-text" }, one.cause),
  );
  return h("li", { key: one.number }, description, letterButtons(one));
}

function drawLetters(letters) {
  const list = (shown) => h("ul", { class: "items" }, shown.map(letter));
  return card("Dead letters", letters.length ? paged(letters, 10, list) : dim("There are none."));
}

/** The gateway searches 5,000 events in one request, so this asks until it has a page or has searched them all. */
async function search(earlier, isOutdated) {
  const filters = Object.fromEntries(FILTERS.map((name) => [name, param(name).trim()]));
  if (!earlier) await loadNames();
  filters.text = idOf(filters.text) ?? filters.text; // Events have ids, where the page shows names.
  const found = [];
  let { before } = filters;
  let newest = null;
  do {
    const page = await get(withParams("/events", { ...filters, before, after: earlier?.newest }));
    found.push(...page.events);
    newest ??= page.newest;
    before = page.older;
  } while (before && found.length < PAGE && !isOutdated());
  if (earlier && found.length) await loadNames();
  const events = [...found, ...(earlier?.events ?? [])];
  return {
    events: events.slice(0, PAGE),
    newest,
    hasOlder: Boolean(before) || events.length > PAGE || earlier?.hasOlder,
  };
}

/** A message that is no whole event, such as a bare submission, is stored as base64. */
function rawText({ data_base64: encoded }) {
  return typeof encoded === "string" && /^[\w+/=]*$/.test(encoded)
    ? new TextDecoder().decode(Uint8Array.from(atob(encoded), (character) => character.charCodeAt(0)))
    : "";
}

function describeVote({ a, b, winner, signal }) {
  const [first, second] = (winner === "b" ? [b, a] : [a, b]).map((side) => nameOf(side.submission_id));
  return joined(`${first} ${winner === "tie" ? "tied with" : "beat"} ${second}`, signal);
}

/** Anybody on the bus can publish, so an event may have any shape. */
function summary(event) {
  if (event.natsraw) return rawText(event);
  const data = event.data?.vote ?? event.data ?? {};
  if (data.a && data.b) return describeVote(data);
  const source = data.submission?.model_repo ?? data.submission?.model;
  return [data.message, data.reason, data.action, data.stage, source].find((part) => typeof part === "string") ?? "";
}

export default function eventsPage() {
  /** An event that is being read stays, however many newer ones come. */
  const opened = new Map();
  addEventListener("addresschange", () => opened.clear());

  function details(event) {
    const ontoggle = ({ target }) =>
      target.open ? opened.set(event.natssequence, event) : opened.delete(event.natssequence);
    const title = h(
      "summary",
      null,
      h("code", null, event.type),
      " ",
      h("span", { class: "dim" }, summary(event).slice(0, LONGEST_SUMMARY)),
    );
    return h(
      "details",
      { ontoggle },
      title,
      h("pre", null, event.natsraw ? rawText(event) : JSON.stringify(event, null, 2)),
    );
  }
  const columns = [
    { title: "#", class: "number dim wide", cell: (event) => event.natssequence },
    {
      title: "Time",
      class: "time dim",
      cell: ({ natstime }) =>
        new Date(natstime).toLocaleString([], { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" }),
    },
    { title: "Event", class: "stretch", cell: details },
    { title: "Submission", class: "wide short", cell: ({ subject }) => typeof subject === "string" && linkTo(subject) },
  ];

  function draw({ events, hasOlder }) {
    const oldest = events.at(-1)?.natssequence;
    const kept = [...opened.values()].filter((event) => event.natssequence < oldest);
    const turn = (title, before) => h("button", { key: title, onclick: () => setParams({ before }) }, title);
    return [
      events.length ? table(columns, [...events, ...kept], (event) => event.natssequence) : dim("No event matches."),
      row(param("before") && turn("Newest", ""), hasOlder && turn("Older", oldest)),
    ];
  }

  const filters = row(
    field("Stream", inAddress("stream", select({ life_cycle: "Life cycle", votes: "Votes" }), "life_cycle")),
    field("Containing", inAddress("text", searchBox("Part of an id, or any text"))),
    field("Type", inAddress("type", searchBox("Such as stage.*"))),
  );
  return [
    h("h1", null, "Events"),
    live({ load: () => get("/events/dead"), draw: drawLetters }),
    card("The stream, newest first", filters, live({ load: search, draw, reads: FILTERS })),
  ];
}
