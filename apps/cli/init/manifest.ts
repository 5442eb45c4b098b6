import { existsSync, readFileSync } from "node:fs";
import { basename, dirname, join, resolve } from "node:path";
import { z } from "zod";
import { SetupError } from "../../launcher/environment.ts";
import { packageRoot } from "../../launcher/package-root.ts";

const Table = z.record(z.string(), z.string()).optional();
const Manifest = z.looseObject({ scripts: Table, dependencies: Table, devDependencies: Table });
export type Manifest = z.infer<typeof Manifest>;

export function readManifest(folder: string): Manifest | undefined {
  const file = join(folder, "package.json");
  if (!existsSync(file)) return undefined;
  try {
    const fields: unknown = JSON.parse(new TextDecoder().decode(readFileSync(file)));
    // Parsing would put the keys in another order.
    return { ...z.looseObject({}).parse(fields), ...Manifest.parse(fields) };
  } catch (cause) {
    throw new SetupError(`${file} is not a valid package.json. Mend it, or choose another folder.`, { cause });
  }
}

/** `npm install` in an empty folder writes a package.json of dependencies alone, which is not yet a project. */
export function isProject(manifest: Manifest | undefined): boolean {
  return Object.keys(manifest ?? {}).some((field) => !/dependencies$/i.test(field));
}

/** Adds what the starter needs to a folder's package.json, and changes nothing that is there. */
export function completeManifest(folder: string, existing: Manifest | undefined, testFile: string): Manifest {
  const own = readManifest(packageRoot);
  const versions = { ...own?.dependencies, ...own?.devDependencies, taskfleet: installSource() };
  const listed = { ...existing?.dependencies, ...existing?.devDependencies };
  const missing = (...names: string[]) =>
    Object.fromEntries(Object.entries(versions).filter(([name]) => names.includes(name) && !(name in listed)));

  const name = basename(folder)
    .toLowerCase()
    .replace(/[^a-z0-9]+/g, "-")
    .replace(/^-|-$/g, "");
  // A package that has our name would import itself in place of us.
  const heading = { name: name && name !== "taskfleet" ? name : "agents", private: true, type: "module" };
  const scripts = { start: "taskfleet start", dev: "taskfleet start --watch", test: `tsx --test ${testFile}` };
  return {
    ...(isProject(existing) ? {} : heading),
    ...existing,
    scripts: { ...scripts, typecheck: "tsc", ...existing?.scripts },
    dependencies: { ...missing("taskfleet", "zod"), ...existing?.dependencies },
    devDependencies: { ...missing("@types/node", "tsx", "typescript"), ...existing?.devDependencies },
  };
}

/** Taskfleet is not on the npm registry, so a project gets it from wherever this copy came. */
function installSource(): string {
  const installer = dirname(dirname(packageRoot));
  const manifest = basename(dirname(packageRoot)) === "node_modules" ? readManifest(installer) : undefined;
  const source = manifest?.dependencies?.taskfleet ?? manifest?.devDependencies?.taskfleet ?? `file:${packageRoot}`;
  return source.startsWith("file:") ? `file:${resolve(installer, source.slice("file:".length))}` : source;
}
