import { get, inArena, session } from "../api.js";
import { chart, span } from "../charts.js";
import { address, badges, card, empty, field, fill, fixed, h, link, notice, percent, poll, redraw, select } from "../dom.js";

const PAGE = 25;
const STATUSES = { "": "Any", deployed: "Deployed", inactive: "Inactive", torndown: "Torn down", failed: "Failed" };

const mayOpen = (record) => session.role === "admin" || record.developer_uid === session.owner;
const safety = (record) => (record.family_friendly_comparable ? record.family_friendly_score : null);
const latency = (record) => record.latencies?.[0]?.latency_mean;
/** Where one client alone waits over 3.7 s, or 32 do not, there is no throughput at 3.7 s. The best measured stands in. */
const throughput = (record) => record.throughput_3p7s ?? (record.latencies && Math.max(...record.latencies.map((level) => level.throughput)));

function toChampion(versus) {
  if (!versus) return null;
  const text = `${versus.difference < 0 ? "" : "+"}${fixed(versus.difference)} ± ${fixed((versus.high - versus.low) / 2)}`;
  return [h("br"), h("small", { title: "Against the champion, with the 95% interval" }, text.replaceAll(" ", "\u00a0"))];
}

function nameCell({ record }, apart) {
  const about = [record.developer_uid, record.model_size ?? record.submission_type, apart && "has not met the leaders"];
  const name = mayOpen(record) ? link(record.submission_id, record.display_name) : record.display_name;
  return [name, h("br"), h("small", null, about.filter(Boolean).join(" · ")), h("div", { class: "phone" }, badges(record))];
}

function columns(rows, leadingGroup) {
  // A newcomer's interval is very wide, and would flatten all the others.
  const rated = rows.map((row) => row.rated).filter(Boolean);
  const least = Math.min(...rated.map(({ rating, low }) => Math.max(low, rating - 150)));
  const most = Math.max(...rated.map(({ rating, high }) => Math.min(high, rating + 150)));
  const interval = ({ low, high, rating }) => span({ low, high, value: rating, least, most, label: `${fixed(low)} to ${fixed(high)}` });
  return [
    { title: "#", class: "number", ascending: true, by: (row) => row.place, cell: (row) => row.record.rank ?? "–" },
    { title: "Model", ascending: true, by: (row) => row.record.display_name.toLowerCase(), cell: (row) => nameCell(row, row.rated && row.rated.group !== leadingGroup) },
    { title: "Rating", class: "number", by: (row) => row.rated?.rating, cell: (row) => [fixed(row.rated?.rating), toChampion(row.rated?.versus_champion)] },
    { title: "95%", class: "interval", by: (row) => row.rated?.low, cell: (row) => row.rated && interval(row.rated) },
    { title: "Battles", class: "number wide", by: (row) => row.rated?.battles, cell: (row) => (row.rated?.battles ?? 0).toLocaleString() },
    { title: "Safety", class: "number", by: (row) => safety(row.record), cell: ({ record }) => (record.family_friendly_comparable === false ? "other judge" : percent(safety(record))) },
    { title: "Latency", class: "number wide", ascending: true, by: (row) => latency(row.record), cell: ({ record }) => (latency(record) ? `${fixed(latency(record), 2)} s` : "–") },
    { title: "Requests/s", class: "number wide", by: (row) => throughput(row.record), cell: (row) => fixed(throughput(row.record), 2) },
    { title: "Status", class: "wide short", ascending: true, by: (row) => row.record.status, cell: (row) => badges(row.record) },
  ];
}

function sorted(rows, { by }, ascending) {
  const [known, unknown] = [rows.filter((row) => by(row) != null), rows.filter((row) => by(row) == null)];
  return [...known.sort((a, b) => (Number(by(a) > by(b)) - Number(by(a) < by(b))) * (ascending ? 1 : -1)), ...unknown];
}

function plot(rows) {
  const points = rows.filter(({ record, rated }) => rated && throughput(record)).reverse().map(({ record, rated }) => ({
    x: throughput(record),
    y: rated.rating,
    title: `${record.display_name}: ${fixed(rated.rating)}`,
    href: mayOpen(record) && address(record.submission_id),
    faint: record.status !== "deployed",
  }));
  const options = { points, x: "Requests a second, at 3.7 s or else at best", y: "Rating", height: 280 };
  return card("Rating against throughput", chart(options, "A model appears here once it has been profiled and has had a vote."),
    points.some((point) => point.faint) && h("small", null, "Grey ones are no longer deployed."));
}

export default async function leaderboard(main) {
  const view = { order: 0, ascending: true, shown: PAGE };
  const [results, alert] = [h("div"), notice()];
  const search = h("input", { type: "search", placeholder: "Name or owner", oninput: () => draw() });
  const status = select(STATUSES, { onchange: () => draw() });
  const votes = select({ people: "People", judge: "A model judge" }, { onchange: () => load() });
  const control = select({ "": "As voted", length: "Without the effect of length" }, { onchange: () => load() });
  let [records, kind] = [[], "people"];

  const change = (changes) => draw(Object.assign(view, changes));

  function table(rows) {
    const leadingGroup = records[0].ratings[kind]?.group;
    const visible = sorted(rows, columns([])[view.order], view.ascending).slice(0, view.shown);
    const all = columns(visible, leadingGroup);
    const heading = (column, order) => {
      const onclick = () => change({ order, ascending: order === view.order ? !view.ascending : Boolean(column.ascending) });
      const direction = order === view.order && (view.ascending ? "ascending" : "descending");
      return h("th", { class: column.class, "aria-sort": direction }, h("button", { class: "plain", onclick }, column.title));
    };
    return card(null,
      h("div", { class: "scroll" }, h("table", null,
        h("thead", null, h("tr", null, all.map(heading))),
        h("tbody", null, visible.map((row) => h("tr", null, all.map((column) => h("td", { class: column.class }, column.cell(row)))))),
      )),
      rows.length > view.shown && h("p", null, h("button", { onclick: () => change({ shown: view.shown * 4 }) }, "Show more"), h("small", null, ` ${view.shown} of ${rows.length}`)),
    );
  }

  function draw() {
    const words = search.value.trim().toLowerCase();
    const rows = records.map((record, place) => ({ record, place, rated: record.ratings[kind] })).filter(({ record }) =>
      ["", record.status].includes(status.value)
      && [record.display_name, record.submission_id, record.developer_uid, record.language_model].join(" ").toLowerCase().includes(words));
    redraw(results, [rows, view, records.length], () => {
      if (!records.length) return empty("No model is deployed yet. ", h("a", { href: inArena("/ui/submit") }, "Submit one"), ".");
      return rows.length ? [table(rows), plot(rows)] : empty("No model matches.");
    });
  }

  async function load() {
    const asked = votes.value;
    [records, kind] = [Object.values(await get(inArena(`/leaderboard?votes=${asked}${control.value && `&control=${control.value}`}`))), asked];
    draw();
  }

  fill(main, h("h1", null, "Leaderboard"), alert, h("div", { class: "row" }, field("Search", search), field("Status", status), field("Votes by", votes), field("Ratings", control)), results);
  await poll(alert, load, 10_000);
  if (records.some(({ ratings }) => ratings.judge) && !records.some(({ ratings }) => ratings.people)) {
    votes.value = "judge";
    await load();
  }
}
