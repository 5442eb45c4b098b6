import { execFileSync } from "node:child_process";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { TestProject } from "vitest/node";

declare module "vitest" {
  interface ProvidedContext {
    /** The programs that run the other implementations. */
    interop: { node: string; python: string };
  }
}

const here = import.meta.dirname;
const cache = join(here, "..", "..", "node_modules", ".cache", "interop");

/** Installs what is missing. It needs Python 3.10+, and either Node 22.19+ or micromamba. */
export default function install(project: TestProject) {
  whenChanged("package-lock.json", join(here, "node_modules"), () => {
    run("npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error");
  });
  const venv = join(cache, "venv");
  const python = join(venv, "bin", "python");
  whenChanged("requirements.txt", venv, () => {
    run("python3", "-m", "venv", "--clear", venv);
    run(python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "-r", "requirements.txt");
  });
  project.provide("interop", { node: recentNode(), python });
}

/** The conformance package and the Inspector need a later Node than Taskfleet does. */
function recentNode(): string {
  if (process.versions.node.localeCompare("22.19", "en", { numeric: true }) >= 0) return process.execPath;
  const prefix = join(cache, "node");
  const node = join(prefix, "bin", "node");
  if (!existsSync(node)) {
    run(
      "micromamba",
      "create",
      "--yes",
      "--quiet",
      "-p",
      prefix,
      "--override-channels",
      "-c",
      "conda-forge",
      "nodejs=24",
    );
  }
  return node;
}

function whenChanged(listFile: string, folder: string, action: () => void) {
  const list = readFileSync(join(here, listFile), "utf8");
  const stamp = join(folder, ".installed-from");
  if (existsSync(stamp) && readFileSync(stamp, "utf8") === list) return;
  action();
  writeFileSync(stamp, list);
}

function run(program: string, ...args: string[]) {
  execFileSync(program, args, { cwd: here, stdio: "inherit" });
}
