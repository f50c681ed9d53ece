// Every submission of the arena, newest first.

import { inAddress, pageAddress, param } from "../address.js";
import { get, inArena } from "../api.js";
import { h } from "../dom.js";
import { dateTime } from "../format.js";
import { live } from "../live.js";
import { badges, linkTo, loadNames, nameOf, STATUSES, withNames } from "../models.js";
import { card, empty, field, joined, link, matches, paged, row, searchBox, select, small, table } from "../widgets.js";

const PAGE = 50;

async function load() {
  const [summaries] = await Promise.all([get(inArena("/models/summaries")), loadNames()]);
  return summaries.reverse();
}

function about({ language_model: source, model_size: size, differences }) {
  return joined(source, size, ...Object.entries(differences).map((pair) => pair.join("=")));
}

const COLUMNS = [
  {
    title: "Model",
    class: "model",
    cell: (one) => [
      linkTo(one.submission_id),
      h("br"),
      small(about(one)),
      h("small", { class: "phone" }, dateTime(one.timestamp)),
    ],
  },
  { title: "Owner", class: "wide short", cell: (one) => one.developer_uid },
  { title: "Submitted", class: "wide short", cell: (one) => dateTime(one.timestamp) },
  {
    title: "Status",
    class: "reason",
    cell: (one) => [badges(one), one.status_reason && h("small", { class: "clamped" }, withNames(one.status_reason))],
  },
];

function draw(summaries) {
  if (!summaries.length)
    return empty("Nothing has been submitted yet. ", link(pageAddress("/ui/submit"), "Submit a model"), ".");
  const found = summaries.filter(
    (one) =>
      ["", one.status].includes(param("status")) &&
      matches(param("search"), nameOf(one.submission_id), one.submission_id, one.developer_uid, about(one)),
  );
  if (!found.length) return empty("No submission matches.");
  return card(
    null,
    paged(found, PAGE, (rows) => table(COLUMNS, rows, (one) => one.submission_id)),
  );
}

export default function submissionsPage() {
  const controls = row(
    field("Search", inAddress("search", searchBox("Name, id, repository, size or owner"))),
    field("Status", inAddress("status", select(STATUSES))),
  );
  return [h("h1", null, "Submissions"), controls, live({ load, draw })];
}
