// Module hooks, which Node runs for every import once a project's code is loaded.
import { readFile } from "node:fs/promises";
import type { InitializeHook, LoadHook, ResolveFnOutput, ResolveHook } from "node:module";
import { dirname, extname } from "node:path";
import { fileURLToPath } from "node:url";
import { compileFunction } from "node:vm";
import type { MessagePort } from "node:worker_threads";
import { SHARED_PACKAGE } from "./shared-packages.ts";

/** The files that we import for the project, and each that they import from outside node_modules, at any depth. */
const projectFiles = new Set<string | undefined>();
/** Those that we import, and then whatever imports `langchain`. With pnpm, each may see other packages. */
const langChainUsers = new Set<string | undefined>();
/** LangGraph, with a note kept of what each graph declares. */
const WATCHED_LANGGRAPH = new URL(
  `../../../workers/agent/langgraph/annotated-context${extname(import.meta.url)}`,
  import.meta.url,
).href;
let given: { importer: string; port: MessagePort } | undefined;

export const initialize: InitializeHook<typeof given> = (data) => {
  given = data;
};

export const resolve: ResolveHook = async (specifier, context, next) => {
  // Node merges each context that `next` is given into this one.
  const { parentURL } = context;
  const from = (parent: string | undefined) => next(specifier, { ...context, parentURL: parent });

  if (specifier === "@langchain/langgraph" && projectFiles.has(parentURL) && parentURL !== WATCHED_LANGGRAPH) {
    return next(WATCHED_LANGGRAPH, context);
  }
  if (SHARED_PACKAGE.test(specifier)) {
    if (!specifier.startsWith("langchain")) return from(import.meta.url);
    langChainUsers.add(parentURL);
    // Version 1 dropped modules such as `langchain/text_splitter`. The project's own run on our @langchain/core.
    return firstFound([import.meta.url, parentURL], from);
  }
  // `initChatModel` imports a provider by name, and our copy of it is not where the project's packages are.
  if (specifier.startsWith("@langchain/") && parentURL?.includes("/node_modules/langchain/")) {
    return firstFound([...langChainUsers, parentURL], from);
  }
  if (specifier === "zod-to-json-schema" && parentURL?.includes("/node_modules/@langchain/")) {
    return next(`./older-langchain${extname(import.meta.url)}`, { ...context, parentURL: import.meta.url });
  }
  // Copies of zod 4 work together, so ours is only for a project that has none yet.
  if (/^zod(\/|$)/.test(specifier)) return firstFound([parentURL, import.meta.url], from);

  const resolved = await next(specifier, context);
  const { url } = resolved;
  const isEntry = parentURL === given?.importer && specifier.startsWith("file:");
  if (isEntry) langChainUsers.add(url);
  if (!isEntry && !isOutsidePackages(url)) return resolved;
  if ((isEntry || projectFiles.has(parentURL)) && !projectFiles.has(url)) {
    projectFiles.add(url);
    given?.port.postMessage(url);
  }
  // As CommonJS, the project's code would go round these hooks and tsx's.
  const isModule = isTypeScript(url) || (!resolved.format && /\.jsx?$/.test(url) && !(await parsesAsCommonJs(url)));
  return isModule ? { ...resolved, format: "module" } : resolved;
};

/** The TypeScript of a CommonJS project is loaded as a module too, so it is given the names that it would have had. */
export const load: LoadHook = async (url, context, next) => {
  const loaded = await next(url, context);
  if (!projectFiles.has(url) || !isTypeScript(url) || !loaded.source) return loaded;
  const source = typeof loaded.source === "string" ? loaded.source : new TextDecoder().decode(loaded.source);
  const file = fileURLToPath(url);
  const names: [name: string, use: RegExp, value: string][] = [
    ["__filename", /\b__filename\b/, JSON.stringify(file)],
    ["__dirname", /\b__dirname\b/, JSON.stringify(dirname(file))],
    ["require", /\brequire(\(|\.\w)/, `process.getBuiltinModule("module").createRequire(${JSON.stringify(file)})`],
    ["module", /\brequire\.main\b/, "{}"],
  ];
  const lacking = names.filter(([name, use]) => use.test(source) && !declares(source, name));
  if (lacking.length === 0) return loaded;
  // On the first line, so that every line keeps its number.
  const declarations = lacking.map(([name, , value]) => `const ${name} = ${value};`).join("");
  return { ...loaded, source: declarations + source.replace(/^#!/, "//") };
};

function declares(source: string, name: string): boolean {
  return new RegExp(`\\b(const|let|var|function|import)\\s+(\\{[^}]*)?\\b${name}\\b`).test(source);
}

/** If no parent can import it, the error is the first one's. */
async function firstFound(
  parents: (string | undefined)[],
  from: (parent: string | undefined) => ResolveFnOutput | Promise<ResolveFnOutput>,
): Promise<ResolveFnOutput> {
  const errors: unknown[] = [];
  for (const parent of parents) {
    try {
      return await from(parent);
    } catch (error) {
      errors.push(error);
    }
  }
  throw errors[0];
}

function isOutsidePackages(url: string): boolean {
  return url.startsWith("file:") && !url.includes("/node_modules/");
}

function isTypeScript(url: string): boolean {
  return /\.tsx?$/.test(url);
}

/** Node's own test, for a file whose package.json has no "type". */
async function parsesAsCommonJs(url: string): Promise<boolean> {
  const source = await readFile(new URL(url), "utf8");
  try {
    compileFunction(source.replace(/^#!/, "//"));
    return true;
  } catch {
    return false;
  }
}
