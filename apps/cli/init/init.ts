import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join, relative, resolve } from "node:path";
import { CONFIG_NAMES } from "../../launcher/config/load-config.ts";
import { SetupError } from "../../launcher/environment.ts";
import { packageRoot } from "../../launcher/package-root.ts";
import { printJson, type Output } from "../client/print.ts";
import { shellWord } from "../shell-word.ts";
import { completeManifest, isProject, readManifest } from "./manifest.ts";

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

/** Copies examples/starter into a folder, with what a project needs round it. It overwrites no file but package.json. */
export function initCommand(dir: string, output: Output): void {
  const folder = resolve(dir);
  const existing = readManifest(folder);
  // In a CommonJS project, only this extension makes a file an ES module.
  const extension = isProject(existing) && existing?.type !== "module" ? "mts" : "ts";
  const code = starterFiles.map((name) => ({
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
  const files = [...code, ...surroundings, manifest];
  try {
    mkdirSync(folder, { recursive: true });
    for (const { name, text } of files) writeFileSync(join(folder, name), text);
  } catch (cause) {
    throw new SetupError(`Cannot write the project (${String(cause)}). Choose another folder.`, { cause });
  }

  if (output.json) return printJson({ folder, files: files.map(({ name }) => name) });
  const steps = [
    ...(relative(".", folder) ? [`cd ${shellWord(dir)}`] : []),
    "npm install",
    existing?.scripts?.dev ? "npx taskfleet start --watch" : "npm run dev",
    existing?.scripts?.test ? `npx tsx --test notes.test.${extension}` : "npm test",
  ];
  console.log(`Wrote ${files.map(({ name }) => name).join(", ")}\n\nNext:\n\n  ${steps.join("\n  ")}\n`);
}

function ownFile(path: string): string {
  return readFileSync(join(packageRoot, path), "utf8");
}

function json(value: object): string {
  return `${JSON.stringify(value, null, 2)}\n`;
}
