// An oxlint plugin. It resolves each relative import, because a pattern cannot tell apps/tools/ from any other tools/.
import { dirname, relative, resolve, sep } from "node:path";
import { fileURLToPath } from "node:url";

const root = fileURLToPath(new URL("..", import.meta.url));
const core = ["shared/", "sdk/"];

/** Each part of the product, and what it may import besides itself. */
const boundaries = {
  "sdk/client/": [],
  "sdk/": [],
  "shared/": ["sdk/", "migrations/"],
  "migrations/": [],
  "apps/gateway/": core,
  "apps/tools/": core,
  "workers/agent/": core,
  "workers/webhooks/": core,
  "workers/maintenance/": core,
  // Only what the package exports, as a user's code would.
  "bundled/": ["sdk/index.ts", "sdk/client/index.ts"],
  "apps/launcher/": [...core, "apps/gateway/", "apps/tools/", "workers/", "bundled/"],
  "apps/cli/": ["apps/launcher/", "apps/drill/", "sdk/", "shared/documents/"],
  "apps/drill/": ["apps/launcher/", "sdk/"],
  "apps/console/": ["sdk/client/"],
  "apps/demo/": ["apps/cli/", "apps/launcher/", "bundled/"],
  "examples/": [],
};

const fromRoot = (path) => relative(root, path).split(sep).join("/");

function create(context) {
  const file = fromRoot(context.filename);
  const part = Object.keys(boundaries).find((folder) => file.startsWith(folder));
  if (!part) {
    const message = "This folder has no entry in scripts/import-boundaries.js.";
    return /^(apps|workers)\//.test(file) ? { Program: (node) => context.report({ node, message }) } : {};
  }

  const allowed = [part, ...boundaries[part]];
  const check = ({ source }) => {
    if (typeof source?.value !== "string" || !source.value.startsWith(".")) return;
    const target = fromRoot(resolve(dirname(context.filename), source.value));
    if (allowed.some((prefix) => target.startsWith(prefix))) return;
    context.report({ node: source, message: `${part} may not import ${target}, only ${allowed.join(", ")}` });
  };
  return {
    ImportDeclaration: check,
    ImportExpression: check,
    ExportAllDeclaration: check,
    ExportNamedDeclaration: check,
    TSImportType: check,
  };
}

export default { meta: { name: "taskfleet" }, rules: { "import-boundaries": { create } } };
