// A module hook, which Node runs for every import once a config is loaded.
import type { InitializeHook, ResolveHook } from "node:module";
import type { MessagePort } from "node:worker_threads";

/** A second copy of one of these, from the project's own node_modules, would have classes that ours does not know. */
const sharedPackages = /^(taskfleet|langchain|@langchain\/(core|langgraph|langgraph-checkpoint))(\/|$)/;

/** The config, and each file that it imports from outside node_modules, at any depth. */
const projectFiles = new Set<string | undefined>();
let report: MessagePort | undefined;

export const initialize: InitializeHook<{ configUrl: string; port: MessagePort }> = ({ configUrl, port }) => {
  projectFiles.add(configUrl);
  report = port;
};

export const resolve: ResolveHook = async (specifier, context, next) => {
  const asTaskfleet = { ...context, parentURL: import.meta.url };
  if (sharedPackages.test(specifier)) return next(specifier, asTaskfleet);

  let resolved;
  try {
    resolved = await next(specifier, context);
  } catch (error) {
    // Copies of zod 4 work together, so ours is only for a project that has none yet.
    if (specifier === "zod") return next(specifier, asTaskfleet);
    throw error;
  }
  const isProjectFile = resolved.url.startsWith("file:") && !resolved.url.includes("/node_modules/");
  if (isProjectFile && projectFiles.has(context.parentURL)) {
    projectFiles.add(resolved.url);
    report?.postMessage(resolved.url);
  }
  // As CommonJS, the project's TypeScript would go round this hook, and load second copies of LangChain and zod too.
  return isProjectFile && /\.tsx?$/.test(resolved.url) ? { ...resolved, format: "module" } : resolved;
};
