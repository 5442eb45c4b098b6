import { expect, it, onTestFinished } from "vitest";
import { createClient } from "../../sdk/client/index.ts";
import { defineAgent, type AgentContext } from "../../sdk/index.ts";
import { createPool } from "../../shared/db/index.ts";
import { createKey } from "../../shared/keys/index.ts";
import { createLog } from "../../shared/log.ts";
import { checkTasks } from "../../workers/agent/replay/check-tasks.ts";
import { replay } from "../../workers/agent/replay/replay.ts";
import { held, site } from "../runtime/site.ts";
import { startTestFleet } from "../support/fleet.ts";
import { readSettings } from "../../shared/settings/index.ts";

const log = createLog("silent");
const agent = (name: string, run: (ctx: AgentContext) => Promise<string>) =>
  defineAgent({ name, description: name, run });
const waitingFor = (name: string) => async (ctx: AgentContext) => {
  await ctx.sleep("brief", 1);
  return JSON.stringify(await Promise.race([ctx.sleep("long", 1e9), ctx.waitFor(name)]));
};

it("gives a signal only to its own tenant, and to the agents that its key is for", async () => {
  const agents = ["billing", "shop"].map((name) =>
    agent(name, async (ctx) => JSON.stringify(await ctx.waitFor("paid"))),
  );
  const { auth, tenantLimits } = readSettings({ TASKFLEET_AUTH: "keys", TASKFLEET_TENANT_QUEUED_TASKS: "2" });
  const fleet = await startTestFleet({ agents }, { settings: { auth, tenantLimits } });
  const db = createPool(fleet.settings.databaseUrl, log, 1);
  onTestFinished(() => db.end().finally(fleet.stop));
  const clientOf = async (tenant: string, only?: string[]) =>
    createClient({ url: fleet.url, apiKey: (await createKey(db, { tenant, scopes: ["tasks"], agents: only })).key });
  const [acme, acmeShop, other] = [await clientOf("acme"), await clientOf("acme", ["shop"]), await clientOf("other")];

  const billing = await acme.submit({ agent: "billing", text: "Wait" });
  await expect.poll(async () => (await acme.get(billing.id)).waiting?.reason).toBe("signal");
  expect(await other.signal({ name: "paid", data: "other" })).toMatchObject({ state: "pending" });
  expect(await acmeShop.signal({ name: "paid", data: "shop" })).toMatchObject({ state: "pending" });
  expect(await acme.submit({ agent: "shop", text: "Wait", wait: true })).toMatchObject({ text: '{"data":"shop"}' });
  expect(await acme.signal({ name: "paid" })).toMatchObject({ takenBy: billing.id });

  // Tasks whose start is delayed do not fill the tenant's queue.
  for (let count = 0; count < 4; count++) await other.submit({ text: "Later", startAt: "2099-01-01T00:00:00Z" });
  expect(await other.submit({ text: "Now", wait: true })).toMatchObject({ text: '{"data":"other"}' });
});

it("keeps a wait through a deploy that does not fit, which `check` foresees and a replay shows", async () => {
  const { deploy, settings } = await site();
  const [original, renamed] = [agent("waiter", waitingFor("paid")), agent("waiter", waitingFor("settled"))];
  let client = await deploy(original);
  const { id } = await client.submit("Wait");
  await expect.poll(async () => (await client.get(id)).waiting?.name).toBe("long");

  const db = createPool(settings.databaseUrl, log, 1);
  const check = async (code: typeof original) =>
    (await checkTasks([code], { db, settings, log, build: "next" })).incompatible;
  expect(await check(original)).toEqual([]);
  expect(await check(renamed)).toMatchObject([{ message: expect.stringContaining('waited for the signal "paid"') }]);
  await db.end();

  client = await deploy(renamed);
  await client.signal({ name: "paid", data: 5 });
  await held(client, id);
  client = await deploy(original);
  expect(await client.wait(id)).toMatchObject({ state: "completed", text: '{"data":5}' });

  const trace = await client.trace(id);
  expect(await replay(trace, [original], { settings, log })).toMatchObject({ matches: true });
  expect((await replay(trace, [renamed], { settings, log })).differences).toContainEqual(
    expect.objectContaining({ kind: "signal", name: "settled", change: "added" }),
  );
});
