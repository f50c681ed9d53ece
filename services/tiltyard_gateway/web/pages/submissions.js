import { chosenArena, get, inArena, session } from "../api.js";
import { badges, card, empty, field, fill, h, link, notice, poll, redraw, select } from "../dom.js";

const PAGE = 50;
const STATUSES = { "": "Any", pending: "Pending", deployed: "Deployed", inactive: "Inactive", failed: "Failed", torndown: "Torn down" };

const about = (summary) => [summary.model_name, ...Object.entries(summary.differences).map((pair) => pair.join("="))].filter(Boolean).join(" · ");
const words = (summary) => `${summary.submission_id} ${about(summary)}`.toLowerCase();
const row = (summary) => h("tr", null,
  h("td", null, link(summary.submission_id), about(summary) && [h("br"), h("small", null, about(summary))]),
  h("td", { class: "number" }, badges(summary)),
);

export default async function submissions(main) {
  const [results, alert] = [h("div"), notice()];
  const [search, status] = [h("input", { type: "search", oninput: () => draw() }), select(STATUSES, { onchange: () => draw() })];
  let [newestFirst, shown] = [[], PAGE];

  function draw() {
    const rows = newestFirst.filter((one) => words(one).includes(search.value.trim().toLowerCase()) && ["", one.status].includes(status.value));
    redraw(results, [rows, shown, newestFirst.length], () => {
      if (!newestFirst.length) return empty("Nothing has been submitted yet. ", h("a", { href: inArena("/ui/submit") }, "Submit a model"), ".");
      if (!rows.length) return empty("No submission matches.");
      return card(null,
        h("table", null,
          h("thead", null, h("tr", null, h("th", null, "Newest first"), h("th", { class: "number" }, "Status"))),
          h("tbody", null, rows.slice(0, shown).map(row)),
        ),
        rows.length > shown && h("p", null, h("button", { onclick: () => draw((shown *= 4)) }, "Show more"), h("small", null, ` ${shown} of ${rows.length}`)),
      );
    });
  }

  fill(main, h("h1", null, "Submissions"), alert, h("div", { class: "row" }, field("Search", search), field("Status", status)), results);
  await poll(alert, async () => draw((newestFirst = (await get(inArena("/models/summaries", chosenArena ?? session.arena ?? "main"))).reverse())), 3000);
}
