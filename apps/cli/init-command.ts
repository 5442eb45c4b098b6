import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { basename, dirname, join, relative, resolve } from "node:path";
import { z } from "zod";
import { CONFIG_NAMES, LANGGRAPH_FILE } from "../launcher/config/find-config.ts";
import { SetupError } from "../launcher/environment.ts";
import { packageRoot } from "../launcher/package-root.ts";
import { printJson, shellWord, type Output } from "./client/print.ts";

const starterFiles = ["taskfleet.config", "notes", "notes.test"];

const tsconfig = {
  compilerOptions: {
    target: "es2023",
    module: "nodenext",
    types: ["node"],
    strict: true,
    noEmit: true,
    allowImportingTsExtensions: true,
    skipLibCheck: true,
  },
};

const appConfig = `import { defineConfig } from "taskfleet";
import { loadLangGraphApp } from "taskfleet/langgraph";

// Give a graph options under its id, such as { agent: { budget: { costUsd: 1 } } }.
const app = await loadLangGraphApp(new URL("${LANGGRAPH_FILE}", import.meta.url), {});

export default defineConfig({ include: [app] });
`;

/**
 * Copies examples/starter into a folder, with what a project needs round it. It overwrites no file but package.json. A
 * LangGraph app gets only a config that keeps its graphs, which the starter's would take out of the fleet.
 */
export function initCommand(dir: string, output: Output): void {
  const folder = resolve(dir);
  const existing = readManifest(folder);
  // In a CommonJS project, only this extension makes a file an ES module.
  const extension = isProject(existing) && existing?.type !== "module" ? "mts" : "ts";
  const isApp = existsSync(join(folder, LANGGRAPH_FILE));
  const code = isApp
    ? [{ name: `taskfleet.config.${extension}`, text: appConfig }]
    : starterFiles.map((name) => ({
        name: `${name}.${extension}`,
        text: ownFile(`examples/starter/${name}.ts`).replaceAll('.ts"', `.${extension}"`),
      }));
  const taken = [...CONFIG_NAMES, ...code.map(({ name }) => name)].find((name) => existsSync(join(folder, name)));
  if (taken) throw new SetupError(`${join(dir, taken)} exists, so nothing was written. Choose another folder.`);

  const surroundings = [
    { name: "tsconfig.json", text: json(tsconfig) },
    { name: ".env.example", text: ownFile(".env.example") },
    { name: ".gitignore", text: "node_modules\n.env\n" },
  ].filter(({ name }) => !existsSync(join(folder, name)));
  const manifest = { name: "package.json", text: json(completeManifest(folder, existing, `*.test.${extension}`)) };
  const files = isApp ? code : [...code, ...surroundings, manifest];
  try {
    mkdirSync(folder, { recursive: true });
    for (const { name, text } of files) writeFileSync(join(folder, name), text);
  } catch (cause) {
    throw new SetupError(`Cannot write the project (${String(cause)}). Choose another folder.`, { cause });
  }

  if (output.json) return printJson({ folder, files: files.map(({ name }) => name) });
  const starterSteps = [
    "npm install",
    existing?.scripts?.dev ? "npx taskfleet start --watch" : "npm run dev",
    existing?.scripts?.test ? `npx tsx --test notes.test.${extension}` : "npm test",
  ];
  const steps = [
    ...(relative(".", folder) ? [`cd ${shellWord(dir)}`] : []),
    ...(isApp ? ["npx taskfleet start --watch"] : starterSteps),
  ];
  console.log(`Wrote ${files.map(({ name }) => name).join(", ")}\n\nNext:\n\n  ${steps.join("\n  ")}\n`);
}

function ownFile(path: string): string {
  return readFileSync(join(packageRoot, path), "utf8");
}

function json(value: object): string {
  return `${JSON.stringify(value, null, 2)}\n`;
}

const Table = z.record(z.string(), z.string()).optional();
const Manifest = z.looseObject({ scripts: Table, dependencies: Table, devDependencies: Table });
type Manifest = z.infer<typeof Manifest>;

function readManifest(folder: string): Manifest | undefined {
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
function isProject(manifest: Manifest | undefined): boolean {
  return Object.keys(manifest ?? {}).some((field) => !/dependencies$/i.test(field));
}

/** Adds what the starter needs to a folder's package.json, and changes nothing that is there. */
function completeManifest(folder: string, existing: Manifest | undefined, testFile: string): Manifest {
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
