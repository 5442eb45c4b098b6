import { Annotation, entrypoint, interrupt, START, StateGraph, task } from "@langchain/langgraph";
import { InMemoryCache } from "@langchain/langgraph-checkpoint";
import pg from "pg";
import { afterAll, beforeAll, beforeEach, expect, it } from "vitest";
import { createClient, type Client, type Task } from "../../../sdk/client/index.ts";
import { createKey } from "../../../shared/keys/index.ts";
import { readSettings } from "../../../shared/settings/index.ts";
import { startTestFleet, type TestFleet } from "../../support/fleet.ts";
import { ended, guardedNote, note, notesConfig, notesOf, pendingApprovals } from "../../support/notes.ts";
import { graphAgent, Log, oneNode } from "./rig.ts";

let runs = 0;
const cached = (node: () => unknown) => oneNode(node, { cachePolicy: {} }).compile({ cache: new InMemoryCache() });
const compute = () => ++runs;

const agents = [
  graphAgent("node", () =>
    new StateGraph(Annotation.Root({ ...Log.spec, at: Annotation<Date> }))
      .addNode("before", () => (interrupt("Now?"), {}))
      .addNode("slow", () => ({ at: new Date(compute()) }), { cachePolicy: { ttl: 600 } })
      .addNode("after", ({ at }) => ({ log: [String(at.getTime())] }))
      .addEdge(START, "before")
      .addEdge("before", "slow")
      .addEdge("slow", "after")
      .compile({ cache: new InMemoryCache() }),
  ),
  graphAgent("task", () => {
    const slow = task({ name: "slow", cachePolicy: {} }, async () => compute());
    return entrypoint({ name: "flow", cache: new InMemoryCache() }, async () => {
      interrupt("Now?");
      return { log: ["go", await slow()] };
    });
  }),
  graphAgent("hidden", () => {
    const inner = cached(compute);
    return oneNode(async () => (interrupt("Now?"), (await inner.invoke({ log: [] })).log)).compile();
  }),
  graphAgent("writes", ({ context }) => cached(() => context().call(note, { text: "saved" }))),
  graphAgent("writes-within", ({ context }) => {
    const inner = oneNode(() => context().call(note, { text: "saved" })).compile();
    return cached(() => inner.invoke({}));
  }),
  graphAgent("guarded", ({ context }) => cached(() => context().call(guardedNote, { text: "saved" }))),
  graphAgent("asks", ({ context }) => cached(async () => (await context().ask("Now?")).text)),
  graphAgent("interrupts", () => cached(() => interrupt("Now?"))),
  graphAgent("interrupts-within", () => {
    const inner = oneNode(() => interrupt("Now?")).compile();
    return cached(async () => (await inner.invoke({})).log);
  }),
  graphAgent("sometimes", ({ context }) =>
    cached(async () => {
      if (!context().metadata.acts) return "idle";
      await context().call(note, { text: "saved" });
      return (await context().ask("Now?")).text;
    }),
  ),
];

let fleet: TestFleet;
let ours: Client;
let theirs: Client;
beforeAll(async () => {
  const { auth, tenantLimits } = readSettings({ TASKFLEET_AUTH: "keys" });
  fleet = await startTestFleet({ agents, include: [notesConfig] }, { settings: { auth, tenantLimits } });
  const db = new pg.Pool({ connectionString: fleet.settings.databaseUrl });
  const clientOf = async (tenant: string) =>
    createClient({ url: fleet.url, apiKey: (await createKey(db, { tenant, scopes: ["tasks", "approve"] })).key });
  [ours, theirs] = [await clientOf("ours"), await clientOf("theirs")];
  await db.end();
});
afterAll(() => fleet.stop());
beforeEach(() => void (runs = 0));

const send = (agent: string, metadata = {}, client = ours) =>
  client.submit({ agent, text: "go", metadata, wait: true });
const answer = ({ id }: Task, text: string, client = ours) => client.answer(id, { text, wait: true });

it.for(["node", "task", "hidden"])("gives a cached result to its own tenant and to no other: %s", async (agent) => {
  const results = [];
  for (const client of [ours, ours, theirs, theirs, ours])
    results.push((await answer(await send(agent, {}, client), "yes", client)).text);
  expect(results).toEqual(["go 1", "go 1", "go 2", "go 2", "go 1"]);
});

it.for(["writes", "writes-within", "guarded"])("lets no task skip a cached node's write: %s", async (agent) => {
  for (let round = 0; round < 2; round++) {
    const { id } = await send(agent);
    for (const approval of await pendingApprovals(ours, id)) await ours.approve(approval.id);
    expect((await ended(ours, id)).state).toBe("completed");
    expect(await notesOf(fleet, id)).toEqual(["saved"]);
  }
});

it.for(["asks", "interrupts", "interrupts-within"])(
  "gives no task the answer to another's question: %s",
  async (agent) => {
    for (const text of ["first", "second"]) expect((await answer(await send(agent), text)).text).toBe(`go ${text}`);
  },
);

it("finishes a node that has acted, though another task has filled the cache meanwhile", async () => {
  const waiting = await send("sometimes", { acts: true });
  expect((await send("sometimes")).text).toBe("go idle");
  expect((await answer(waiting, "yes")).text).toBe("go yes");
  expect(await notesOf(fleet, waiting.id)).toEqual(["saved"]);
});
