import { mkdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { expect, test } from "vitest";
import { projectFolder, runCommand } from "../support/processes.ts";
import { createServices, queryOnce } from "../support/services.ts";

test("a CommonJS project's TypeScript loads with no build, on the fleet's own copies of its libraries", async ({
  onTestFinished,
}) => {
  const cwd = await projectFolder({
    "package.json": "{}",
    ".env": "GREETING=from-env",
    "agent.ts": `
      import { HumanMessage } from "@langchain/core/messages";
      import { defineAgent } from "taskfleet";
      enum Name { Mine = "mine" }
      export const mine = defineAgent({
        name: Name.Mine, description: new HumanMessage(process.env.GREETING as string).text, run: () => "",
      });`,
    "taskfleet.config.ts": `import "zod"; import { mine } from "./agent"; export default { agents: [mine] };`,
  });
  for (const name of ["taskfleet", "@langchain/core"]) {
    await mkdir(join(cwd, "node_modules", name), { recursive: true });
    for (const file of ["index.js", "messages.js"])
      await writeFile(join(cwd, "node_modules", name, file), 'throw new Error("a second copy was loaded")');
  }
  const services = await createServices();
  onTestFinished(() => services.stop());

  expect(await runCommand(["migrate"], { cwd, services })).toMatchObject({ code: 0, stderr: "" });
  expect(
    await queryOnce(services.databaseUrl, "select name, info->>'description' as text from taskfleet.agents"),
  ).toEqual([{ name: "mine", text: "from-env" }]);
});

test.concurrent.for([
  ["a syntax error", "export const agent = {\n  name: ,\n};", /^agent\.ts:2:\d+: Unexpected ","/],
  ["a throw", '\nthrow new Error("no licence");\nexport const agent = {};', /^agent\.ts:2:\d+: no licence/],
  ["a missing package", 'import "absent";\nexport const agent = {};', /Cannot find package 'absent'.*Install it/],
] as const)("%s in the project's code is one line that names the place", async ([, code, line], { expect }) => {
  const config = 'import { agent } from "./agent.ts";\nexport default { agents: [agent] };';
  const cwd = await projectFolder({ "agent.ts": code, "taskfleet.config.ts": config });
  const { code: status, stderr } = await runCommand(["migrate"], { cwd });

  expect(status).toBe(1);
  expect(stderr.trimEnd().split("\n")).toEqual([expect.stringMatching(line)]);
});
