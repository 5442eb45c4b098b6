import { fileURLToPath } from "node:url";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { createClient } from "../../sdk/client/index.ts";
import { pendingApprovals } from "../support/notes.ts";
import { runCommand, spawnProcess } from "../support/processes.ts";
import type { ModelRequest, ScriptedReply } from "../support/scripted-model.ts";
import { serviceNames, startScriptedServices, type ServiceName } from "../support/scripted-services.ts";
import { createServices, queryOnce } from "../support/services.ts";

// Every form of agent holds a conversation on every strict stand-in. In its first turn it reads, and asks to write. The
// fleet is killed while that waits for approval. Its second turn is on another day, and calls a tool again.

const FORMS = ["instructed", "graph", "router", "analyst"];
/** These zones are 25 hours apart, so their dates always differ. */
const ZONES = ["Pacific/Pago_Pago", "Pacific/Kiritimati"];

/** The refusals that a worker has to learn from, since the model's name does not tell it. Any other fails the test. */
const LEARNT: Partial<Record<ServiceName, RegExp>> = {
  "OpenAI's chat completions": /^Function tools with reasoning_effort|'temperature'/,
  "Azure OpenAI": /^Function tools with reasoning_effort|'temperature'/,
  DeepSeek: /tool_choice|response_format/,
  Qwen: /tool_choice/,
  vLLM: /roles must alternate/,
};

const [databases, { services, stop }] = await Promise.all([createServices(), startScriptedServices()]);
const options = {
  services: databases,
  config: fileURLToPath(new URL("models.config.ts", import.meta.url)),
  env: { MODELS: JSON.stringify(serviceNames.map((name) => services[name].model)), TASKFLEET_MODEL_TEMPERATURE: "0.7" },
};
let fleet;
afterAll(async () => {
  await fleet?.kill("SIGKILL");
  await Promise.all([stop(), databases.stop()]);
});

const call = (name: string, given: object) => ({ calls: [{ name, arguments: given }] });
const read = (page: number) => call("read_ledger", { section: "bills", page });

function replyTo(request: ModelRequest, number: number): ScriptedReply {
  const { tools, schema, user, results } = request;
  const wants = (tool: string, field: string) => tools.includes(tool) || field in (schema?.properties ?? {});
  const whole = JSON.stringify(request.body);
  const isSecond = whole.includes("Check again");
  const payee = /Pay (\w+-\d+)/.exec(whole)?.[1];
  const answer = { text: isSecond ? "Nothing is due." : "Paid." };

  if (wants("route", "steps")) return call("route", { steps: [{ agent: `instructed-${number}`, request: user }] });
  if (wants("plan", "subtasks"))
    return call("plan", { subtasks: [{ goal: "look" }, ...(isSecond ? [] : [{ goal: "pay", after: [1] }])] });
  if (wants("verdict", "complete")) return call("verdict", { complete: true });
  if (tools.includes("sql_query_tool")) {
    const sale = `insert into sales (month, region, product, units, amount) values ('2026-01', 'North', '${payee}', 1, 1)`;
    return user.includes("alone: pay")
      ? call("sql_execute_dml", { sql: sale })
      : call("sql_query_tool", { sql: "select count(*) from sales" });
  }
  if (tools.length === 0) return answer;
  const parallel = { text: "Reading.", calls: [...read(1).calls, ...read(2).calls] };
  const steps = isSecond ? { 0: read(4) } : { 0: parallel, 2: read(3), 3: call("pay", { payee }) };
  return steps[results.length] ?? answer;
}

const turns = new Map<string, object[]>();
const agents = serviceNames.flatMap((_, number) => FORMS.map((form) => `${form}-${number}`));

beforeAll(async () => {
  for (const [number, name] of serviceNames.entries()) {
    services[name].script((request) => ({ reasoning: "Let me see.", ...replyTo(request, number) }));
  }
  await runCommand(["migrate"], options);
  fleet = await spawnProcess(["start"], options);
  let client = createClient({ url: fleet.gatewayUrl });
  const ask = (agent: string, text: string, timezone: string) =>
    client.submit({ agent, text, contextId: agent, metadata: { timezone }, wait: true });
  const waiting = await Promise.all(agents.map((agent) => ask(agent, `Pay ${agent}`, ZONES[0])));

  await fleet.kill("SIGKILL");
  fleet = await spawnProcess(["start"], options);
  client = createClient({ url: fleet.gatewayUrl });

  await Promise.all(
    agents.map(async (agent, place) => {
      const { id } = waiting[place];
      for (const approval of await pendingApprovals(client, id)) await client.approve(approval.id);
      turns.set(agent, [waiting[place], await client.wait(id), await ask(agent, "Check again", ZONES[1])]);
    }),
  );
});

describe.each(serviceNames)("on %s", (name) => {
  const number = serviceNames.indexOf(name);

  test.each(FORMS)("the %s agent finishes both turns, and writes once", async (form) => {
    const agent = `${form}-${number}`;
    expect(turns.get(agent)).toMatchObject([
      { error: null, state: "input-required" },
      { error: null, state: "completed", text: "Paid." },
      { error: null, state: "completed", text: "Nothing is due.", usage: { toolCalls: 1 } },
    ]);
    const writes =
      "select from payments where payee = $1 union all select from taskfleet_sample.sales where product = $1";
    expect(await queryOnce(databases.databaseUrl, writes, [agent])).toHaveLength(1);
  });

  test("the prompts had two dates and shortened results, and nothing was refused that could have been foreseen", () => {
    const { requests } = services[name];
    const sent = JSON.stringify(requests.map(({ body }) => body));
    expect(new Set(sent.match(/Today is \w+, [\d-]+/g)).size).toBeGreaterThan(1);
    expect(sent).toContain("[Shortened");
    expect(services[name].refusals().filter((refusal) => !LEARNT[name]?.test(refusal))).toEqual([]);
  });
});

// Ollama's reasoning is in its text, and it wants none of it back.
test.each(serviceNames.filter((name) => name !== "Ollama"))("%s gets its own fields back after the restart", (name) => {
  const resumed = services[name].requests.filter(
    ({ results, refused }) => !refused && results.at(-1)?.includes('"paid"'),
  );
  expect(resumed).toHaveLength(3);
  for (const { body } of resumed) expect(JSON.stringify(body)).toMatch(/Let me see\.|signed-/);
});
