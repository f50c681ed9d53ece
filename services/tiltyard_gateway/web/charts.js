// Plots, drawn at the width that they have, so that their text keeps its size on a phone.

import { fill, h, svg } from "./dom.js";

const MARGIN = { left: 52, right: 18, top: 22, bottom: 40 };

function scale(values, start, end, count, whole) {
  const [least, most] = [Math.min(...values), Math.max(...values)];
  const rough = Math.max((most - least || Math.abs(most) || 1) / count, whole ? 1 : 0);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const low = Math.floor(least / step) * step;
  const steps = Math.max(Math.ceil((most - low) / step), 1);
  const place = (value) => start + ((value - low) / (steps * step)) * (end - start);
  place.ticks = Array.from({ length: steps + 1 }, (_, index) => Number((low + index * step).toPrecision(12)));
  return place;
}

function timeScale(values, start, end, count) {
  const [least, span] = [Math.min(...values), Math.max(...values) - Math.min(...values)];
  const place = (value) => start + (span ? (value - least) / span : 0.5) * (end - start);
  const format = span > 2 * 864e5 ? { month: "short", day: "numeric" } : { timeStyle: span > 6e5 ? "short" : "medium", hourCycle: "h23" };
  place.ticks = span ? Array.from({ length: count }, (_, index) => least + (span * (index + 0.5)) / count) : [least];
  place.label = (value) => new Date(value).toLocaleString([], format);
  return place;
}

function draw(width, { points, x: xTitle, y: yTitle, joined, overTime, fromZero, wholeX, height = 240 }) {
  const [left, right, bottom] = [MARGIN.left, width - MARGIN.right, height - MARGIN.bottom];
  const zero = fromZero ? [0] : [];
  const x = (overTime ? timeScale : scale)([...points.map((p) => p.x), ...zero], left, right, Math.max(Math.floor(width / 130), 2), wholeX);
  const y = scale([...points.flatMap((p) => [p.low ?? p.y, p.high ?? p.y]), ...zero], bottom, MARGIN.top, 4);
  const path = (some, value) => some.map((p) => `${x(p.x)},${y(p[value])}`).join(" ");
  const mark = (p) => svg("circle", { class: `mark ${p.faint ? "retired" : ""}`, cx: x(p.x), cy: y(p.y), r: joined ? 3 : 4.5 }, svg("title", null, p.title));
  return svg("svg", { width, height, role: "img", "aria-label": `${yTitle} by ${xTitle}` },
    y.ticks.map((tick) => [
      svg("line", { class: "grid", x1: left, x2: right, y1: y(tick), y2: y(tick) }),
      svg("text", { x: left - 8, y: y(tick) + 4, "text-anchor": "end" }, tick),
    ]),
    x.ticks.map((tick) => svg("text", { x: x(tick), y: bottom + 17, "text-anchor": "middle" }, x.label?.(tick) ?? tick)),
    svg("text", { x: 0, y: 10 }, yTitle),
    svg("text", { x: (left + right) / 2, y: height - 4, "text-anchor": "middle" }, xTitle),
    joined && svg("polygon", { class: "band", points: `${path(points, "high")} ${path([...points].reverse(), "low")}` }),
    joined && svg("polyline", { class: "line", points: path(points, "y") }),
    (joined && points.length > 30 ? [] : points).map((p) => (p.href ? svg("a", { href: p.href, tabindex: -1 }, mark(p)) : mark(p))),
  );
}

/** Each point has `x`, `y` and `title`. Joined points also have `low` and `high`, which are drawn as a band. */
export function chart(options, whenEmpty) {
  if (!options.points.length) return h("p", { class: "dim" }, whenEmpty);
  const frame = h("div");
  frame.style.height = `${options.height ?? 240}px`;
  new ResizeObserver(([{ contentRect }]) => contentRect.width && fill(frame, draw(contentRect.width, options))).observe(frame);
  return frame;
}

/** A stretch from `low` to `high` on the scale from `least` to `most`, with a dot at `value`. */
export function span({ low, high, value, least, most, label, tone }) {
  const place = (at) => 3 + (94 * (Math.min(Math.max(at, least), most) - least)) / (most - least || 1);
  const width = `${Math.max(place(high) - place(low), 0.8)}%`;
  return svg("svg", { width: "100%", height: 14, role: "img", "aria-label": label },
    svg("title", null, label),
    svg("rect", { class: tone ?? "band", x: `${place(low)}%`, y: 3, width, height: 8, rx: 3 }),
    value != null && svg("circle", { class: "mark", cx: `${place(value)}%`, cy: 7, r: 4 }),
  );
}
