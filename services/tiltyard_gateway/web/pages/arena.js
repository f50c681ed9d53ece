import { get, inArena, post } from "../api.js";
import { attempt, card, empty, field, fill, h, notice, submitting } from "../dom.js";

/** One voter's weight on a pair is capped, so each browser has a name of its own. */
const voter = () => (localStorage.voter ??= `browser-${crypto.getRandomValues(new Uint32Array(2)).join("")}`);

const ALIAS = /(^|\/)(champion|arena)$/;

export default async function arena(main) {
  const deployed = (await get(inArena("/v1/models"))).data.filter(({ id }) => !ALIAS.test(id)).length;
  if (deployed < 2) return fill(main, h("h1", null, "Arena"), empty(`A battle needs two deployed models, and there ${deployed ? "is one" : "are none"}.`));

  const [transcript, stage, alert] = [h("div", { "aria-live": "polite" }), h("div", { "aria-live": "polite" }), notice()];
  const message = h("input", { required: true, autocomplete: "off" });
  const persona = h("input", { placeholder: "Such as: You are a patient cook." });
  const form = h("form", { class: "row" }, field("Message", message), h("button", { class: "primary" }, "Send"));
  const history = [];

  function say(sender, text, note) {
    history.push({ sender, message: text });
    transcript.append(h("div", { class: `bubble ${sender}` }, text, note && h("small", null, note)));
  }

  async function vote(battle, winner) {
    const { a, b } = await post(`/battles/${battle.battle_id}/vote`, { winner, voter: voter() });
    const outcome = winner === "tie" ? "A tie, so the chat goes on from A." : `You chose ${winner.toUpperCase()}.`;
    say("bot", battle.replies[winner === "b" ? "b" : "a"], `${outcome} A was ${a}, and B was ${b}.`);
    fill(stage);
    form.hidden = false;
    message.focus();
  }

  async function play() {
    fill(stage, h("p", { class: "dim" }, "Two models are writing…"));
    const turn = { sender: "user", message: message.value };
    const battle = await post(inArena("/battles"), { memory: persona.value, chat_history: [...history, turn] }).finally(() => fill(stage));
    const choice = (winner, title) => h("button", { onclick: (event) => attempt(alert, () => vote(battle, winner), event.target) }, title);
    say("user", turn.message);
    [message.value, form.hidden] = ["", true];
    fill(stage,
      h("div", { class: "columns" }, ["a", "b"].map((side) => card(`Reply ${side.toUpperCase()}`, h("p", { class: "reply" }, battle.replies[side]), choice(side, `${side.toUpperCase()} is better`)))),
      choice("tie", "It is a tie"),
    );
    Object.assign(stage, { tabIndex: -1 }).focus();
  }

  form.addEventListener("submit", submitting(alert, play));
  fill(main,
    h("h1", null, "Arena"),
    h("p", { class: "dim" }, "Two hidden models answer each message. Vote to see who they were, and go on from the winner's reply."),
    field("Persona", persona), transcript, stage, alert, form,
  );
  message.focus();
}
