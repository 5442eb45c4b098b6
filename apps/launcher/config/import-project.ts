// Imports a project's code with no build step. Node keeps module hooks for the life of the process, and so the state
// here is the process's too.
import { realpathSync } from "node:fs";
import Module, { register } from "node:module";
import { extname, relative } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";
import { MessageChannel, receiveMessageOnPort, type MessagePort } from "node:worker_threads";
import { SetupError } from "../../../shared/errors.ts";
import { createLog } from "../../../shared/log.ts";
import { readSettings } from "../../../shared/settings/index.ts";
import { hookRequire } from "./require-hook.ts";
import { otherVersions } from "./shared-packages.ts";
import { resolve as resolveAlias, tsconfigOf } from "./tsconfig-paths.ts";

const files = new Set<string>();
const warnings = new Set<string>();
let hooks: Promise<MessagePort> | undefined;

/** A failure is a SetupError that names its place. */
export async function importProjectFile(file: string): Promise<Record<string, unknown>> {
  const path = addToBuild(file);
  const versions = otherVersions(path);
  const older = versions.filter(({ theirs }) => theirs.startsWith("0."));
  if (older.length > 0) {
    warnOfProject(`${describeVersions(older)} Code that uses what their version 1 removed will fail.`);
    await import("./older-langchain.ts");
  }
  await (hooks ??= installHooks(path));
  try {
    // oxlint-disable-next-line typescript/no-unsafe-return -- a module is an object of its exports
    return await import(pathToFileURL(path).href);
  } catch (cause) {
    if (cause instanceof SetupError) throw cause;
    const blamed = /langchain|is not a (function|constructor)/.test(String(cause)) && versions.length > 0;
    throw new SetupError(`${explain(cause, file)}${blamed ? `\n${describeVersions(versions)}` : ""}`, { cause });
  }
}

/** Gives the file's real path. */
export function addToBuild(file: string): string {
  const path = realpathSync(file);
  files.add(path);
  return path;
}

/** All that has been imported so far from outside node_modules, at any depth. */
export async function projectFiles(): Promise<string[]> {
  const reports = await hooks;
  for (let report; (report = reports && receiveMessageOnPort(reports));)
    files.add(fileURLToPath(String(report.message)));
  return [...files];
}

/** Each warning is given once, however many of the project's files it is true of. */
export function warnOfProject(message: string): void {
  if (!warnings.has(message)) createLog(readSettings(process.env).logLevel).warn(message);
  warnings.add(message);
}

async function installHooks(entry: string): Promise<MessagePort> {
  const tsx = await import("tsx/esm/api");
  const { port1: reports, port2: port } = new MessageChannel();
  // Ours goes first, so that tsx takes a file's format from it.
  register(`./resolve-hook${extname(import.meta.url)}`, import.meta.url, {
    data: { importer: import.meta.url, port },
    transferList: [port],
  });
  // tsx takes its compiler options, such as those for decorators, from one tsconfig. Its own setting names that for all files.
  const isNamed = Boolean(process.env.TSX_TSCONFIG_PATH);
  const tsconfig = isNamed ? undefined : tsconfigOf(entry);
  tsx.register({ tsconfig: tsconfig && "config" in tsconfig ? tsconfig.path : undefined });
  if (!isNamed) hookAliases();
  hookRequire((file) => files.add(file));
  return reports;
}

/** The last hook to be registered runs first, but only after any synchronous ones, which tsx uses on a newer Node. */
function hookAliases(): void {
  const registerHooks: unknown = Reflect.get(Module, "registerHooks");
  if (typeof registerHooks === "function") Reflect.apply(registerHooks, Module, [{ resolve: resolveAlias }]);
  else register(`./tsconfig-paths${extname(import.meta.url)}`, import.meta.url);
}

function describeVersions(versions: ReturnType<typeof otherVersions>): string {
  const theirs = versions.map((each) => `${each.name} ${each.theirs}`).join(", ");
  return `The project has ${theirs}, but runs on Taskfleet's own ${versions.map(({ ours }) => ours).join(", ")}.`;
}

/** Gives `file:line:column: problem`, at the place in the project's own code that is nearest to the failure. */
function explain(error: unknown, entry: string): string {
  if (!(error instanceof Error)) return `${relative(".", entry)} threw ${String(error)}`;
  const syntax = /^(.+?)(:\d+:\d+): ERROR: (.+)$/m.exec(error.message);
  if (syntax) return `${relative(".", syntax[1] ?? "")}${syntax[2]}: ${syntax[3]}`;

  const frames = [...(error.stack ?? "").matchAll(/(?:^|\(|at (?:async )?)((?:file:\/\/)?\/.+?)((?::\d+){1,2})\)?$/gm)];
  const own = frames.find(([, path = ""]) => !path.includes("/node_modules/") && !path.includes("/dist/"));
  const [, path = entry, position = ""] = own ?? [];
  const hint = error.message.startsWith("Cannot find package") ? adviceOnPackage(error.message) : "";
  return `${relative(".", path.startsWith("file:") ? fileURLToPath(path) : path)}${position}: ${error.message}${hint}`;
}

function adviceOnPackage(message: string): string {
  const importer = / imported from (.+)$/.exec(message)?.[1];
  const tsconfig = importer === undefined ? undefined : tsconfigOf(importer);
  if (!tsconfig || "config" in tsconfig) return ". Install it with npm.";
  return `. Install it with npm. If it is one of the "paths" of ${relative(".", tsconfig.path)}, mend that: ${tsconfig.fault}`;
}
