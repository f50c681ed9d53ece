import { post } from "../api.js";
import { field, fill, h, notice, submitting } from "../dom.js";

export default function signIn(main) {
  const [key, alert] = [h("input", { type: "password", required: true, autocomplete: "current-password" }), notice()];
  const send = () => post("/session", { key: key.value.trim() }).then(() => location.assign(location.pathname));
  if (new URLSearchParams(location.search).has("expired")) alert.textContent = "That link has been used, or has expired. Run tiltyard open for a new one, or use a key.";
  fill(main, h("form", { class: "card narrow", onsubmit: submitting(alert, send) },
    h("h1", null, "Sign in"),
    alert,
    field("Key", key, "The operator's is in connection.json, in Tiltyard's home. Others get theirs from the operator."),
    h("button", { class: "primary" }, "Sign in"),
  ));
  key.focus();
}
