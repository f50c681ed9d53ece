// Finds out who is signed in, and shows the page that the address names.

import { api, chosenArena, get, inArena, session } from "./api.js";
import { empty, fill, h, select } from "./dom.js";

const BUILDERS = ["admin", "developer"];
const PAGES = [
  { path: "/", module: "leaderboard", title: "Leaderboard", roles: BUILDERS },
  { path: "/ui/submissions", module: "submissions", title: "Submissions", roles: BUILDERS },
  { path: "/ui/submit", module: "submit", title: "Submit", roles: BUILDERS },
  { path: "/ui/arena", module: "arena", title: "Arena", roles: ["admin", "app"] },
  { path: "/ui/events", module: "events", title: "Events", roles: ["admin"], spansArenas: true },
  { path: "/docs", module: "reference", title: "API" },
];

function showHeader(current, open) {
  const entry = (page) => h("a", { href: inArena(page.path), "aria-current": page === current && "page" }, page.title);
  // A sign-out that failed must not look like one that worked: the session still stands.
  const signOut = () => api("DELETE", "/session").then(() => location.reload(), (error) => showFailure(`You are still signed in. ${error.message}`));
  fill(document.querySelector("nav"), open.map(entry));
  fill(document.querySelector("#who"), session.role && [`${session.name} · `, h("button", { class: "plain", onclick: signOut }, "Sign out")]);
}

async function showArenaPicker(page) {
  const names = (await get("/arenas")).map((arena) => arena.name);
  if (names.length < 2) return;
  const onchange = (event) => location.assign(inArena(page.path, event.target.value));
  const picker = select(Object.fromEntries(names.map((name) => [name, name])), { "aria-label": "Arena", onchange });
  picker.value = chosenArena ?? names[0];
  document.querySelector("nav").before(picker);
}

async function show(main) {
  Object.assign(session, await get("/session"));
  const [, id] = location.pathname.match(/^\/ui\/submissions\/(.+)/) ?? [];
  const page = PAGES.find(({ path }) => path === (id ? "/ui/submissions" : location.pathname));
  const open = PAGES.filter(({ roles, spansArenas }) => (!roles || roles.includes(session.role)) && !(spansArenas && session.arena));
  showHeader(page, open);
  if (!page) return fill(main, empty("There is no such page."));
  if (session.role && !open.includes(page)) return location.replace(inArena(open[0].path));
  if (BUILDERS.includes(session.role) && !id) await showArenaPicker(page);
  document.title = `${id ?? page.title} · Tiltyard`;
  const name = !open.includes(page) ? "sign_in" : id ? "submission" : page.module;
  return (await import(`./pages/${name}.js`)).default(main, id && decodeURIComponent(id));
}

const main = document.querySelector("main");
const showFailure = (message) => fill(main, h("div", { class: "notice failed", role: "alert" }, message));
show(main).catch((error) => showFailure(error.message));
