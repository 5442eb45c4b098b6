import { mkdir, symlink, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { createAgent } from "langchain";
import { afterAll, expect, test } from "vitest";
import { flattenConfig } from "../../apps/launcher/config/flatten-config.ts";
import { loadSkills } from "../../workers/agent/tools/load-skills.ts";
import { startTestFleet } from "../support/fleet.ts";
import { startScriptedOpenAi } from "../support/scripted-openai.ts";
import { scratchFolder } from "../support/services.ts";

const SKILL = "---\nname: tea\ndescription: Brews tea, 泡茶\n---\n\nWarm the pot.\nThen pour.\n";

async function folderOf(files) {
  const folder = await scratchFolder();
  for (const [path, content] of Object.entries(files)) {
    await mkdir(dirname(join(folder, path)), { recursive: true });
    await writeFile(join(folder, path), content);
  }
  return folder;
}

const folder = await folderOf({
  "tea/SKILL.md": SKILL,
  "tea/scripts/timer.py": "print(180)",
  "tea/cup.png": Buffer.from([137, 80, 0, 1]),
  "tea/long.txt": "x".repeat(300_000),
  "tea/.notes": "hidden",
  "outside.txt": "not part of the skill",
});
await symlink(join(folder, "outside.txt"), join(folder, "tea/link.txt"));

const server = await startScriptedOpenAi();
const common = {
  description: "Makes drinks",
  skills: [folder],
  model: { name: "openai:scripted", baseUrl: server.url },
};
const fleet = await startTestFleet({
  agents: [
    { ...common, name: "instructed", instructions: "Help." },
    { ...common, name: "graph", graph: ({ model, tools }) => createAgent({ model, tools }) },
    { ...common, name: "function", run: (ctx) => ctx.skills()[0].read() },
  ],
});
afterAll(() => Promise.all([fleet.stop(), server.stop()]));
const ask = (agent) => fleet.client.submit({ agent, text: "Tea, please", wait: true });
const load = (given) => ({ calls: [{ name: "load_skill", arguments: given }] });

test.each(["instructed", "graph"])(
  "the %s agent's model sees a description, and loads the rest on need",
  async (agent) => {
    server.script([load({ name: "tea" }), load({ name: "tea", file: "scripts/timer.py" }), "Ready."]);
    expect((await ask(agent)).text).toBe("Ready.");
    const first = JSON.stringify(server.requests[0].body);
    expect(first).toContain("tea: Brews tea");
    expect(first).not.toContain("Warm the pot");
    expect(server.requests[2].results.map((result) => JSON.parse(result))).toEqual([
      { instructions: "Warm the pot.\nThen pour.", files: ["cup.png", "long.txt", "scripts/timer.py"] },
      { text: "print(180)" },
    ]);
  },
);

test("a function agent reads its own", async () => {
  expect((await ask("function")).text).toBe("Warm the pot.\nThen pour.");
});

test.each([
  [{ name: "coffee" }, /no skill "coffee". The skills are: tea/],
  [{ name: "tea", file: "../outside.txt" }, /has no file/],
  [{ name: "tea", file: "link.txt" }, /has no file/],
  [{ name: "tea", file: "cup.png" }, /not text/],
  [{ name: "tea", file: "long.txt" }, /over 262144 bytes/],
])("%j is refused", async (given, told) => {
  server.script([load(given), "Sorry."]);
  await ask("instructed");
  expect(server.requests[1].results[0]).toMatch(told);
});

test.each([
  ["a byte-order mark and CRLF", `\uFEFF${SKILL.replaceAll("\n", "\r\n")}`],
  ["UTF-16", Buffer.from(`\uFEFF${SKILL}`, "utf16le")],
  ["blank lines, trailing spaces and other fields", `\n${SKILL.replace("---\n", "--- \nlicense: MIT\n")}`],
])("a SKILL.md with %s reads the same", async (_, content) => {
  const [skill] = loadSkills({ skills: [await folderOf({ "SKILL.md": content })] });
  expect([skill.name, skill.description, await skill.read()]).toEqual([
    "tea",
    "Brews tea, 泡茶",
    "Warm the pot.\nThen pour.",
  ]);
});

test.each([
  [{ "README.md": "Hello" }, /has no skill at/],
  [{ "SKILL.md": "# Tea" }, /SKILL.md: it must begin with a name and a description/],
  [{ "SKILL.md": SKILL.replace("Brews", "Use when: brewing") }, /SKILL.md: its header is not YAML.*Put quotes/],
  [{ "SKILL.md": SKILL.replace("name: tea", "name: Green Tea") }, /SKILL.md: name: Expected 1 to 64/],
  [{ "a/SKILL.md": SKILL, "b/SKILL.md": SKILL }, /two skills named "tea"/],
])("%j stops the start", async (files, message) => {
  const agents = [{ name: "drinks", description: "Drinks", instructions: "Help.", skills: [await folderOf(files)] }];
  expect(() => flattenConfig({ agents })).toThrow(message);
});
