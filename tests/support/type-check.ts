import { execFile } from "node:child_process";
import { mkdtemp, rm, symlink, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { stripVTControlCharacters } from "node:util";

export const root = fileURLToPath(new URL("../..", import.meta.url));

/**
 * Compiles these files, given by name, under the project's own options, and resolves with the compiler's errors. They
 * import `taskfleet` from its built declarations, as a user's code does, and a source file as `project/<path>`.
 */
export async function typeErrors(files: Record<string, string>): Promise<string> {
  const folder = await mkdtemp(join(tmpdir(), "taskfleet-types-"));
  const paths = {
    taskfleet: [join(root, "dist/sdk/index.d.ts")],
    "taskfleet/client": [join(root, "dist/sdk/client/index.d.ts")],
    "taskfleet/langgraph": [join(root, "dist/apps/launcher/config/langgraph-app.d.ts")],
    "taskfleet/testing": [join(root, "dist/apps/launcher/testing.d.ts")],
    "project/*": [join(root, "*")],
  };
  const compilerOptions = {
    noEmit: true,
    declaration: false,
    rewriteRelativeImportExtensions: false,
    allowImportingTsExtensions: true,
    rootDir: "/",
    paths,
  };
  const project = {
    ...files,
    "package.json": JSON.stringify({ type: "module" }),
    "tsconfig.json": JSON.stringify({ extends: join(root, "tsconfig.json"), compilerOptions, include: ["*.ts"] }),
  };
  try {
    await symlink(join(root, "node_modules"), join(folder, "node_modules"));
    for (const [name, text] of Object.entries(project)) await writeFile(join(folder, name), text);
    return await new Promise((resolve) => {
      execFile(join(root, "node_modules/.bin/tsc"), ["--pretty"], { cwd: folder }, (error, output) =>
        resolve(error ? stripVTControlCharacters(output) || error.message : ""),
      );
    });
  } finally {
    await rm(folder, { recursive: true });
  }
}
