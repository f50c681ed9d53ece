// Training a reward model on the arena's votes, and how each training went.

import { actionForm, submitButton } from "../actions.js";
import { arenaPath, get, postOnce } from "../api.js";
import { h } from "../dom.js";
import { clock, count, dateTime, percent } from "../format.js";
import { live } from "../live.js";
import { linkTo, loadNames, withNames } from "../models.js";
import { badge, card, dim, empty, facts, field, input, row } from "../widgets.js";

const BASELINES = { longer: "The longer reply", shorter: "The shorter reply", present: "The present reward model" };

async function load() {
  const [retrainings] = await Promise.all([get(`${arenaPath()}/retrainings`), loadNames()]);
  return retrainings.reverse();
}

function reportRows(report) {
  return [
    ["Pairs", `${count(report.training_pairs)} trained on, and ${count(report.held_out_pairs)} held out`],
    [
      "The new reward model",
      `Agrees with ${percent(report.accuracy, 1)} of those (95%: ${percent(report.low, 1)} to ${percent(report.high, 1)})`,
    ],
    ...Object.entries(report.baselines).map(([name, share]) => [BASELINES[name], percent(share, 1)]),
  ];
}

function retrainingCard({
  id,
  state,
  requested,
  requested_by: requester,
  since,
  champion,
  submission_id: challenger,
  report,
  logs,
}) {
  const line = ({ timestamp, entry, level }) => h("pre", { class: level }, `${clock(timestamp)}  ${withNames(entry)}`);
  return h(
    "section",
    { class: "card", key: id },
    h("h2", null, dateTime(requested), " ", badge(state)),
    h("p", null, withNames(logs.at(-1)?.entry ?? "")),
    facts([
      ["Asked for by", requester],
      ["Champion", linkTo(champion)],
      ["Votes since", since && dateTime(since)],
      ...(report ? reportRows(report) : []),
      ["Challenger", challenger && linkTo(challenger)],
    ]),
    logs.length > 1 && h("details", null, h("summary", null, "Log"), logs.map(line)),
  );
}

export default function trainingPage() {
  const since = input("since", { type: "date" });
  async function retrain() {
    await postOnce(`${arenaPath()}/retrain`, {
      since: since.value ? new Date(`${since.value}T00:00`).toISOString() : undefined,
    });
    return "The trainer has been asked.";
  }
  const form = actionForm(
    null,
    retrain,
    row(field("Only votes since (optional)", since), submitButton("Train a reward model")),
  );
  const draw = (retrainings) =>
    retrainings.length ? retrainings.map(retrainingCard) : empty("No reward model has been trained in this arena.");
  const explanation = dim(
    "A reward model picks the best of a model's candidate replies. The trainer learns one from this arena's votes. ",
    "If it does better on votes that were held out, the champion is entered with it as a challenger.",
  );
  return [h("h1", null, "Reward training"), card(null, explanation, form), live({ load, draw })];
}
