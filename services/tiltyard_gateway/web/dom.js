// Builds and updates elements. Text goes in only as text nodes, so nothing that anybody wrote can become markup.

const SVG = "http://www.w3.org/2000/svg";
/** These follow what the reader has done, and not the data, so an update leaves them alone. */
const READERS_ATTRIBUTES = ["open", "aria-disabled"];

export const h = (tag, attributes, ...children) => build(document.createElement(tag), attributes, children);
export const svg = (tag, attributes, ...children) => build(document.createElementNS(SVG, tag), attributes, children);

/** `key` names what an element stands for, such as a row's submission. An update never reuses it for another. */
function build(element, attributes, children) {
  const { key, ...others } = attributes ?? {};
  element.key = key;
  element.handlers = {};
  for (const [name, value] of Object.entries(others)) {
    if (name.startsWith("on")) element.handlers[name] = value;
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...toNodes(children));
  return Object.assign(element, element.handlers);
}

function toNodes(children) {
  const shown = children.flat(Infinity).filter((child) => child != null && child !== false && child !== "");
  return shown.map((child) => (child instanceof Node ? child : new Text(child)));
}

/** Gives `parent` these children. It changes only what differs, so the focus, a selection and open details stay. */
export function update(parent, ...children) {
  const unused = [...parent.childNodes];
  const nodes = toNodes(children).map((fresh) => {
    const index = unused.findIndex((old) => old.nodeName === fresh.nodeName && old.key === fresh.key);
    return index < 0 ? fresh : patch(unused.splice(index, 1)[0], fresh);
  });
  for (const old of unused) old.remove();
  for (const [index, node] of nodes.entries()) {
    if (parent.childNodes[index] !== node) parent.insertBefore(node, parent.childNodes[index] ?? null);
  }
}

function patch(old, fresh) {
  if (old instanceof Text) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return old;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (READERS_ATTRIBUTES.includes(name) || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  for (const name of Object.keys({ ...old.handlers, ...fresh.handlers })) old[name] = fresh[name];
  old.handlers = fresh.handlers;
  update(old, [...fresh.childNodes]);
  return old;
}
