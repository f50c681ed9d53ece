// The API's reference: Swagger UI on the gateway's OpenAPI document.

import { session } from "../api.js";
import { h } from "../dom.js";
import { dim, link } from "../widgets.js";

const FOLDER = "/static/swagger-ui";

function loaded(tag, attributes) {
  return new Promise((resolve, reject) => {
    const onerror = () => reject(new Error("The reference could not be loaded. Reload the page."));
    document.head.prepend(h(tag, { ...attributes, onload: resolve, onerror }));
  });
}

/** "Try it out" then acts as whoever is signed in, unless a key has been given under "Authorize". */
function withSession(request) {
  if (session.csrf) request.headers["Tiltyard-Csrf"] = session.csrf;
  return request;
}

export default async function referencePage() {
  await Promise.all([
    loaded("link", { rel: "stylesheet", href: `${FOLDER}/swagger-ui.css` }),
    loaded("script", { src: `${FOLDER}/swagger-ui-bundle.js` }),
  ]);
  document.documentElement.classList.toggle("dark-mode", matchMedia("(prefers-color-scheme: dark)").matches);
  const domNode = h("div");
  window.SwaggerUIBundle({
    domNode,
    url: "/openapi.json",
    deepLinking: true,
    defaultModelsExpandDepth: 0,
    validatorUrl: null, // It would send the document's address to another host.
    requestInterceptor: withSession,
  });
  return [
    domNode,
    dim("This page is drawn by Swagger UI, under the ", link(`${FOLDER}/LICENSE`, "Apache License 2.0"), "."),
  ];
}
