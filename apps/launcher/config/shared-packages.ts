// The packages of which a project gets Taskfleet's copy, whatever it has installed.
import { existsSync, readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";

/** A second copy of one of these, from the project's own node_modules, would have classes that ours does not know. */
export const SHARED_PACKAGE = /^(taskfleet|langchain|@langchain\/(core|langgraph|langgraph-checkpoint))(\/|$)/;

/** LangChain's packages that are installed for this file in a version other than the one that it gets. */
export function otherVersions(file: string): { name: string; theirs: string; ours: string }[] {
  return ["@langchain/core", "@langchain/langgraph", "langchain"].flatMap((name) => {
    const [theirs, ours] = [file, import.meta.url].map((from) => installedVersion(name, from));
    return theirs && ours && theirs !== ours ? { name, theirs, ours } : [];
  });
}

/** Older versions do not all export their package.json. */
function installedVersion(name: string, from: string): string | undefined {
  const folders = createRequire(from).resolve.paths(name) ?? [];
  const manifest = folders.map((folder) => join(folder, name, "package.json")).find((file) => existsSync(file));
  return manifest && /"version"\s*:\s*"([^"]+)"/.exec(readFileSync(manifest, "utf8"))?.[1];
}
