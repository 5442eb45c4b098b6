import { readdir, readFile } from "node:fs/promises";
import { join } from "node:path";
import { expect, test } from "vitest";
import { projectFolder, runCommand } from "../support/processes.ts";

const manifestIn = async (folder) => JSON.parse(await readFile(join(folder, "package.json"), "utf8"));

test("init writes a project that depends on this copy of Taskfleet, not on a registry's", async () => {
  const cwd = await projectFolder({});
  const { code, stdout } = await runCommand(["init", "My Agents"], { cwd });

  expect(code).toBe(0);
  expect(stdout).toContain("cd 'My Agents'");
  expect(await readdir(join(cwd, "My Agents"))).toEqual(
    expect.arrayContaining(["taskfleet.config.ts", "notes.ts", "notes.test.ts", "tsconfig.json", ".env.example"]),
  );
  expect(await manifestIn(join(cwd, "My Agents"))).toMatchObject({
    name: "my-agents",
    type: "module",
    dependencies: { taskfleet: `file:${process.cwd()}` },
  });
});

test("init adds to a CommonJS project and changes nothing that it had", async () => {
  const own = { name: "shop", scripts: { start: "node shop.js" }, devDependencies: { zod: "4.1.0" } };
  const cwd = await projectFolder({ "package.json": `\uFEFF${JSON.stringify(own)}`, "tsconfig.json": "// mine" });
  await runCommand(["init"], { cwd });

  const manifest = await manifestIn(cwd);
  expect(manifest).toMatchObject(own);
  expect(manifest).not.toHaveProperty("type");
  expect(Object.keys(manifest.dependencies)).toEqual(["taskfleet"]);
  expect(await readFile(join(cwd, "tsconfig.json"), "utf8")).toBe("// mine");
  expect(await readFile(join(cwd, "taskfleet.config.mts"), "utf8")).toContain('"./notes.mts"');
});

test.for([
  ["notes.ts", "notes.ts exists, so nothing was written"],
  ["taskfleet.config.js", "taskfleet.config.js exists, so nothing was written"],
  ["package.json", "package.json is not a valid package.json"],
])("init writes nothing beside a %s that it cannot keep", async ([name, message]) => {
  const cwd = await projectFolder({ [name!]: "mine" });

  expect(await runCommand(["init"], { cwd })).toMatchObject({ code: 1, stderr: expect.stringContaining(message!) });
  expect(await readdir(cwd)).toEqual([name]);
});
