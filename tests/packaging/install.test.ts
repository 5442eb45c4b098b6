import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { chmod, cp, mkdir, mkdtemp, readFile, rm, symlink } from "node:fs/promises";
import { tmpdir } from "node:os";
import { basename, delimiter, join } from "node:path";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { neutralEnvironment } from "../../apps/launcher/role-process.ts";
import { startLocalServices } from "../../apps/launcher/services/local-services.ts";
import { runProgram } from "../support/processes.ts";
import { queryOnce } from "../support/services.ts";

const pathFolders = process.env.PATH!.split(delimiter);
// `npm run` puts this checkout's programs on the PATH, and a user would not have them.
const env = { PATH: pathFolders.filter((folder) => !folder.includes("node_modules")).join(delimiter) };
let root, repository;

async function run(cwd, ...[program, ...args]: string[]) {
  const { code, stdout, stderr } = await runProgram(program!, args, { cwd, env });
  expect(code, `${program} ${args.join(" ")}\n${stdout}${stderr}`).toBe(0);
  return stdout;
}

beforeAll(async () => {
  root = await mkdtemp(join(tmpdir(), "taskfleet-package-"));
  // A repository of the files as they are now, committed or not.
  repository = join(root, "repository");
  const files = (await run(".", "git", "ls-files", "-z", "--cached", "--others", "--exclude-standard")).split("\0");
  for (const file of files.filter(existsSync)) await cp(file, join(repository, file));
  await run(repository, "git", "init", "--quiet");
  await run(repository, "git", "add", ".");
  await run(
    repository,
    "git",
    "-c",
    "user.name=test",
    "-c",
    "user.email=test@example.com",
    "commit",
    "-qm",
    "Snapshot",
  );
});
afterAll(() => rm(root, { recursive: true, force: true }));

/** Runs `npm start`, sends the curl line that it prints, presses Ctrl-C, and gives the task. */
async function tryStart(cwd) {
  const ports = { PORT: "0", TASKFLEET_TOOLS_PORT: "0" };
  const npm = spawn("npm", ["start"], { cwd, env: { ...neutralEnvironment(), ...env, ...ports }, detached: true });
  const closed = once(npm, "close");
  let output = "";
  for (const stream of [npm.stdout, npm.stderr]) stream.on("data", (text) => (output += text));
  try {
    await expect.poll(() => /curl .*\n/.test(output) || npm.exitCode !== null, { timeout: 300_000 }).toBe(true);
    expect(output).toMatch(/Model +offline/);
    const page = await fetch(/Console +(\S+)/.exec(output)![1]!);
    expect(await page.text()).toContain("./assets/index-");
    return JSON.parse(await run(cwd, "sh", "-c", /curl .*/.exec(output)![0]));
  } finally {
    if (npm.exitCode === null) process.kill(-npm.pid!, "SIGINT");
    await closed;
  }
}

async function checkNewProject(name, source) {
  const project = join(root, name);
  await mkdir(project);
  await run(project, "npm", "install", "--prefix", ".", source);
  await run(project, "npx", "--no", "taskfleet", "init");
  await run(project, "npm", "install");

  expect(await tryStart(project)).toMatchObject({ agent: "notes", text: expect.stringMatching(/^Saved: /) });
  expect(await run(project, "npm", "test")).toMatch(/pass 1\b/);
  await run(project, "npm", "run", "typecheck");
  const entries = ["taskfleet", "taskfleet/client", "taskfleet/bundled", "taskfleet/langgraph", "taskfleet/testing"];
  await run(project, "node", "--input-type=module", "-e", entries.map((entry) => `import "${entry}";`).join(""));
}

test("in a fresh clone, npm start sets itself up and serves, and its packed tarball makes a working project", async () => {
  const clone = join(root, "clone");
  await run(root, "git", "clone", "--quiet", repository, clone);
  expect(await tryStart(clone)).toMatchObject({ state: "completed", text: expect.stringContaining("Alice Johnson") });

  const tarball = (await run(clone, "npm", "pack", "--silent")).trim();
  await checkNewProject("from-tarball", join(clone, tarball));
});

test("a git URL makes a working project", async () => {
  await checkNewProject("from-git", `git+file://${repository}`);

  const { dependencies } = JSON.parse(await readFile(join(root, "from-git", "package.json"), "utf8"));
  expect(dependencies.taskfleet).toBe(`git+file://${repository}`);
});

const installer = ["micromamba", "mamba", "conda"]
  .flatMap((name) => pathFolders.map((folder) => join(folder, name)))
  .find(existsSync);

test("with no servers on the machine, conda-forge supplies them, with pgvector", async () => {
  expect(installer, "this test needs micromamba, mamba or conda").toBeDefined();
  const bin = join(root, "bin");
  await mkdir(bin);
  await symlink(installer!, join(bin, basename(installer!)));
  // For root, another account runs Postgres from here.
  await chmod(root, 0o755);

  const machine = { folders: [bin], cacheDir: join(root, "cache") };
  const services = await startLocalServices({ dataDir: join(root, "data"), machine });
  onTestFinished(() => services.stop());
  await queryOnce(services.databaseUrl, "create extension vector");

  expect(await queryOnce(services.databaseUrl, "select '[3,4]'::vector <-> '[0,0]' as far")).toEqual([{ far: 5 }]);
});
