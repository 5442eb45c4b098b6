import { expect, test } from "vitest";
import { z } from "zod";
import { checkModels } from "../../apps/launcher/plan.ts";
import { flattenConfig } from "../../apps/launcher/config/flatten-config.ts";
import { bundledConfig } from "../../bundled/index.ts";
import { readSettings } from "../../shared/settings/index.ts";

const agent = (name, more = {}) => ({ name, description: "An agent", instructions: "Help.", ...more });
const tool = (name, more = {}) => ({
  name,
  description: "A tool",
  kind: "read",
  input: z.object({}),
  output: z.object({}),
  run: () => ({}),
  ...more,
});
const names = (parts) => parts.map(({ name }) => name);

test("includes are flattened: their agents come after, their migrations before, and shared parts once", () => {
  const lookup = tool("lookup");
  const base = { agents: [agent("base", { tools: [lookup] })], migrations: { "9-base": "select 1" } };
  const flat = flattenConfig({
    agents: [agent("front", { tools: [lookup], delegates: ["base"] })],
    tools: [tool("extra")],
    migrations: { "10-late": "select 1", "2-early": "select 1" },
    include: [base, { include: [base] }],
  });

  expect(names(flat.agents)).toEqual(["front", "base"]);
  expect(names(flat.tools)).toEqual(["lookup", "extra"]);
  expect(names(flat.migrations)).toEqual(["9-base", "2-early", "10-late"]);
});

test("the bundled config passes the same checks", () => {
  expect(names(flattenConfig(bundledConfig).agents)).toContain("echo");
});

const withAgent = (more) => ({ agents: [agent("a", more)] });
const withTool = (more) => withAgent({ tools: [tool("t", more)] });

test.for(
  [
    [{}, "there are no agents or tools"],
    [[agent("a")], "the default export is not valid. It must be a config made by defineConfig."],
    [{ agent: [] }, 'the default export has no option "agent". The options are agents, '],
    [{ agents: [undefined] }, "agents[0] is missing. It must be an agent made by defineAgent."],
    [{ agents: [agent("a"), agent("a")] }, 'agents[0] and agents[1] are both named "a".'],
    [{ ...withAgent({}), include: [withAgent({})] }, 'agents["a"] and include[0].agents["a"] are both named "a".'],
    [{ ...withTool({}), tools: [tool("t")] }, 'agents["a"].tools["t"] and tools["t"] are both named "t".'],
    [withAgent({ name: "My Agent" }), 'agents["My Agent"].name is "My Agent". It must be 1 to 64 lower-case'],
    [withAgent({ delegates: ["b"] }), 'agents["a"].delegates names the unknown agent "b". The agents are a.'],
    [withAgent({ handoffs: ["b"] }), 'agents["a"].handoffs names the unknown agent "b".'],
    [withAgent({ run: () => "" }), 'agents["a"] needs exactly one of instructions, graph and run, but has instr'],
    [withAgent({ instruction: "Help." }), 'agents["a"] has no option "instruction".'],
    [withAgent({ instructions: undefined, graph: {} }), 'agents["a"].graph is not valid. It must be a function: ({'],
    [withAgent({ concurrency: 0 }), 'agents["a"].concurrency is 0. It must be a whole number above 0.'],
    [withAgent({ deadlineMs: Number.NaN }), 'agents["a"].deadlineMs is NaN.'],
    [withAgent({ rateLimit: { max: 5 } }), 'agents["a"].rateLimit.perMs is missing.'],
    [withAgent({ version: 2 }), 'agents["a"].version is 2. It must be a string, such as "2".'],
    [withAgent({ model: { temperature: -1 } }), 'agents["a"].model.temperature is -1.'],
    [withAgent({ tools: ["t"] }), 'agents["a"].tools[0] is "t". It must be a tool made by defineTool.'],
    [withTool({ name: "ask_user" }), 'agents["a"].tools["ask_user"].name is "ask_user". It must be another name'],
    [withTool({ name: "look up" }), 'agents["a"].tools["look up"].name is "look up". It must be 1 to 64 letters'],
    [withTool({ kind: undefined }), 'agents["a"].tools["t"].kind is missing. It must be "read", "write" or'],
    [withTool({ input: z.string() }), 'agents["a"].tools["t"].input is not valid. It must be a z.object('],
    [withTool({ output: z.object({ at: z.date() }) }), 'agents["a"].tools["t"].output is not valid. It must be a sch'],
    [withTool({ approval: { if: () => true } }), 'agents["a"].tools["t"].approval has no option "if".'],
    [{ ...withAgent({}), migrations: { first: {} } }, "migrations.first is not valid. It must be SQL"],
    [{ ...withAgent({}), webhooks: [{ url: "ops/hook" }] }, 'webhooks[0].url is "ops/hook". It must be an http://'],
    [
      { ...withAgent({}), webhooks: [{ url: "https://ops.test", events: ["approvals.*"] }] },
      'webhooks[0].events[0] is "approvals.*". It must be "*", "task.*", "approval.*" or one of task.submitted',
    ],
  ].map(([config, message]) => ({ config, message })),
)("a mistake is named: $message", ({ config, message }) => {
  expect(() => flattenConfig(config, "my.config.ts")).toThrow(`my.config.ts: ${message as string}`);
});

test("a model that lacks its key stops the start, even as a fallback", () => {
  const { agents } = flattenConfig(withAgent({ fallbackModel: "anthropic:claude" }));

  expect(() => checkModels(agents, readSettings({}).model)).toThrow(
    /Agent "a" uses anthropic:claude.*ANTHROPIC_API_KEY/,
  );
  expect(checkModels(agents, readSettings({ ANTHROPIC_API_KEY: "k" }).model)).toEqual(["offline"]);
});
