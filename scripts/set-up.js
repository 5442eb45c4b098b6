// Brings a checkout up to date: the dependencies, then the servers and the console in dist/.
// Each step is skipped while its inputs are unchanged.
// Plain JavaScript with no imports from node_modules, because it runs before anything is installed.
import { spawn } from "node:child_process";
import { createHash } from "node:crypto";
import { once } from "node:events";
import { existsSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

process.chdir(fileURLToPath(new URL("..", import.meta.url)));

// npm runs this as `prepare`, once it has installed the dependencies itself.
const justInstalled = process.env.npm_lifecycle_event === "prepare" && existsSync("node_modules/typescript");

await step("node_modules/.taskfleet-installed", ["package-lock.json"], async () => {
  if (justInstalled) return;
  console.error("Installing dependencies...");
  // With its scripts on, npm would run this file again as `prepare`.
  await run("npm install --include=dev --ignore-scripts --no-save --no-audit --no-fund --no-dry-run --loglevel=error");
});

const sources = JSON.parse(readFileSync("tsconfig.json", "utf8")).include.filter(existsSync).flatMap(filesUnder);
const consoleSources = filesUnder("apps/console");
const serverSources = sources.filter((file) => !consoleSources.includes(file));

await Promise.all([
  step("dist/.built", ["package-lock.json", "tsconfig.json", ...serverSources], () => {
    const stale = existsSync("dist") ? readdirSync("dist").filter((name) => name !== "console") : [];
    for (const name of stale) rmSync(join("dist", name), { recursive: true });
    return run("npm run --silent build:server");
  }),
  step("dist/console/.built", ["package-lock.json", ...consoleSources, ...filesUnder("sdk/client")], () =>
    run("npm run --silent build:console"),
  ),
]);

async function step(stampFile, inputs, action) {
  const hash = createHash("sha256");
  for (const file of inputs) hash.update(file).update(readFileSync(file));
  const stamp = hash.digest("hex");
  if (existsSync(stampFile) && readFileSync(stampFile, "utf8") === stamp) return;
  await action();
  writeFileSync(stampFile, stamp);
}

function filesUnder(folder) {
  return readdirSync(folder, { recursive: true, encoding: "utf8" })
    .map((name) => join(folder, name))
    .filter((path) => statSync(path).isFile())
    .toSorted();
}

/** Its output goes to stderr, because stdout belongs to the command that the set-up is for. */
async function run(command) {
  const [status] = await once(spawn(command, { shell: true, stdio: ["ignore", 2, 2] }), "exit");
  if (status !== 0) process.exit(status ?? 1);
}
