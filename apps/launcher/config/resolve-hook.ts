// A module hook, which Node runs for every import once a config is loaded.
import type { ResolveHook } from "node:module";

export const resolve: ResolveHook = async (specifier, context, next) => {
  const asTaskfleet = { ...context, parentURL: import.meta.url };
  // A second copy, from the project's own node_modules, would have error classes that this one does not know.
  if (/^taskfleet(\/|$)/.test(specifier)) return next(specifier, asTaskfleet);

  let resolved;
  try {
    resolved = await next(specifier, context);
  } catch (error) {
    // Every tool needs zod, so a new project can start before its first `npm install`.
    if (specifier === "zod") return next(specifier, asTaskfleet);
    throw error;
  }
  // As CommonJS, the project's TypeScript would go round this hook, and load second copies of LangChain and zod too.
  const isProjectTypeScript = /^file:.*\.tsx?$/.test(resolved.url) && !resolved.url.includes("/node_modules/");
  return isProjectTypeScript ? { ...resolved, format: "module" } : resolved;
};
