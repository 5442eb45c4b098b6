// An oxlint plugin that holds the code to the layout in docs/architecture.md. It resolves each relative import,
// because a pattern cannot tell apps/tools/ from any other tools/.
import { readdirSync, readFileSync } from "node:fs";
import { dirname, join, relative, resolve, sep } from "node:path";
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
  "apps/cli/": ["apps/launcher/", "apps/drill/", "sdk/", "shared/documents/index.ts"],
  "apps/drill/": ["apps/launcher/", "sdk/"],
  "apps/console/": ["sdk/client/"],
  "apps/demo/": ["apps/cli/", "apps/launcher/", "bundled/"],
  "examples/": [],
};

const PRODUCT = ["apps", "bundled", "sdk", "shared", "workers"];
const MAX_FILES_IN_FOLDER = 15;

/** `remember` is a tool like any user's, and the SDK can import nothing from shared/. */
const GUESTS = { profiles: "sdk/remember.ts" };

const fromRoot = (path) => relative(root, path).split(sep).join("/");
const resolveImport = (file, specifier) => fromRoot(resolve(root, dirname(file), specifier));
const sharedFolderOf = (path) => /^shared\/[^/]+\//.exec(path)?.[0];

/** Every source file of the product, with its text. */
const sources = new Map(
  PRODUCT.flatMap((top) =>
    readdirSync(join(root, top), { recursive: true }).map((name) => fromRoot(join(root, top, name))),
  )
    .filter((file) => /\.(tsx?|js)$/.test(file))
    .map((file) => [file, readFileSync(join(root, file), "utf8")]),
);

/** A rule that looks at each relative import. `objection` gives what is wrong with one, if anything is. */
function importRule(objection) {
  return {
    create(context) {
      const file = fromRoot(context.filename);
      const check = ({ source }) => {
        if (typeof source?.value !== "string" || !source.value.startsWith(".")) return;
        const message = objection(file, resolveImport(file, source.value));
        if (message) context.report({ node: source, message });
      };
      const kinds = [
        "ImportDeclaration",
        "ImportExpression",
        "ExportAllDeclaration",
        "ExportNamedDeclaration",
        "TSImportType",
      ];
      return Object.fromEntries(kinds.map((kind) => [kind, check]));
    },
  };
}

const importBoundaries = importRule((file, target) => {
  const part = Object.keys(boundaries).find((folder) => file.startsWith(folder));
  if (!part) return /^(apps|workers)\//.test(file) && "This folder has no entry in scripts/layout-rules.js";
  const allowed = [part, ...boundaries[part]];
  return (
    !allowed.some((prefix) => target.startsWith(prefix)) &&
    `${part} may not import ${target}, only ${allowed.join(", ")}`
  );
});

// A test may look behind a front.
const fronts = importRule((file, target) => {
  const folder = sharedFolderOf(target);
  if (!folder || file.startsWith("tests/")) return false;
  const isFront = target === `${folder}index.ts`;
  if (file.startsWith(folder)) return isFront && `Inside ${folder}, import the file itself and not index.ts`;
  return !isFront && `${folder} is entered through its index.ts`;
});

/** The two siblings that an import joins: for `a/b/x.ts` and `a/c/y.ts` they are `a/b/` and `a/c/`. */
function siblings(file, target) {
  const [from, to] = [file, target].map((path) => path.split(/(?<=\/)/));
  const depth = from.findIndex((part, index) => part !== to[index]) + 1;
  return [from, to].map((parts) => parts.slice(0, depth).join(""));
}

/** What each folder or file imports among its siblings. Imports of types count, since a reader must follow them too. */
const siblingImports = new Map();
for (const [file, text] of sources) {
  for (const [, specifier] of text.matchAll(/(?:from |import\(|import )"(\.[^"]+)"/g)) {
    const [from, to] = siblings(file, resolveImport(file, specifier));
    siblingImports.set(from, (siblingImports.get(from) ?? new Set()).add(to));
  }
}

/** A shortest chain of imports between two siblings. */
function chainOfImports(start, end) {
  const chains = new Map([[start, [start]]]);
  for (const [last, chain] of chains) {
    for (const next of siblingImports.get(last) ?? []) if (!chains.has(next)) chains.set(next, [...chain, next]);
  }
  return chains.get(end);
}

const noFolderCycle = importRule((file, target) => {
  const [from, to] = siblings(file, target);
  const back = (from.endsWith("/") || to.endsWith("/")) && chainOfImports(to, from);
  return back && `Folders may not import each other: ${[from, ...back].join(" -> ")}`;
});

/** A table belongs to the folder of shared/ that describes it with `table()`. */
const tableOwners = new Map(
  [...sources].flatMap(([file, text]) =>
    Array.from(text.matchAll(/ = table\("(\w+)"/g), ([, name]) => [name, sharedFolderOf(file)]),
  ),
);

// Kysely's types keep a folder's built queries to its own tables. This does the same for plain SQL.
const ownTables = {
  create(context) {
    const file = fromRoot(context.filename);
    const check = (node, text) => {
      for (const [, name] of String(text).matchAll(/\btaskfleet\.(\w+)/g)) {
        const owner = tableOwners.get(name);
        if (!owner || file.startsWith(owner) || file === GUESTS[name]) continue;
        context.report({ node, message: `Only ${owner} may name the table ${name}: use what its index.ts exports` });
      }
    };
    if (!sources.has(file)) return {};
    return { Literal: (node) => check(node, node.value), TemplateElement: (node) => check(node, node.value.raw) };
  },
};

const folderSize = {
  create(context) {
    const folder = dirname(fromRoot(context.filename));
    const count = [...sources.keys()].filter((file) => dirname(file) === folder).length;
    const message = `${folder} has ${count} files, and may have ${MAX_FILES_IN_FOLDER}: merge some, or make a subfolder`;
    return count > MAX_FILES_IN_FOLDER ? { Program: (node) => context.report({ node, message }) } : {};
  },
};

export default {
  meta: { name: "taskfleet" },
  rules: {
    "import-boundaries": importBoundaries,
    fronts,
    "no-folder-cycle": noFolderCycle,
    "own-tables": ownTables,
    "folder-size": folderSize,
  },
};
