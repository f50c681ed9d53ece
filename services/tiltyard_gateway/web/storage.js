// What a tab remembers through a reload, or a visit to another page. It ends with the tab, and at a sign-out.

export const recall = (key, otherwise = null) => JSON.parse(sessionStorage.getItem(key)) ?? otherwise;
export const remember = (key, value) => sessionStorage.setItem(key, JSON.stringify(value));
export const forget = (key) => sessionStorage.removeItem(key);
export const forgetAll = () => sessionStorage.clear();

export function recallOnce(key) {
  const value = recall(key);
  forget(key);
  return value;
}

/** What one key's holder has typed is not shown to the next. */
export function claimFor(keyName) {
  if (recall("key", keyName) !== keyName) forgetAll();
  remember("key", keyName);
}

const stateOf = (control) => (control.type === "checkbox" ? "checked" : "value");

/** Sets a control as if it had been typed into, so that the form's draft and its other listeners follow. */
export function enter(control, value) {
  control[stateOf(control)] = value;
  control.dispatchEvent(new Event("input", { bubbles: true }));
}

/** Restores what was typed into the form's named controls, and keeps what is typed from now on. */
export function keepDraft(form, key) {
  for (const [name, value] of Object.entries(recall(key, {}))) {
    const control = form.elements[name];
    if (control) control[stateOf(control)] = value;
  }
  form.addEventListener("input", ({ target }) => {
    if (target.name) remember(key, { ...recall(key), [target.name]: target[stateOf(target)] });
  });
}
