import Module from "node:module";
import { isAbsolute, sep } from "node:path";
import { fileURLToPath } from "node:url";
import { SHARED_PACKAGE } from "./shared-packages.ts";

/** Node 20 has no public hook for `require`, and loaders such as tsx all replace this function. */
const RESOLVER = "_resolveFilename";

/**
 * Does for CommonJS what resolve-hook.ts does for imports. A shared package is our ES module, which Node can require, and
 * not its CommonJS build, which would be a second copy.
 */
export function hookRequire(onProjectFile: (file: string) => void): void {
  const next: unknown = Reflect.get(Module, RESOLVER);
  if (typeof next !== "function") return;
  Reflect.set(Module, RESOLVER, (request: string, ...rest: unknown[]): unknown => {
    const file: unknown = ourCopyOf(request) ?? Reflect.apply(next, Module, [request, ...rest]);
    const isOutside = typeof file === "string" && isAbsolute(file) && !file.includes(`${sep}node_modules${sep}`);
    if (isOutside && !SHARED_PACKAGE.test(request)) onProjectFile(file);
    return file;
  });
}

function ourCopyOf(request: string): string | undefined {
  try {
    return SHARED_PACKAGE.test(request) ? fileURLToPath(import.meta.resolve(request)) : undefined;
  } catch {
    // Node then looks in the usual places, and words the error if it is not there either.
    return undefined;
  }
}
