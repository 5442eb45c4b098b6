import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { afterAll, beforeAll, describe, expect, inject, test } from "vitest";
import { bundledConfig } from "../../bundled/index.ts";
import { defineAgent, defineRemoteAgent } from "../../sdk/index.ts";
import { startTestFleet, type TestFleet } from "../support/fleet.ts";
import { runProgram } from "../support/processes.ts";

const { python } = inject("interop");
const cwd = import.meta.dirname;

const greeter = defineAgent({
  name: "greeter",
  description: "Greets people",
  async run(ctx) {
    const { text: name } = await ctx.ask("What is your name?");
    ctx.write("Hello, ");
    ctx.write(name);
    ctx.artifact({ name: "guest", data: { name } });
  },
});

const dice = spawn(python, ["dice_agent.py"], { cwd, stdio: ["pipe", "pipe", "inherit"] });
let diceUrl: string;
let fleet: TestFleet;

beforeAll(async () => {
  [diceUrl] = await once(createInterface(dice.stdout), "line");
  const agents = [
    greeter,
    defineRemoteAgent({ name: "dice", card: diceUrl }),
    defineRemoteAgent({ name: "dice-rest", card: `${diceUrl}/rest.json`, routable: false }),
    defineRemoteAgent({ name: "dice-old", card: `${diceUrl}/old.json`, routable: false }),
  ];
  fleet = await startTestFleet({ agents, include: [bundledConfig] }, { settings: { grpcPort: 0 } });
});
afterAll(async () => {
  await fleet?.stop();
  dice.kill("SIGKILL");
});

test.each(["JSONRPC", "HTTP+JSON", "GRPC"])(
  "the Python client sends, streams, lists and cancels over %s",
  async (binding) => {
    const { stdout, stderr, code } = await runProgram(python, ["converse.py", `${fleet.url}/a2a/greeter`, binding], {
      cwd,
    });
    expect(code, stderr).toBe(0);
    expect(JSON.parse(stdout)).toEqual({
      question: "What is your name?",
      streamed: "Hello, 艾达",
      data: [{ name: "艾达" }],
      states: ["TASK_STATE_INPUT_REQUIRED", "TASK_STATE_COMPLETED", "TASK_STATE_CANCELED"],
      listed: 2,
      unknown: "not found",
    });
  },
);

describe.each([
  ["through the router", "router", "dice"],
  ["over HTTP+JSON", "dice-rest", "dice-rest"],
  ["over 0.3", "dice-old", "dice-old"],
])("a Python agent, reached %s,", (_, agent, answering) => {
  const roll = () => fleet.client.submit({ agent, text: "Please roll a die", wait: true });

  test("asks, is answered, and gives its text and its artifact", async () => {
    const asking = await roll();
    expect(asking).toMatchObject({ agent: answering, state: "input-required", text: "How many sides?" });
    const task = await fleet.client.answer(asking.id, { text: "20", wait: true });
    expect(task).toMatchObject({ state: "completed", text: "The highest roll is 20" });
    expect(task.artifacts).toContainEqual({ name: "die", data: { sides: 20 } });
  });

  test("is told of a paused task's cancel", async () => {
    const { id } = await roll();
    const [{ remote_id }] = await fleet.query("select remote_id from taskfleet.remote_tasks where task_id = $1", [id]);
    await fleet.client.cancel(id);
    const there = async () =>
      (await fetch(`${diceUrl}/rest/tasks/${remote_id}`, { headers: { "A2A-Version": "1.0" } })).json();
    await expect.poll(there).toMatchObject({ status: { state: "TASK_STATE_CANCELED" } });
  });
});
