import { join } from "node:path";
import { afterAll, beforeAll, beforeEach, describe, expect, test } from "vitest";
import { flattenConfig } from "../../apps/launcher/config/flatten-config.ts";
import { router } from "../../bundled/router/index.ts";
import { defineAgent, defineRemoteAgent } from "../../sdk/index.ts";
import { startTestFleet, type TestFleet } from "../support/fleet.ts";
import { ended, eventsOf, gate, streamedAnswer } from "../support/notes.ts";
import { projectFolder, startProcess } from "../support/processes.ts";
import { moveTo, remoteAgent } from "./remote-agent.ts";

const remote = remoteAgent();
const headers = { "X-Key": "secret" };
const halfway = gate();
let other: TestFleet;
let fleet: TestFleet;

const narrator = defineAgent({
  name: "narrator",
  description: "Tells stories",
  async run(ctx) {
    const { text: hero } = await ctx.ask("Who is the hero?");
    ctx.write("Once, ");
    await halfway.pass();
    ctx.write(`${hero} won.`);
    ctx.artifact({ name: "cast", data: [hero] });
  },
});
const patron = defineAgent({
  name: "patron",
  description: "Commissions poems",
  routable: false,
  delegates: ["poet"],
  run: async (ctx) => (await ctx.delegate("poet", ctx.text)).text,
});

beforeAll(async () => {
  [other] = await Promise.all([startTestFleet({ agents: [narrator] }), remote.start()]);
  const agents = [
    router,
    patron,
    defineRemoteAgent({ name: "poet", card: `${remote.url}/`, headers }),
    defineRemoteAgent({ name: "stranger", card: remote.url, routable: false }),
    defineRemoteAgent({ name: "misplaced", card: `${remote.url}/nowhere`, headers, routable: false }),
    defineRemoteAgent({ name: "storyteller", card: `${other.url}/a2a/narrator/.well-known/agent-card.json` }),
  ];
  // With one slot, a task that held it while waiting for a person would stop every later test.
  fleet = await startTestFleet({ agents }, { concurrency: 1, settings: { leaseMs: 2_000 } });
});
beforeEach(() => {
  remote.tasks = [];
  remote.intercept = undefined;
});
afterAll(async () => {
  await fleet.stop();
  await Promise.all([other.stop(), remote.stop()]);
});

/** Submits a task, and gives it with the remote task that stands behind it. */
async function begin(details: object = {}) {
  const before = remote.tasks.length;
  const { id, contextId } = await fleet.client.submit({ agent: "poet", text: "A poem, please", ...details });
  await expect.poll(() => remote.tasks.length).toBe(before + 1);
  return { id, contextId, there: remote.tasks.at(-1)! };
}
const shown = async (id: string) => (await fleet.client.get(id)).text;

describe("a remote agent", () => {
  test("is registered from its card, and the router reaches it by that", async () => {
    expect(await (await fetch(`${fleet.url}/a2a/poet/.well-known/agent-card.json`)).json()).toMatchObject({
      description: "Writes poems. Writes a haiku.",
      skills: [{ tags: ["verse"], examples: ["Write a haiku about rain"] }],
    });
    const { id, there } = await begin({ agent: "router", text: "Write a haiku about snow", metadata: { userId: 7 } });
    expect(there.received).toEqual([
      { messageId: id, role: "ROLE_USER", parts: [{ text: "Write a haiku about snow" }] },
    ]);
    moveTo(there, "COMPLETED", "Snow falls");
    expect(await ended(fleet.client, id)).toMatchObject({ agent: "poet", state: "completed", text: "Snow falls" });
  });

  test("is sent data and files, and its artifacts come back", async () => {
    const { id, there } = await begin({ data: { lines: 3 }, files: [{ name: "a.txt", bytes: "aGk=" }] });
    expect(there.received[0]!.parts).toMatchObject([
      { text: "A poem, please" },
      { data: { lines: 3 } },
      { raw: "aGk=" },
    ]);
    there.artifacts = [
      { artifactId: "1", name: "metre", parts: [{ data: [5, 7, 5] }] },
      { artifactId: "2", parts: [{ text: "Snow " }, { text: "falls" }] },
      {
        artifactId: "3",
        name: "scan",
        parts: [{ raw: "aGk=", mediaType: "image/png" }, { url: "https://a.example/b" }],
      },
    ];
    moveTo(there, "COMPLETED", "Done");
    const task = await ended(fleet.client, id);
    expect(task.text).toBe("Snow falls");
    expect(task.artifacts).toEqual(
      expect.arrayContaining([
        { name: "metre", data: [5, 7, 5] },
        { name: "scan", file: { mediaType: "image/png", bytes: "aGk=" } },
        { name: "scan (2)", file: { url: "https://a.example/b" } },
      ]),
    );
  });

  test("may reply with a message, and is told the context that it named when the conversation goes on", async () => {
    const message = { messageId: "m", contextId: "theirs", role: "ROLE_AGENT", parts: [{ text: "Hello" }] };
    remote.intercept = () => ({ result: { message } });
    const first = await fleet.client.submit({ agent: "poet", text: "Hi", wait: true });
    expect(first).toMatchObject({ state: "completed", text: "Hello" });
    remote.intercept = undefined;
    const { id, there } = await begin({ contextId: first.contextId });
    expect(there.contextId).toBe("theirs");
    await fleet.client.cancel(id);
  });

  test.each([
    ["FAILED", "failed", "remote_failed"],
    ["CANCELED", "failed", "remote_canceled"],
    ["REJECTED", "rejected", "rejected"],
  ])("whose task ends as %s ends ours as %s", async (ending, state, code) => {
    const { id, there } = await begin();
    moveTo(there, ending, "No ink");
    expect(await ended(fleet.client, id)).toMatchObject({ state, error: { code, message: "No ink" }, attempts: 1 });
  });

  test("that streams has its answer passed on as it comes", async () => {
    const { id, text } = await fleet.client.submit({ agent: "storyteller", text: "A story", wait: true });
    expect(text).toBe("Who is the hero?");
    await fleet.client.answer(id, { text: "Ada" });
    for await (const { type, data } of fleet.client.stream(id)) {
      if (type === "token" && data.text === "Once, ") halfway.open();
    }
    expect(streamedAnswer(await eventsOf(fleet.client, id), id)).toBe("Once, Ada won.");
    expect((await fleet.client.get(id)).artifacts).toEqual([{ name: "cast", data: ["Ada"] }]);
  });
});

describe("a question", () => {
  test("reaches the root's caller each time that it is asked, and each answer goes back once", async () => {
    const { id, there } = await begin({ agent: "patron" });
    for (const [round, answer] of ["Snow", "Rain"].entries()) {
      moveTo(there, "INPUT_REQUIRED", "About what?");
      await expect.poll(() => shown(id)).toBe("About what?");
      await fleet.client.answer(id, { text: answer });
      await expect.poll(() => there.received.length).toBe(round + 2);
    }
    moveTo(there, "COMPLETED", "Sleet");
    expect((await ended(fleet.client, id)).text).toBe("Sleet");
    expect(there.received.slice(1)).toMatchObject([{ parts: [{ text: "Snow" }] }, { parts: [{ text: "Rain" }] }]);
  });

  test("holds no slot, and is asked again if the agent refuses the answer", async () => {
    const { id, there } = await begin();
    moveTo(there, "AUTH_REQUIRED", "Sign in first");
    await expect.poll(() => shown(id)).toBe("Sign in first");
    expect((await fleet.client.submit({ agent: "router", text: "zzz", wait: true })).state).toBe("completed");

    remote.intercept = (method) =>
      method === "SendMessage" ? { error: { code: -32602, message: "Not yet" } } : undefined;
    await fleet.client.answer(id, { text: "Done" });
    await expect.poll(() => shown(id)).toBe("That answer was refused: Not yet\nSign in first");
    moveTo(there, "COMPLETED", "Welcome");
    expect((await fleet.client.answer(id, { text: "Done now", wait: true })).text).toBe("Welcome");
  });
});

describe("a cancel", () => {
  const canceled = () =>
    expect.poll(() => remote.tasks.map(({ status }) => status.state)).toEqual(["TASK_STATE_CANCELED"]);

  test("of a running task's parent is passed on", async () => {
    await fleet.client.cancel((await begin({ agent: "patron" })).id);
    await canceled();
  });

  test("of a paused task is passed on, even if the agent is away at first", async () => {
    const { id, there } = await begin();
    moveTo(there, "INPUT_REQUIRED", "About what?");
    await expect.poll(() => shown(id)).toBe("About what?");
    remote.intercept = () => ((remote.intercept = undefined), new Response("", { status: 503 }));
    await fleet.client.cancel(id);
    await canceled();
    await expect.poll(() => fleet.query("select from taskfleet.remote_tasks")).toEqual([]);
  });

  test("that comes before the remote task's id is passed on once that is known", async () => {
    const sending = gate();
    remote.intercept = (method) => (method === "SendMessage" ? sending.pass() : undefined);
    const { id } = await fleet.client.submit({ agent: "poet", text: "A poem" });
    await sending.reached;
    await fleet.client.cancel(id);
    // The one slot is free again only when the canceled run is over.
    await fleet.client.submit({ agent: "router", text: "zzz", wait: true });
    sending.open();
    await canceled();
  });
});

describe("a fault", () => {
  test("of the network or a 503 is waited out, at no cost in attempts and with one remote task", async () => {
    remote.intercept = () => ((remote.intercept = undefined), new Response("", { status: 503 }));
    const { id, there } = await begin();
    await expect.poll(() => fleet.query("select from taskfleet.remote_tasks where task_id = $1", [id])).toHaveLength(1);
    await remote.stop();
    await expect.poll(async () => (await fleet.client.get(id)).error?.message).toMatch(/poet is unavailable: (?!HTTP)/);
    moveTo(there, "COMPLETED", "Late");
    await remote.start();
    expect(await ended(fleet.client, id)).toMatchObject({ text: "Late", attempts: 1 });
    expect(remote.tasks).toHaveLength(1);
  });

  test("that lost the remote task fails ours, and only a retry begins another", async () => {
    const { id } = await begin();
    remote.tasks = [];
    expect((await ended(fleet.client, id)).error?.code).toBe("remote_task_lost");
    expect(remote.tasks).toEqual([]);
    const retry = await fleet.client.retry(id);
    await expect.poll(() => remote.tasks).toHaveLength(1);
    moveTo(remote.tasks[0]!, "COMPLETED", "Again");
    expect((await ended(fleet.client, retry.id)).text).toBe("Again");
  });

  test.each([
    ["stranger", "remote_refused", "HTTP 401"],
    ["misplaced", "remote_card_invalid", "/nowhere/.well-known/agent-card.json: 404"],
  ])("in the config of %s fails the task at once", async (agent, code, cause) => {
    const { error } = await fleet.client.submit({ agent, text: "Hi", wait: true });
    expect(error).toEqual({ code, message: expect.stringContaining(cause) });
  });

  test("in a card's URL is named before anything starts", () => {
    const agents = [defineRemoteAgent({ name: "poet", card: "poems.example" })];
    expect(() => flattenConfig({ agents })).toThrow(
      'agents["poet"].remote.card is "poems.example". It must be an http',
    );
  });

  test("that kills the worker leaves one remote task, which another worker finishes", async () => {
    const cwd = await projectFolder({
      "taskfleet.config.mjs": `
        import { defineRemoteAgent } from "taskfleet";
        export default { agents: [defineRemoteAgent(${JSON.stringify({ name: "bard", card: remote.url, headers })})] };`,
    });
    const options = {
      services: fleet.services,
      config: join(cwd, "taskfleet.config.mjs"),
      env: { TASKFLEET_LEASE_MS: "2000" },
    };
    const worker = await startProcess(["worker"], options);
    const watching = gate();
    remote.intercept = (method) => (method === "GetTask" ? watching.pass() : undefined);
    const { id, there } = await begin({ agent: "bard" });
    await watching.reached;
    await worker.kill("SIGKILL");

    watching.open();
    moveTo(there, "COMPLETED", "Survived");
    await startProcess(["worker"], options);
    expect(await ended(fleet.client, id)).toMatchObject({ text: "Survived", attempts: 2 });
    expect(remote.tasks).toHaveLength(1);
  });
});
