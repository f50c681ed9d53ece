// How every page names a submission, and shows its state.

import { submissionAddress } from "./address.js";
import { get, isAdmin, session } from "./api.js";
import { percent } from "./format.js";
import { badge, link } from "./widgets.js";

/** An id ends in a version, or for a blend or an endpoint, in a date. */
const ID = /[a-z0-9][a-z0-9_-]*_(v\d+|\d{4}-\d\d-\d\d)\b/g;

export const STATUSES = {
  "": "Any",
  pending: "Pending",
  deployed: "Deployed",
  inactive: "Inactive",
  torndown: "Torn down",
  failed: "Failed",
};
export const VOTE_KINDS = { people: "People", judge: "A model judge" };

let labels = new Map();

/** A name is not unique, so it gets the end of its id. If that is not enough, it gets the whole id. */
export async function loadNames() {
  const names = Object.entries(await get("/models/names"));
  const withVersion = ([id, name]) => `${name} ${id.slice(id.lastIndexOf("_") + 1)}`;
  const sharing = Map.groupBy(names, withVersion);
  const labelOf = ([id, name]) =>
    sharing.get(withVersion([id, name])).length > 1 ? `${name} (${id})` : withVersion([id, name]);
  labels = new Map(names.map((entry) => [entry[0], labelOf(entry)]));
}

export const idOf = (label) => [...labels].find((entry) => entry[1] === label)?.[0];
export const nameOf = (id) => labels.get(id) ?? id;

/** For the gateway's sentences, which have ids. A command in backticks keeps them, so that it can be copied. */
export function withNames(text) {
  const parts = text.split(/(`[^`]*`)/);
  return parts.map((part) => (part.startsWith("`") ? part : part.replace(ID, (id) => nameOf(id)))).join("");
}

export const mayOpen = (record) => isAdmin() || record.developer_uid === session.owner;
export const linkTo = (id) => link(submissionAddress(id), nameOf(id));
export const linkOrName = (record) => (mayOpen(record) ? linkTo : nameOf)(record.submission_id);

export const isLive = ({ status }) => status === "pending" || status === "deployed";
export const isFailing = ({ status, health }) => status === "deployed" && Boolean(health) && health.state !== "healthy";
/** The policy's reasons begin with these words. A record has no other sign of who ended its run. */
export const wasRetired = (record) => /^(Retired|Dropped) /.test(record.status_reason ?? "");

export function badges(record) {
  const flags = ["champion", "proposed", "shadow", "pinned"].filter((flag) => record[flag]);
  const words = [wasRetired(record) && "retired", record.status, isFailing(record) && "failing", ...flags];
  return words.filter(Boolean).map(badge);
}

/** A score is never shown without what stands behind it. */
export function safetyRange({ family_friendly_details: details, family_friendly_samples: samples }) {
  if (details) return `${percent(details.low)} to ${percent(details.high)}`;
  return samples ? `of ${samples} replies` : "";
}

export const latencyAlone = (record) => record.latencies?.[0]?.latency_mean;
export const peakThroughput = (record) =>
  record.latencies?.length ? Math.max(...record.latencies.map((level) => level.throughput)) : null;

export const whyNoProfile = (record) =>
  record.submission_type === "basic" ? "Not profiled" : "Blends and endpoints are not profiled";
