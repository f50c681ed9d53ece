// The engines that serve, and the submissions that share each. Engines span the arenas.

import { get } from "../api.js";
import { h } from "../dom.js";
import { plural } from "../format.js";
import { live } from "../live.js";
import { badges, linkTo, loadNames } from "../models.js";
import { dim, empty, joined, paged, small, table } from "../widgets.js";

const PAGE = 10;

async function load() {
  const [engines, summaries] = await Promise.all([get("/engines"), get("/models/summaries"), loadNames()]);
  const byId = new Map(summaries.map((summary) => [summary.submission_id, summary]));
  // One that was submitted between the two requests is shown the next time.
  return engines.map((engine) => ({
    ...engine,
    members: engine.submissions.map((id) => byId.get(id)).filter(Boolean),
  }));
}

const COLUMNS = [
  {
    title: "Submission",
    class: "model",
    cell: (one) => [linkTo(one.submission_id), h("br"), small(one.language_model)],
  },
  { title: "Arena", cell: (one) => one.arena },
  { title: "Owner", class: "wide", cell: (one) => one.developer_uid },
  { title: "Status", cell: badges },
];

function engineCard({ name, artifact, adapters, members }) {
  return h(
    "section",
    { class: "card", id: name, key: name },
    h("h2", null, name),
    dim(
      joined(
        members[0]?.model_size,
        plural(members.length, "submission"),
        adapters > 0 && plural(adapters, "LoRA adapter"),
        `artifact ${artifact}`,
      ),
    ),
    paged(members, PAGE, (rows) => table(COLUMNS, rows, (one) => one.submission_id)),
  );
}

const draw = (engines) =>
  engines.length ? engines.map(engineCard) : empty("No engine is serving. Blends and endpoints need none.");

export default function enginesPage() {
  const explanation = dim(
    "Submissions with the same base weights share an engine, in whichever arena they are. Capacity counts engines.",
  );
  return [h("h1", null, "Engines"), explanation, live({ load, draw, seconds: 5 })];
}
