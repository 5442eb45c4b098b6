import { afterAll, beforeAll, expect, it } from "vitest";
import { z } from "zod";
import { startTcpProxy, type TcpProxy } from "../../apps/drill/tcp-proxy.ts";
import { InstantModel, INSERT_NOTE, Note, NOTES_TABLE } from "../../bench/speed/instant-model.ts";
import { defineAgent, defineTool } from "../../sdk/index.ts";
import { http } from "../gateway/rig.ts";
import { startTestFleet, type TestFleet } from "../support/fleet.ts";
import { createServices } from "../support/services.ts";

const addNote = defineTool({
  name: "add_note",
  description: "Saves a note",
  kind: "write",
  input: Note,
  output: z.object({ text: z.string() }),
  run: async ({ text }, { db }) => Note.parse((await db.query(INSERT_NOTE, [text])).rows[0]),
});
const agents = [
  defineAgent({ name: "echo", description: "Echoes", run: ({ text }) => text }),
  defineAgent({
    name: "notes",
    description: "Saves",
    instructions: "Save.",
    tools: [addNote],
    model: new InstantModel({}),
  }),
  defineAgent({ name: "paused", description: "Is paused", run: () => "" }),
];

const services = await createServices();
let proxy: TcpProxy;
let fleet: TestFleet;
let statements = 0;
beforeAll(async () => {
  const url = new URL(services.databaseUrl);
  proxy = await startTcpProxy([Number(url.port)]);
  url.port = String(proxy.port);
  // Postgres ends each statement with a CommandComplete: "C", a short length, and a tag in capitals.
  proxy.cutAt = (chunk) => {
    // oxlint-disable-next-line no-control-regex -- the length is binary
    statements += chunk.toString("latin1").match(/C\0\0\0[^][A-Z][A-Z\d ]+\0/g)?.length ?? 0;
    return false;
  };
  const webhooks = [{ url: "https://example.com/", events: ["task.failed" as const] }];
  fleet = await startTestFleet(
    { agents, webhooks, migrations: { notes: NOTES_TABLE } },
    { settings: { databaseUrl: url.href } },
  );
  await fleet.client.pauseAgent("paused");
});
afterAll(async () => {
  await fleet.stop();
  proxy.close();
  await services.stop();
});

/** For each task. Maintenance can only add to a round's count, so the least of several rounds is the tasks' own. */
async function statementsOf(agent: string, { together, rounds }: { together: number; rounds: number }) {
  const counts = [];
  for (let round = 0; round < rounds; round++) {
    const before = statements;
    const send = () => http(`${fleet.url}/api/tasks`, { agent, text: "milk", wait: true });
    const replies = await Promise.all(Array.from({ length: together }, send));
    expect(new Set(replies.map(({ body }) => body.state))).toEqual(new Set(["completed"]));
    counts.push((statements - before) / together);
  }
  return Math.min(...counts);
}

it("takes three statements for a lone task: its submission, its claim and its end", async () => {
  // On a busy machine it takes many rounds to find one with no pass of maintenance in it.
  await expect.poll(() => statementsOf("echo", { together: 1, rounds: 20 })).toBe(3);
});

it("takes at most nine for each of many tasks that call a model, a write tool and the model again", async () => {
  const each = await statementsOf("notes", { together: 64, rounds: 4 });
  expect(each).toBeGreaterThan(7);
  expect(each).toBeLessThanOrEqual(9);
});
