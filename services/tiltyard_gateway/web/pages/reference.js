import { get } from "../api.js";
import { card, facts, fill, h } from "../dom.js";

function describe(schema) {
  if (!schema) return null;
  const [name, options] = [schema.$ref?.split("/").pop(), schema.anyOf ?? schema.enum];
  if (name) return h("a", { href: `#${name}` }, name);
  if (options) return options.map((option, index) => [index ? " or " : "", schema.enum ? JSON.stringify(option) : describe(option)]);
  if (schema.items) return ["a list of ", describe(schema.items)];
  return typeof schema.additionalProperties === "object" ? ["a map of ", describe(schema.additionalProperties)] : schema.type ?? "any";
}

const typed = (schema, description = schema.description) => [
  describe(schema), schema.default != null && `, by default ${JSON.stringify(schema.default)}`, description && `. ${description}`,
];
const content = (part) => describe(part?.content?.["application/json"]?.schema);

function route(path, method, operation) {
  return h("details", null,
    h("summary", null, h("code", null, `${method.toUpperCase()} ${path}`)),
    operation.description && h("p", null, operation.description),
    facts([
      ...(operation.parameters ?? []).map((one) => [`${one.name} (${one.in})`, typed(one.schema, one.description)]),
      ["Body", content(operation.requestBody)],
      ["Reply", content(operation.responses[200])],
    ]),
  );
}

export default async function reference(main) {
  const { paths, components } = await get("/openapi.json");
  const groups = {};
  for (const [path, methods] of Object.entries(paths)) {
    for (const [method, operation] of Object.entries(methods)) (groups[operation.tags[0]] ??= []).push(route(path, method, operation));
  }
  const schema = ([name, body]) => h("section", { class: "card", id: name },
    h("h2", null, name),
    body.description && h("p", { class: "dim" }, body.description),
    body.properties ? facts(Object.entries(body.properties).map(([field, type]) => [field, typed(type)])) : describe(body),
  );
  fill(main,
    h("h1", null, "HTTP API"),
    h("p", null, "Send ", h("code", null, "Authorization: Bearer KEY"), ". This page is made from ", h("a", { href: "/openapi.json" }, "openapi.json"), "."),
    h("div", { class: "columns" }, Object.entries(groups).map(([tag, routes]) => card(tag[0].toUpperCase() + tag.slice(1), routes))),
    Object.entries(components.schemas).map(schema),
  );
}
