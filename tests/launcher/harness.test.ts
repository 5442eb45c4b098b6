import { FakeListChatModel } from "@langchain/core/utils/testing";
import { afterAll, beforeAll, expect, test } from "vitest";
import { isListening } from "../../apps/launcher/services/ports.ts";
import { startFleet } from "../../apps/launcher/testing.ts";
import { defineAgent } from "../../sdk/index.ts";
import { createServices, queryOnce } from "../support/services.ts";

// The examples' tests cover questions, approvals, events and the database.

const agents = [
  defineAgent({ name: "poet", description: "Writes", instructions: "Rhyme.", model: "anthropic:claude" }),
  defineAgent({ name: "asker", description: "Asks", run: async (ctx) => (await ctx.ask(`${ctx.timezone}?`)).text }),
];

let fleet, real;
beforeAll(async () => {
  real = await createServices();
  fleet = await startFleet(
    { agents },
    {
      model: new FakeListChatModel({ responses: ["A rhyme in time"] }),
      env: { DATABASE_URL: real.databaseUrl, REDIS_URL: real.redisUrl, TASKFLEET_TIMEZONE: "Asia/Tokyo" },
    },
  );
});
afterAll(() => Promise.all([fleet.stop(), real.stop()]));

test("a test's model replaces the agent's own, whose key is otherwise needed", async () => {
  expect(await fleet.ask("A poem, please")).toMatchObject({ state: "completed", text: "A rhyme in time" });
  await expect(startFleet({ agents })).rejects.toThrow("ANTHROPIC_API_KEY");
});

test("settings apply, but a real fleet's database is never touched", async () => {
  expect((await fleet.ask("Where?", { agent: "asker" })).text).toBe("Asia/Tokyo?");
  expect(await queryOnce(real.databaseUrl, "select to_regnamespace('taskfleet') as found")).toEqual([{ found: null }]);
});

test("a step that does not fit the task says where the task stands, and does not hang", async () => {
  const asked = await fleet.ask("Where?", { agent: "asker" });

  await expect(fleet.approve(asked)).rejects.toThrow("no pending approval. It is input-required: Asia/Tokyo?");
  await expect(fleet.events(asked)).rejects.toThrow("has not ended. It is input-required");
});

test("stop closes the gateway and the database", async () => {
  const { rows } = await fleet.db.query("select current_setting('port')::int as port");
  await fleet.stop();

  expect([await isListening(rows[0].port), await isListening(Number(new URL(fleet.url).port))]).toEqual([false, false]);
});
