import { createHash } from "node:crypto";
import { existsSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { dirname, join } from "node:path";

const LOCK_FILES = ["package-lock.json", "npm-shrinkwrap.json", "pnpm-lock.yaml", "yarn.lock", "bun.lock", "bun.lockb"];

/** Names a project's code by its content alone, so that every machine that has the same code agrees on the name. */
export async function hashBuild(loadedFiles: string[]): Promise<string> {
  const folders = [...new Set(loadedFiles.map((file) => dirname(file)))];
  const files = [...loadedFiles, ...new Set(folders.flatMap(lockFilesFor))];
  const digests = await Promise.all(files.map(async (file) => sha256(await readFile(file))));
  return sha256(digests.toSorted().join()).slice(0, 12);
}

/** In a workspace, the lock file is further up. */
function lockFilesFor(folder: string): string[] {
  const found = LOCK_FILES.map((name) => join(folder, name)).filter((file) => existsSync(file));
  return found.length > 0 || dirname(folder) === folder ? found : lockFilesFor(dirname(folder));
}

function sha256(content: string | Buffer): string {
  return createHash("sha256").update(content).digest("hex");
}
