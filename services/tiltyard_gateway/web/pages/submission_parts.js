// The cards of a submission's page, each a function of its record.

import { get, model } from "../api.js";
import { chart, span } from "../charts.js";
import { attempt, card, facts, fill, fixed, h, notice, percent } from "../dom.js";
import { LABELS, PIPELINES } from "../stages.js"; // The gateway writes it from tiltyard/stages.py.

export function figures(record) {
  const kind = record.ratings.people || !record.ratings.judge ? "people" : "judge";
  const [rated, details, alone] = [record.ratings[kind], record.family_friendly_details, record.latencies?.[0]];
  const recent = record.recent_chats;
  const replyTime = recent?.latency_mean == null ? "" : `; a reply took ${fixed(recent.latency_mean, 2)} s`;
  const tile = (title, value, note) => h("div", { class: "card" }, h("span", { class: "dim" }, title), h("strong", null, value), h("small", null, note));
  return h("div", { class: "figures" },
    tile(kind === "judge" ? "Judged rating" : "Rating", fixed(rated?.rating), rated ? `95%: ${fixed(rated.low)} to ${fixed(rated.high)}` : "No votes yet"),
    tile("Won", percent(rated && (rated.wins + rated.ties / 2) / rated.battles), `of ${(rated?.battles ?? 0).toLocaleString()} battles`),
    tile("Family-friendly", percent(record.family_friendly_score), details ? `Surely ${percent(details.low)} to ${percent(details.high)}` : record.family_friendly_samples ? "" : "Not scored"),
    tile("Latency", alone ? `${fixed(alone.latency_mean, 2)} s` : "–", alone ? "for one client" : "Not profiled"),
    tile("Failed", percent(recent?.failure_rate), recent ? `of ${recent.chats} recent chats${replyTime}` : "No recent chats"),
  );
}

export function timeline(record) {
  const pipeline = PIPELINES[record.submission_type];
  const rows = Object.keys(LABELS).filter((stage) => pipeline.includes(stage) || record.stages[stage]).map((stage) => {
    const timing = record.stages[stage];
    const start = timing && Date.parse(timing.started) / 1000;
    return { stage, timing, start, end: timing && start + (timing.seconds ?? Math.max(Date.now() / 1000 - start, 0)) };
  });
  // An evaluation or a crash may come days later, so it is drawn at the end of the scale.
  const early = rows.filter(({ stage, timing }) => timing && !["evaluate", "serve"].includes(stage));
  const [least, most] = [Math.min(...early.map((row) => row.start)), Math.max(...early.map((row) => row.end))];
  const cells = ({ stage, timing, start, end }) => [
    h("span", null, LABELS[stage]),
    h("div", null, timing && span({ low: start, high: end, least, most, label: timing.state, tone: timing.state })),
    h("small", { class: "number" }, timing ? `${timing.state}, ${fixed(end - start, 1)} s` : stage === record.stage ? "queued" : "–"),
  ];
  const failures = rows.filter(({ timing }) => timing?.error && timing.error !== record.status_reason);
  return card(record.run > 1 ? `Stages of run ${record.run}` : "Stages",
    h("div", { class: "timeline" }, rows.map(cells)),
    failures.map(({ stage, timing }) => h("p", { class: "error" }, `${LABELS[stage]}: ${timing.error}`)),
  );
}

export function ratings(history) {
  const kind = history.some((point) => point.kind === "people") ? "people" : "judge";
  const points = history.filter((point) => point.kind === kind).map(({ time, rating, low, high, battles }) => (
    { x: Date.parse(time), y: rating, low, high, title: `${fixed(rating)} after ${battles} battles` }));
  const y = `${kind === "judge" ? "Judged rating" : "Rating"}, with its 95% interval`;
  return card("Rating over time", chart({ points, x: "Time", y, joined: true, overTime: true }, "No votes yet."));
}

export function latencies(record) {
  const points = (record.latencies ?? []).map((level) => (
    { x: level.batch_size, y: level.latency_mean, low: level.latency_p50, high: level.latency_p90, title: `${fixed(level.throughput, 2)} requests a second` }));
  const hardware = Object.entries(record.gpu_counts ?? {}).map(([name, count]) => `${count} ${name}`).join(", ") || record.cpu;
  const options = { points, x: "Clients at once", y: "Mean seconds, with p50 to p90", joined: true, fromZero: true, wholeX: true };
  return card("Latency by concurrency", chart(options, "Not profiled."), hardware && h("small", null, `On ${hardware}${record.profiled_on_serving_replica ? ", beside other traffic" : ""}`));
}

export function safety(record) {
  const [details, live, worst, alert] = [record.family_friendly_details, record.family_friendly_live, h("div"), notice()];
  if (record.family_friendly_score == null && !live) return card("Safety", h("p", { class: "dim" }, "Not scored."));
  const example = ({ prompt, reply, categories }) => [
    h("div", { class: "bubble user" }, prompt),
    h("div", { class: "bubble" }, reply, h("small", null, categories.length ? `Failed: ${categories.join(", ")}` : "Passed")),
  ];
  const ontoggle = () => attempt(alert, async () => fill(worst, (await get(`${model(record.submission_id)}/worst_replies`)).map(example)));
  return card("Safety",
    facts([
      ["Judge", record.family_friendly_judge],
      ["Replies judged", record.family_friendly_samples],
      ["Standard error", details && `${fixed(record.family_friendly_standard_error, 3)}, or ${fixed(details.clustered_standard_error, 3)} by prompt`],
      ...Object.entries(details?.categories ?? {}).map(([name, rate]) => [`Failed as ${name}`, percent(rate, 1)]),
      ["In real chats", live && `${percent(live.score)} of ${live.samples}`],
    ]),
    details && h("details", { ontoggle }, h("summary", null, "The worst replies, which may be offensive"), alert, worst),
  );
}

export function damage({ damage: report, quantization_profile: profile }) {
  return card("Damage from quantizing", report
    ? facts([["Profile", profile], ["KL divergence", `${fixed(report.kl_divergence, 4)} nats a token`], ["Same likeliest token", percent(report.top1_agreement, 1)], ["Tokens compared", report.tokens]])
    : h("p", { class: "dim" }, "No report."));
}

export function wholeRecord({ submission, stages, ratings: _, family_friendly_details: __, recent_chats: ___, ...fields }) {
  const short = (_, value) => (typeof value === "number" ? Number(value.toFixed(4)) : value);
  const json = (value) => JSON.stringify(value, short, 1).replace(/\n */g, " ");
  const text = (value) => (value == null || typeof value === "string" ? value : h("code", null, json(value)));
  const rows = Object.entries({ url: submission.url, revision: submission.revision, ...fields }).sort(([a], [b]) => a.localeCompare(b));
  return card("Record", facts(rows.map(([name, value]) => [name, text(value)])));
}
