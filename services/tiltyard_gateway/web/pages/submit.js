import { chosenArena, get, model, post } from "../api.js";
import { address, attempt, card, field, fill, h, notice, select, submitting } from "../dom.js";
import { PRESETS } from "./presets.js";

const TEMPLATES = Object.keys(PRESETS.ChatML);
const KINDS = { submit: "A model", submit_blend: "A blend of deployed models", submit_function: "An outside endpoint" };
const PROFILES = { s0: "s0: 8 bits", q4: "q4: 4 bits", fp8: "fp8: 8-bit floats", none: "none" };
const DEFAULTS = { "": "Short replies, which end at the first line break", assistant: "assistant: long answers" };
const ASSISTANT = { stopping_words: "[]", best_of: "1", max_input_tokens: "The ceiling", max_output_tokens: "The ceiling" };

const json = (text) => { try { return JSON.parse(text); } catch { return text; } };
const READERS = { submissions: (text) => text.split(/[\s,]+/).filter(Boolean), "generation_params.stopping_words": json };

/** A control's name is its field's path. One that is empty or out of sight is left to its default. */
function read(form) {
  const submission = {};
  for (const control of [...form.elements].filter((one) => one.name && !one.closest("[hidden]"))) {
    const [group, name] = control.name.split(".");
    const text = group === "formatter" ? control.value : control.value.trim();
    if (!text && group !== "formatter") continue;
    const value = (READERS[control.name] ?? String)(text);
    if (name) (submission[group] ??= {})[name] = value;
    else submission[group] = value;
  }
  return submission;
}

function write(form, values, prefix = "") {
  for (const [name, value] of Object.entries(values ?? {})) {
    const control = form.elements[prefix + name];
    if (value == null) continue;
    if (control) control.value = name === "submissions" ? value.join(", ") : Array.isArray(value) ? JSON.stringify(value) : value;
    else if (typeof value === "object") write(form, value, `${name}.`);
  }
}

/** Returns the errors that belong to no control. */
function showErrors(form, errors, shown) {
  const controls = [...form.elements].filter((one) => one.name);
  for (const control of controls) {
    const error = (shown(control) && errors[control.name]) || "";
    control.setAttribute("aria-invalid", Boolean(error));
    document.getElementById(`${control.id}-error`).textContent = error;
  }
  return Object.entries(errors).filter(([name]) => !form.elements[name]).map(([name, error]) => `${name} ${error}`.trim());
}

export default async function submit(main) {
  const from = new URLSearchParams(location.search).get("from");
  const [old, description] = await Promise.all([from && get(model(from)), get("/openapi.json")]);
  const defaults = description.components.schemas.GenerationParams.properties;
  const input = (name, label, placeholder, hint) => field(label, h("input", { name, placeholder, autocomplete: "off", spellcheck: "false" }), hint);
  const [alert, prompt, note] = [notice(), h("pre", { id: "prompt" }), h("p", { class: "dim", role: "status" })];
  const kind = select(KINDS);
  const preset = select({ "": "The model's own chat template", ...Object.fromEntries(Object.keys(PRESETS).map((name) => [name, name])), own: "My own" });
  const replace = select({ "": "Keep it", yes: "Replace it, also as champion, once this is deployed" });
  const templates = h("div", null,
    TEMPLATES.map((name) => field(name, h("textarea", { name: `formatter.${name}`, class: "code", rows: 3, spellcheck: "false" }))),
    field("A long history is cut", select({ false: "At any token", true: "By whole messages" }, { name: "formatter.truncate_by_message" })),
  );
  const only = (kinds, ...children) => h("div", { "data-kinds": kinds }, children);
  const exact = h("button", { type: "button", onclick: () => attempt(alert, () => check({ exact: true }), exact) }, "Render it with the model's tokenizer");
  const form = h("form", { class: "columns", novalidate: true },
    h("div", null,
      card("Source",
        field("Kind", kind),
        only("submit",
          input("model_repo", "Repository", "HuggingFaceTB/SmolLM2-135M-Instruct", "A hub repository, its URL, or a folder on the server."),
          h("div", { class: "fields" }, input("revision", "Revision", "main"), field("Profile", select(PROFILES, { name: "quantization_profile" }))),
          field("4-bit weights", select({ false: "Rounded plainly", true: "Calibrated on chat: slower to make, and less damage" }, { name: "calibrate" }), "For q4 only."),
          input("reward_repo", "Reward model", old?.submission.trained_reward ? "Its trained one" : "None", "It picks among the best_of replies."),
        ),
        only("submit_blend", input("submissions", "Members", "first_v1, second_v3")),
        only("submit_function", input("url", "URL", "https://llm.example.com/v1"), input("model", "Model", "Its name there")),
        input("model_name", "Name", "By default its id"),
        field("People meet it", select({ false: "As soon as it is deployed", true: "Only once it enters: it is a shadow" }, { name: "shadow" })),
        old && field(`The old one, ${from}`, replace),
      ),
      only("submit submit_function", card("Generation",
        field("System prompt", h("textarea", { name: "system_prompt", rows: 4 }), "It goes before each chat's own persona."),
        field("Defaults", select(DEFAULTS, { name: "preset" })),
        h("div", { class: "fields" }, Object.keys(defaults).map((name) => input(`generation_params.${name}`, name))),
      )),
    ),
    only("submit", card("Formatter", field("Preset", preset), templates), card("The prompt for a sample chat", prompt, note, exact)),
    h("div", { class: "across" }, alert, h("button", { class: "primary" }, "Submit")),
  );
  const kept = { reward_formatter: old?.submission.reward_formatter, merge: old?.submission.merge };
  // An upload goes with its label: another repository is another model.
  const upload = () => (form.elements.model_repo.value.trim() === old?.model_repo ? old.submission.upload : undefined);
  const trained = () => (form.elements.reward_repo.value.trim() ? undefined : old?.submission.trained_reward);
  const unseen = () => kind.value === "submit" && { ...kept, upload: upload(), trained_reward: trained() };
  const draft = () => ({ arena: chosenArena ?? old?.arena, ...unseen(), ...read(form) });
  let [asked, timer] = [0, null];

  async function check({ exact: wanted = false, all = wanted } = {}) {
    const number = ++asked;
    if (wanted) note.textContent = "Fetching the tokenizer…";
    const answer = await post("/models/preview", { kind: kind.value, submission: draft(), exact: wanted });
    if (number !== asked) return false;
    alert.textContent = showErrors(form, answer.errors, (control) => all || control.value).join("\n");
    prompt.textContent = answer.prompt ?? "";
    note.textContent = answer.tokens ? `Exactly this, in ${answer.tokens} tokens.` : preset.value ? "" : "The model's own template is in its repository.";
    if (all) form.querySelector('[aria-invalid="true"]')?.focus();
    return !Object.keys(answer.errors).length;
  }

  /** An old submission's form has every parameter filled in, so choosing a preset clears those that nobody chose. */
  function showDefaults(chosenNow) {
    const ofPreset = form.elements.preset.value ? ASSISTANT : {};
    for (const [name, schema] of Object.entries(defaults)) {
      const [control, usual] = [form.elements[`generation_params.${name}`], JSON.stringify(schema.default)];
      control.placeholder = ofPreset[name] ?? usual;
      if (old && chosenNow && name in ofPreset && control.value === usual) control.value = "";
    }
  }

  function changed(event) {
    showDefaults(event?.target.name === "preset");
    if (event?.target === preset) write(form, PRESETS[preset.value] ?? (form.elements["formatter.bot_template"].value ? {} : PRESETS["Plain lines"]), "formatter.");
    else if (event?.target.name?.endsWith("_template")) preset.value = "own";
    // The old submission's commit is not another repository's.
    if (old && event?.target.name === "model_repo" && form.elements.revision.value === old.commit) form.elements.revision.value = "";
    templates.hidden = !preset.value;
    for (const part of form.querySelectorAll("[data-kinds]")) part.hidden = !part.dataset.kinds.split(" ").includes(kind.value);
    clearTimeout(timer);
    timer = setTimeout(() => attempt(alert, check), 300);
  }

  async function send() {
    clearTimeout(timer);
    if (!(await check({ all: true }))) return;
    const query = replace.value ? `?replaces=${encodeURIComponent(old.submission_id)}` : "";
    location.assign(address((await post(`/models/${kind.value}${query}`, draft())).submission_id));
  }

  if (old) {
    write(form, { ...old.submission, shadow: old.shadow, revision: old.commit ?? old.submission.revision });
    kind.value = { basic: "submit", blend: "submit_blend", function: "submit_function" }[old.submission_type];
    preset.value = old.formatter ? "own" : "";
  }
  form.addEventListener("input", changed);
  form.addEventListener("submit", submitting(alert, send));
  exact.addEventListener("click", () => clearTimeout(timer));
  fill(main, h("h1", null, old ? `Resubmit ${old.display_name}` : "Submit a model"), form);
  changed();
}
