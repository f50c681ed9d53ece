// Figures and times, as text.

export const NONE = "–";

export const fixed = (value, digits = 0) => (value == null ? NONE : value.toFixed(digits));
export const count = (value) => (value == null ? NONE : Math.round(value).toLocaleString("en"));
export const percent = (value, digits = 0) => (value == null ? NONE : `${fixed(100 * value, digits)}%`);
export const seconds = (value) => (value == null ? NONE : `${fixed(value, 2)} s`);
export const plural = (number, noun) => `${count(number)} ${noun}${Math.round(number) === 1 ? "" : "s"}`;
export const signed = (value) => `${Math.round(value) < 0 ? "−" : "+"}${Math.abs(Math.round(value))}`;

/** The interval of a difference in Elo. */
export const signedRange = ({ low, high }) => `${signed(low)} to ${signed(high)}`;

export const clock = (time) => new Date(time).toLocaleTimeString([], { hourCycle: "h23" });
export const dateTime = (time) =>
  new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short", hourCycle: "h23" });

export const DAY = 86_400_000;

export function duration(milliseconds) {
  const minutes = milliseconds / 60_000;
  if (minutes < 120) return plural(Math.max(minutes, 1), "minute");
  return minutes < 48 * 60 ? plural(minutes / 60, "hour") : plural(milliseconds / DAY, "day");
}

export const age = (time) => duration(Date.now() - Date.parse(time));
