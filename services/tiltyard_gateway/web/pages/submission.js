import { get, inArena, model, post, session } from "../api.js";
import { attempt, badges, card, clock, field, fill, h, notice, poll, redraw, submitting } from "../dom.js";
import { damage, figures, latencies, ratings, safety, timeline, wholeRecord } from "./submission_parts.js";

function actionsOf(record) {
  const deployed = record.status === "deployed";
  return [
    deployed && ["evaluate", "Evaluate"],
    record.shadow && (deployed || record.status === "pending") && ["enter", "Enter", "Let people meet it?"],
    deployed && session.role === "admin" && !record.champion && ["promote", "Promote", `Make it the champion of ${record.arena}?`],
    deployed && session.role === "admin" && (record.pinned ? ["unpin", "Unpin"] : ["pin", "Pin"]),
    ["redeploy", "Redeploy", !record.run_ended && "Stop this run and start a new one?"],
    (deployed || record.status === "pending") && ["deactivate", "Deactivate", "Take it out of the arena?"],
    record.status !== "torndown" && ["teardown", "Tear down", "Stop its work and remove its service?"],
  ].filter(Boolean);
}

function failure({ health, status, run_ended: ended }) {
  const failing = health && health.state !== "healthy" && !ended && status !== "pending";
  return failing && `Failing since ${clock(health.since)}. ${health.reason}`;
}

function chatBox(id) {
  const [said, alert, message] = [h("div", { "aria-live": "polite" }), notice(), h("input", { required: true, autocomplete: "off" })];
  const history = [];
  async function send() {
    const turn = { sender: "user", message: message.value };
    const reply = await post(`${model(id)}/chat`, { chat_history: [...history, turn] });
    history.push(turn, { sender: "bot", message: reply.model_output });
    fill(said, history.map(({ sender, message: text }) => h("div", { class: `bubble ${sender}` }, text)));
    message.value = "";
  }
  const onsubmit = submitting(alert, send);
  return card("Chat", said, alert, h("form", { class: "row", onsubmit }, field("Message", message), h("button", null, "Send")));
}

export default async function submission(main, id) {
  const [head, progress, results, plots, details] = Array.from({ length: 5 }, () => h("div"));
  const log = h("div", { class: "log", role: "log", tabindex: 0, "aria-label": "Log" });
  const [alert, refusal, chat, body] = [notice(), notice(), chatBox(id), h("div", { hidden: true })];
  let history = { battles: null, points: [] };

  function heading(record) {
    const act = ([action, title, question]) => h("button", {
      onclick: (event) => (!question || confirm(question)) && attempt(refusal, () => post(`${model(id)}/${action}`), event.target),
    }, title);
    const reasons = [record.status_reason, record.waiting?.reason, failure(record), record.would_retire && `Dry run. ${record.would_retire}`];
    return [
      h("h1", null, record.display_name, " ", badges(record)),
      h("p", { class: "dim" }, [record.submission.model_name && record.submission_id, record.language_model, `by ${record.developer_uid}`, record.arena !== "main" && `in ${record.arena}`].filter(Boolean).join(" · ")),
      reasons.filter(Boolean).map((reason) => h("div", { class: `notice ${record.status === "failed" ? "failed" : ""}` }, reason)),
      h("div", { class: "row" }, h("a", { class: "button primary", href: inArena(`/ui/submit?from=${encodeURIComponent(record.submission_id)}`, record.arena === "main" ? null : record.arena) }, "Resubmit"), actionsOf(record).map(act)),
    ];
  }

  function append(lines) {
    const following = log.scrollHeight - log.scrollTop - log.clientHeight < 30;
    for (const line of lines) log.append(h("pre", { class: line.level }, h("span", { class: "dim" }, clock(line.timestamp)), `  ${line.entry}`));
    if (following) log.scrollTop = log.scrollHeight;
  }

  async function look() {
    const { logs, ...record } = await get(`${model(id)}?logs_from=${log.childElementCount}`);
    const battles = JSON.stringify(Object.values(record.ratings).map((rating) => rating.battles));
    if (battles !== history.battles) history = { battles, points: await get(`${model(id)}/ratings`) };
    const running = Object.values(record.stages).some(({ state }) => state === "running");
    body.hidden = false;
    chat.hidden = record.run_ended || record.status === "pending";
    redraw(head, [record.status, record.status_reason, record.waiting, record.health, record.would_retire, record.pinned, record.champion, record.proposed, record.shadow], () => heading(record));
    redraw(results, record, () => figures(record));
    redraw(progress, [record.stages, record.stage, running && Date.now()], () => timeline(record));
    redraw(plots, [history.points, record.latencies], () => h("div", { class: "columns" }, ratings(history.points), latencies(record)));
    redraw(details, { ...record, ratings: null, recent_chats: null, celo_rating: null, num_battles: battles }, () => [h("div", { class: "columns" }, safety(record), damage(record)), wholeRecord(record)]);
    append(logs);
  }

  fill(main, alert, head, refusal, fill(body, results, progress, card("Log", log), chat, plots, details));
  await poll(alert, look, 1000);
}
