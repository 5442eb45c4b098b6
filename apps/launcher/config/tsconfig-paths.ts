// tsx follows the `paths` of one tsconfig.json, and each package of a monorepo has its own. This hook goes before tsx, and
// gives an alias the meaning that it has for the file which imports it.
import type { ResolveHook } from "node:module";
import { dirname, join, resolve as resolvePath, sep } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";
import { createFilesMatcher, createPathsMatcher, findTsconfig, parseTsconfig, type TsConfigResult } from "get-tsconfig";
import { messageOf } from "../../../shared/errors.ts";
import { isFile } from "./find-config.ts";
import { SHARED_PACKAGE } from "./shared-packages.ts";

type Tsconfig = TsConfigResult | { path: string; fault: string };

const IN_PACKAGES = `${sep}node_modules${sep}`;
const EXTENSIONS = [".ts", ".tsx", ".js", ".jsx", ".json"];
const parsed = new Map<string, Tsconfig>();

/** It awaits nothing, so it also serves as one of Node's synchronous hooks. */
export const resolve: ResolveHook = (specifier, context, next) => {
  const { parentURL, conditions } = context;
  const mayBeAlias = !/^(\.|\/|node:|file:|data:)/.test(specifier) && !SHARED_PACKAGE.test(specifier);
  const isImport = parentURL?.startsWith("file:") && conditions.includes("import");
  const file = mayBeAlias && isImport && parentURL ? aliased(specifier, fileURLToPath(parentURL)) : undefined;
  return next(file ? pathToFileURL(file).href : specifier, context);
};

/** The tsconfig that TypeScript would compile this file by, or why it cannot be read. */
export function tsconfigOf(file: string): Tsconfig | undefined {
  const path = findTsconfig(dirname(file));
  const nearest = path === undefined ? undefined : read(path);
  if (!nearest || "fault" in nearest || !nearest.config.references || createFilesMatcher(nearest)(file)) return nearest;
  // It may only list others, such as tsconfig.app.json.
  const others = nearest.config.references.map((reference) => {
    const target = resolvePath(dirname(nearest.path), reference.path);
    return read(isFile(target) ? target : join(target, "tsconfig.json"));
  });
  return others.find((other) => "config" in other && createFilesMatcher(other)(file)) ?? nearest;
}

function read(path: string): Tsconfig {
  let tsconfig = parsed.get(path);
  try {
    tsconfig ??= { path, config: parseTsconfig(path) };
  } catch (error) {
    // What it extends is often a development dependency, and most projects run without it.
    tsconfig = { path, fault: messageOf(error) };
  }
  parsed.set(path, tsconfig);
  return tsconfig;
}

/** The current folder's tsconfig comes second, since a monorepo may keep its aliases at the root. */
function aliased(specifier: string, importer: string): string | undefined {
  if (importer.includes(IN_PACKAGES)) return undefined;
  return [importer, resolvePath("index.ts")]
    .map(tsconfigOf)
    .flatMap((tsconfig) => (tsconfig && "config" in tsconfig && createPathsMatcher(tsconfig)?.(specifier)) || [])
    .filter((target) => !target.includes(IN_PACKAGES))
    .flatMap(spellingsOf)
    .find(isFile);
}

function spellingsOf(path: string): string[] {
  const sources = [path.replace(/\.([cm]?)js(x?)$/, ".$1ts$2"), path.replace(/\.js$/, ".tsx"), path];
  return [...sources, ...[path, join(path, "index")].flatMap((stem) => EXTENSIONS.map((ending) => stem + ending))];
}
