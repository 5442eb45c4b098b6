// A module hook, which Node runs for every import once a config is loaded.
import type { ResolveHook } from "node:module";

/** A second copy of one of these, from the project's own node_modules, would have classes that ours does not know. */
const sharedPackages = /^(taskfleet|langchain|@langchain\/(core|langgraph|langgraph-checkpoint))(\/|$)/;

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
  // As CommonJS, the project's TypeScript would go round this hook, and load second copies of LangChain and zod too.
  const isProjectTypeScript = /^file:.*\.tsx?$/.test(resolved.url) && !resolved.url.includes("/node_modules/");
  return isProjectTypeScript ? { ...resolved, format: "module" } : resolved;
};
