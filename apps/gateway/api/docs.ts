import { readFile } from "node:fs/promises";
import { createRequire } from "node:module";
import { allow } from "../access/allow.ts";
import { publicUrlOf } from "../http/request.ts";
import type { Services } from "../services.ts";
import type { Api } from "./describe-route.ts";

const ASSETS = { "swagger-ui.css": "text/css", "swagger-ui-bundle.js": "text/javascript" };

// Its addresses are relative, so that it also works under a proxy's path prefix.
const PAGE = `<!doctype html>
<html lang="en">
  <head>
    <meta charset="utf-8" />
    <meta name="viewport" content="width=device-width, initial-scale=1" />
    <title>Taskfleet API</title>
    <link rel="icon" href="data:," />
    <link rel="stylesheet" href="docs/swagger-ui.css" />
  </head>
  <body>
    <div id="docs"></div>
    <script src="docs/swagger-ui-bundle.js"></script>
    <script>SwaggerUIBundle({ url: "openapi.json", dom_id: "#docs", tryItOutEnabled: true });</script>
  </body>
</html>`;

export function addDocs(api: Api, { settings }: Services): void {
  if (settings.auth === "keys") {
    api.openAPIRegistry.registerComponent("securitySchemes", "bearer", { type: "http", scheme: "bearer" });
  }
  api.get("/openapi.json", allow("anyone"), (c) => {
    const info = { title: "Taskfleet task API", version: "1" };
    const security = settings.auth === "keys" ? [{ bearer: [] }] : undefined;
    const servers = [{ url: publicUrlOf(c, settings) }];
    return c.json(api.getOpenAPI31Document({ openapi: "3.1.0", info, servers, security }));
  });
  api.get("/docs", allow("anyone"), (c) => c.html(PAGE));
  for (const [name, type] of Object.entries(ASSETS)) {
    api.get(`/docs/${name}`, allow("anyone"), async (c) => {
      const text = await readFile(createRequire(import.meta.url).resolve(`swagger-ui-dist/${name}`), "utf8");
      return c.body(text, 200, { "Content-Type": `${type}; charset=utf-8`, "Cache-Control": "max-age=3600" });
    });
  }
}
