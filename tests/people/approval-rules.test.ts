import { tool } from "@langchain/core/tools";
import { createAgent, humanInTheLoopMiddleware } from "langchain";
import { afterAll, beforeEach, describe, expect, test, vi } from "vitest";
import { z } from "zod";
import { z as z3 } from "zod/v3";
import { flattenConfig } from "../../apps/launcher/config/flatten-config.ts";
import { startFleet } from "../../apps/launcher/testing.ts";
import type { Task } from "../../sdk/client/index.ts";
import { adoptTool, defineAgent, defineMcpServer } from "../../sdk/index.ts";
import { remindOfApprovals } from "../../shared/approvals/index.ts";
import { createPool } from "../../shared/db/index.ts";
import { createLog } from "../../shared/log.ts";
import { readSettings } from "../../shared/settings/index.ts";
import { createTaskStore } from "../../shared/tasks/index.ts";
import { call, calling, startRig } from "../graphs/middleware/rig.ts";
import { startTestFleet } from "../support/fleet.ts";
import { pendingApprovals } from "../support/notes.ts";
import { startReceiver } from "../support/receiver.ts";
import { ASKED, clerkWith, FINANCE, refundTool } from "./approval-rig.ts";

const HOUR_MS = 60 * 60_000;
const { model, about, agentWith } = await startRig();
const receiver = await startReceiver();
const standing = receiver.endpoint();
const ran: unknown[] = [];

const terms = { by: FINANCE, editable: ["cents"] };
const isLarge = ({ cents }: { cents: number }) => cents > 10_000;
const refund = refundTool("refund", { ...terms, when: isLarge }, ran);
const reminding = refundTool("reminding", { by: FINANCE, remindAfterMs: HOUR_MS });
const own = tool((given) => (ran.push(given), "Paid"), {
  name: "refund",
  description: "Refund an invoice",
  schema: z.object({ invoice: z.string(), cents: z.number() }),
});
const adopted = adoptTool(own, { kind: "external", approval: { ...terms, when: isLarge } });
const review = humanInTheLoopMiddleware({ interruptOn: { refund: true } });
/** Its graph shows only a plain tool, so the review cannot know the rule of the one behind it. */
const hiding = tool((given) => adopted.invoke(given), { name: own.name, description: "Refund", schema: own.schema });

const graphWith = (name: string, tools: (typeof own)[], middleware: (typeof review)[]) =>
  defineAgent({ ...about(name), graph: (kit) => createAgent({ model: kit.model, tools, middleware }) });
const fleet = await startFleet(
  {
    agents: [
      clerkWith([reminding]),
      agentWith("fleets", [review], { tools: [refund] }),
      graphWith("adopted", [adopted], [review]),
      graphWith("unreviewed", [adopted], []),
      graphWith("hidden", [hiding], [review]),
    ],
    webhooks: [{ url: standing.url, events: ["approval.*"] }],
  },
  { env: { TASKFLEET_ALLOW_HOSTS: "127.0.0.1" } },
);
afterAll(() => (receiver.stop(), Promise.all([fleet.stop(), model.stop()])));
beforeEach(() => void ran.splice(0));

const pending = (task: Task) => pendingApprovals(fleet.client, task.id);
const refunding = (agent: string, cents: number) =>
  fleet.ask(calling(call("refund", { invoice: "A-1", cents })), { agent });

describe("a rule is checked at the start", () => {
  const start = (approval: unknown) => () => flattenConfig({ tools: [refundTool("refund", approval as never)] });
  const adopt = (approval: unknown) => () => adoptTool(own, { kind: "external", approval: approval as never });

  test.each([
    [{ by: "finance" }, /approval\.by .*"caller" or \{ role \}/],
    [{ by: { roles: ["finance"] } }, /approval\.by/],
    [{ by: { role: " " } }, /approval\.by.*role/],
    [{ editable: "cents" }, /approval\.editable .*a list/],
    [{ editable: ["cent"] }, /approval\.editable .*invoice, cents.*"cent"/],
    [{ remindAfterMs: 0 }, /approval\.remindAfterMs .*above 0/],
    [{ remindAfterMs: 2_000, expiresInMs: 1_000 }, /approval\.remindAfterMs .*less than 1000/],
    [{ remindAfter: 1 }, /no option "(approval\.)?remindAfter"/],
  ])("%j", (approval, message) => {
    expect(start(approval)).toThrow(message);
    expect(adopt(approval)).toThrow(message);
  });

  test.each([
    z3.object({ cents: z3.number() }).refine(() => true),
    z.object({ cents: z.number() }).transform((given) => given),
    { type: "object", properties: { cents: { type: "number" } } },
  ])("against an adopted tool's schema of any kind", (schema) => {
    const other = { name: "pay", schema, invoke: async () => "" };
    adoptTool(other, { kind: "external", approval: { editable: ["cents"] } });
    expect(() => adoptTool(other, { kind: "external", approval: { editable: ["cent"] } })).toThrow('"cent"');
  });

  test("and against the fields that a mounted server lists", async () => {
    const upstream = await startTestFleet({ tools: [refundTool("pay", false)] });
    try {
      const bank = defineMcpServer({ name: "bank", url: new URL("/mcp", upstream.toolsUrl).href });
      const mounting = (editable: string[]) =>
        startTestFleet({ agents: [clerkWith([bank.tool("pay", { approval: { by: FINANCE, editable } })])] });
      await expect(mounting(["cent"])).rejects.toThrow(/mounted tool pay .*"cent"/);

      const { client, stop } = await mounting(["cents"]);
      try {
        const task = await client.submit({ text: "pay", data: ASKED, wait: true });
        expect(await pendingApprovals(client, task.id)).toMatchObject([terms]);
      } finally {
        await stop();
      }
    } finally {
      await upstream.stop();
    }
  });
});

describe("a graph", () => {
  test.each(["fleets", "adopted", "unreviewed"])("asks once, on the tool's terms: %s", async (agent) => {
    const task = await refunding(agent, 20_000);
    expect(await pending(task)).toMatchObject([terms]);
    const elsewhere = { arguments: { invoice: "B-2", cents: 20_000 } };
    await expect(fleet.approve(task, elsewhere)).rejects.toMatchObject({ status: 400 });
    expect((await fleet.approve(task, { arguments: { cents: 15_000 } })).state).toBe("completed");
    expect(ran).toEqual([{ invoice: "A-1", cents: 15_000 }]);
  });

  test.each(["fleets", "adopted", "hidden"])("asks the role once a review's edit needs that: %s", async (agent) => {
    const task = await refunding(agent, 6_000);
    expect((await pending(task)).map(({ by }) => by)).toEqual([undefined]);
    const edit = { invoice: "A-1", cents: 9_000_000 };
    await fleet.approve(task, { arguments: edit });
    expect([await pending(task), ran]).toMatchObject([[{ ...terms, arguments: edit }], []]);
    await fleet.approve(task);
    expect(ran).toEqual([edit]);
  });

  test("runs nothing after a review's edit that the tool forbids, though the review knew no rule", async () => {
    const task = await fleet.approve(await refunding("hidden", 20_000), {
      arguments: { invoice: "B-2", cents: 20_000 },
    });
    expect([await pending(task), ran]).toEqual([[], []]);
    expect(task.text ?? task.error?.message).toContain("cannot be changed");
  });
});

describe("a reminder", () => {
  test("is posted once, to all who heard of the request, if the approval is still pending", async () => {
    const hook = receiver.endpoint();
    const ask = () => fleet.ask({ text: "reminding", data: ASKED }, { agent: "clerk", webhook: { url: hook.url } });
    const [waiting, decided] = [await ask(), await ask()];
    const reminded = async () =>
      (await fleet.client.deliveries({ limit: 200 })).items.filter(({ type }) => type === "approval.reminder");

    await fleet.skip(HOUR_MS - 60_000);
    await fleet.approve(decided);
    expect(await reminded()).toEqual([]);
    await fleet.skip(60_000);
    expect(await reminded()).toMatchObject([{ taskId: waiting.id }, { taskId: waiting.id }]);
    await fleet.skip(5 * HOUR_MS);
    await fleet.approve(waiting);
    expect(await reminded()).toHaveLength(2);

    for (const { posts } of [hook, standing]) {
      await expect
        .poll(() => posts.map(({ body }) => body).filter(({ type }) => type === "approval.reminder"), {
          timeout: 10_000,
        })
        .toMatchObject([{ task: { id: waiting.id }, approval: { state: "pending", by: FINANCE, decidedBy: null } }]);
    }
  });

  test("is stored once by workers that race, who read no approval that is not due", async () => {
    const { allowHosts } = readSettings({ TASKFLEET_ALLOW_HOSTS: "127.0.0.1" });
    const config = {
      agents: [clerkWith([reminding])],
      webhooks: [{ url: standing.url, events: ["approval.reminder" as const] }],
    };
    const other = await startTestFleet(config, { settings: { allowHosts } });
    const log = createLog("silent");
    const db = createPool(other.settings.databaseUrl, log, 8);
    const stores = [1, 2, 3].map(() => createTaskStore({ pool: db, log, leaseMs: 10_000, outageTimeoutMs: 0 }));
    try {
      for (const _ of [1, 2, 3]) await other.client.submit({ text: "reminding", data: ASKED, wait: true });
      const direct = { method: "POST", body: JSON.stringify({ name: "reminding", arguments: ASKED }) };
      await fetch(new URL("/tools/call", other.toolsUrl), direct);
      await other.stopRoles();
      await other.query("update taskfleet.waits set remind_at = now()");
      await other.query(`
        insert into taskfleet.waits (id, tenant, scope, key, fingerprint, kind, request, state, created_at, remind_at)
        select gen_random_uuid(), 'many', gen_random_uuid(), 'k', '', 'approval', '{}', 'pending', now(), now() + '1 day'
        from generate_series(1, 100000)`);

      const statements = vi.spyOn(db, "query");
      await Promise.all([...stores, ...stores].map((store) => remindOfApprovals({ db, store })));
      const counts = "select count(*)::int as n from taskfleet.deliveries group by approval_id";
      expect(await other.query(counts)).toEqual([{ n: 1 }, { n: 1 }, { n: 1 }, { n: 1 }]);

      const { text, values } = z
        .object({ text: z.string(), values: z.array(z.unknown()) })
        .parse(statements.mock.calls[0]![0]);
      const [explained] = await other.query(`explain (analyze, buffers, format json) ${text}`, values);
      const { Plan: plan } = explained!["QUERY PLAN"][0];
      expect(plan["Shared Hit Blocks"] + plan["Shared Read Blocks"]).toBeLessThan(30);
    } finally {
      for (const store of stores) store.close();
      await db.end();
      await other.stop();
    }
  });
});
