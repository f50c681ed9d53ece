// The arena's sweeps, newest first, each with its variants.

import { pageAddress } from "../address.js";
import { get, inArena } from "../api.js";
import { h } from "../dom.js";
import { count, dateTime } from "../format.js";
import { live } from "../live.js";
import { linkTo, loadNames, withNames } from "../models.js";
import { badge, card, empty, joined, link, paged, small, table } from "../widgets.js";

const PAGE = 5;
const BASES = { signals: "by regenerations and thumbs", votes: "by votes on two replies", judge: "by a model judge" };

function stateOf(variant, sweep) {
  if (variant.submission_id === sweep.winner) return "picked";
  if (variant.is_surviving) return "surviving";
  return ["inactive", "torndown"].includes(variant.status) ? "out" : variant.status;
}

function sweepCard(sweep) {
  const columns = [
    { title: "Variant", class: "model", cell: (variant) => linkTo(variant.submission_id) },
    { title: "Standing", cell: (variant) => variant.standing },
    { title: "Turns", class: "number", cell: (variant) => count(variant.turns) },
    { title: "State", cell: (variant) => badge(stateOf(variant, sweep)) },
  ];
  const value = sweep.winner ? 1 : (sweep.round - 1) / sweep.rounds;
  const spent = sweep.turns_left ? sweep.turns / (sweep.turns + sweep.turns_left) : value;
  return card(
    sweep.name,
    small(joined(`Started ${dateTime(sweep.started)}`, BASES[sweep.basis])),
    h("progress", { value: spent, "aria-label": "Progress of the sweep" }),
    h("p", null, withNames(sweep.summary)),
    table(columns, sweep.variants, (variant) => variant.submission_id),
  );
}

async function load() {
  const [sweeps] = await Promise.all([get(inArena("/sweeps")), loadNames()]);
  return sweeps.reverse();
}

function draw(sweeps) {
  if (sweeps.length) return paged(sweeps, PAGE, (shown) => shown.map(sweepCard));
  return empty(
    "There is no sweep yet. One tries several values of a parameter, and keeps the best. ",
    link(pageAddress("/ui/submit"), "Start one on the form to submit"),
    ".",
  );
}

export default function sweepsPage() {
  return [h("h1", null, "Sweeps"), live({ load, draw, seconds: 5 })];
}
