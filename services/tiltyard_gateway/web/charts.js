// Plots. Positions across are percentages, so a plot fits any width and its text keeps its size.

import { h, svg } from "./dom.js";
import { DAY } from "./format.js";

const HEIGHT = 200;
const WIDEST_INTERVAL = 500;
const MOST_MARKS_ON_A_LINE = 30;
/** The room that a label needs, in pixels. */
const LABEL = { height: 14, character: 6.5, gap: 8 };

const across = (share) => `${100 * share}%`;
const up = (share) => HEIGHT * (1 - share);

/** A scale with round ends that takes in all the values. It maps a value to its place from 0 to 1. */
export function linearScale(values, { ticks = 4, smallestStep = 0 } = {}) {
  const least = Math.min(...values);
  const most = Math.max(...values);
  const rough = Math.max((most - least || Math.abs(most) || 1) / ticks, smallestStep);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const start = Math.floor(least / step) * step;
  const steps = Math.max(Math.ceil((most - start) / step), 1);
  return {
    place: (value) => (value - start) / (steps * step),
    ticks: Array.from({ length: steps + 1 }, (_, index) => Number((start + index * step).toPrecision(12))),
    label: String,
  };
}

export function timeScale(times) {
  const start = Math.min(...times);
  const span = Math.max(...times) - start;
  const timeStyle = span > DAY / 144 ? "short" : "medium";
  const format = span > 2 * DAY ? { month: "short", day: "numeric" } : { timeStyle, hourCycle: "h23" };
  return {
    place: (time) => (span ? (time - start) / span : 0.5),
    ticks: span ? [0.1, 0.5, 0.9].map((share) => start + span * share) : [start],
    label: (time) => new Date(time).toLocaleString([], format),
  };
}

/** `x` and `y` are scales, each with a `title`. */
function frame(x, y, ...marks) {
  const level = (tick) => [
    svg("line", { class: "grid", x2: "100%", y1: up(y.place(tick)), y2: up(y.place(tick)) }),
    svg("text", { x: -8, y: up(y.place(tick)) + 4, "text-anchor": "end" }, y.label(tick)),
  ];
  const below = (tick) =>
    svg("text", { x: across(x.place(tick)), y: HEIGHT + 18, "text-anchor": "middle" }, x.label(tick));
  const attributes = { width: "100%", height: HEIGHT, role: "img", "aria-label": `${y.title} by ${x.title}` };
  return h(
    "figure",
    { class: "plot" },
    h("small", null, y.title),
    h("div", null, svg("svg", attributes, y.ticks.map(level), x.ticks.map(below), marks)),
    h("small", null, x.title),
  );
}

function mark(point, x, y) {
  const attributes = {
    class: point.isFaint ? "mark faint" : "mark",
    cx: across(x.place(point.x)),
    cy: up(y.place(point.y)),
    r: 4,
  };
  return svg("circle", attributes, svg("title", null, point.title));
}

/** Each point has `x`, `y`, a `title`, and the `low` and `high` of its band. */
export function linePlot(points, x, y) {
  const path = (some, value) => some.map((point) => `${x.place(point.x)},${up(y.place(point[value]))}`).join(" ");
  // A path takes no percentages, so it has a stretched box of its own.
  const lines = svg(
    "svg",
    { viewBox: `0 0 1 ${HEIGHT}`, preserveAspectRatio: "none" },
    svg("polygon", { class: "band", points: `${path(points, "high")} ${path(points.toReversed(), "low")}` }),
    svg("polyline", { class: "line", points: path(points, "y") }),
  );
  // A band needs two points, so a lone one has a whisker.
  const whisker = (point) => {
    const place = across(x.place(point.x));
    return svg("line", {
      class: "line",
      x1: place,
      x2: place,
      y1: up(y.place(point.low)),
      y2: up(y.place(point.high)),
    });
  };
  return frame(
    x,
    y,
    points.length > 1 ? lines : whisker(points[0]),
    points.length <= MOST_MARKS_ON_A_LINE && points.map((point) => mark(point, x, y)),
  );
}

/** Each point has `x`, `y`, a `title` and a `name`. Where names would cover each other, the earlier point's is shown. */
export function scatterPlot(points, x, y) {
  const width = document.querySelector("main").clientWidth - 130;
  const taken = [];
  function label(point) {
    const share = x.place(point.x);
    const isOnLeft = share > 0.5;
    const length = point.name.length * LABEL.character + LABEL.gap;
    const left = share * width - (isOnLeft ? length : 0);
    const box = { left, right: left + length, y: up(y.place(point.y)) };
    const covers = (other) =>
      Math.abs(other.y - box.y) < LABEL.height && other.left < box.right && box.left < other.right;
    if (taken.some(covers)) return null;
    taken.push(box);
    const side = isOnLeft ? { dx: -LABEL.gap, "text-anchor": "end" } : { dx: LABEL.gap };
    return svg("text", { class: "name", x: across(share), y: box.y + 4, ...side }, point.name);
  }
  return frame(
    x,
    y,
    points.toReversed().map((point) => mark(point, x, y)),
    points.map(label),
  );
}

/** Leaves out the estimates from a handful of votes, unless there are no others. */
export function withoutWidest(estimates) {
  const settled = estimates.filter(({ low, high }) => high - low <= WIDEST_INTERVAL);
  return settled.length ? settled : estimates;
}

/** A scale for the bars of estimates in Elo. A newcomer's very wide interval would flatten the others, so it is cut. */
export function eloScale(estimates, { ticks, including = [] } = {}) {
  const ends = withoutWidest(estimates).flatMap(({ low, high }) => [low, high]);
  return linearScale([...including, ...ends], { ticks, smallestStep: 1 });
}

/** A stretch from `low` to `high`, with a dot at `value`. An end that lies beyond the scale is drawn as an arrow. */
export function bar({ low, high, value, zero, label, tone }, scale) {
  const place = (at) => Math.min(Math.max(scale.place(at), 0), 1);
  const isOnScale = value != null && scale.place(value) === place(value);
  const width = across(Math.max(place(high) - place(low), 0.008));
  return svg(
    "svg",
    { class: "bar", width: "100%", height: 14, role: "img", "aria-label": label },
    zero != null && svg("line", { class: "zero", x1: across(place(zero)), x2: across(place(zero)), y2: 14 }),
    svg("rect", { class: tone ?? "band", x: across(place(low)), y: 3, width, height: 8, rx: 3 }),
    scale.place(low) < 0 && svg("text", { y: 11, "text-anchor": "end" }, "◂"),
    scale.place(high) > 1 && svg("text", { x: "100%", y: 11 }, "▸"),
    isOnScale && svg("circle", { class: "mark", cx: across(place(value)), cy: 7, r: 4 }),
  );
}

/** The ticks of a scale, to stand above or below its bars. */
export function axis(scale) {
  const tick = (value) =>
    svg("text", { x: across(scale.place(value)), y: 11, "text-anchor": "middle" }, scale.label(value));
  return svg("svg", { class: "bar", width: "100%", height: 14, "aria-hidden": "true" }, scale.ticks.map(tick));
}
