import { afterAll, expect, it, onTestFinished, vi } from "vitest";
import { z } from "zod";
import type { Task } from "../../sdk/client/index.ts";
import { defineAgent, defineRemoteAgent } from "../../sdk/index.ts";
import { startTestFleet } from "../support/fleet.ts";
import { guardedNote, pendingApprovals } from "../support/notes.ts";
import { book, migrations } from "./confirm-rig.ts";

const office = defineAgent({
  name: "office",
  description: "Needs an approval, and then a confirmation",
  tools: [guardedNote, book],
  async run(ctx) {
    if (ctx.text === "ask") return JSON.stringify((await ctx.ask("Which form?")).data);
    if (ctx.text !== "book") await ctx.call(guardedNote, { text: ctx.text });
    await ctx.call(book, { text: ctx.text, guest: "Ada" });
    return "Booked";
  },
});

// With no keys there, this fleet may decide everything, as it could with a key that has `approve`.
const far = await startTestFleet({ migrations, agents: [office] });
const near = await startTestFleet({ agents: [defineRemoteAgent({ name: "office", card: `${far.url}/a2a/office` })] });
afterAll(async () => {
  await near.stop();
  await far.stop();
});

async function begin(text: string) {
  const task = await near.client.submit({ text, wait: true });
  const [there] = (await far.client.list({ limit: 1 })).items;
  const [approval] = await pendingApprovals(far.client, there!.id);
  return { task, thereId: there!.id, approvalId: approval!.id };
}

const reply = ({ id }: Task, text: string, data?: object) => near.client.answer(id, { text, data, wait: true });
const stateOf = async (approvalId: string) => (await far.client.approval(approvalId)).state;

it("passes on no decision about another fleet's approval, which is decided there", async () => {
  const { task, approvalId } = await begin("Monday");
  for (const data of [
    { approvalId, decision: "approve", arguments: { text: "edited" } },
    { approvalId: approvalId.toUpperCase(), decision: "reject" },
  ]) {
    const { text } = await reply(task, "", data);
    expect(await stateOf(approvalId)).toBe("pending");
    expect(text).toMatch(/^That answer was refused: .*decide it there/);
  }

  await far.client.approve(approvalId);
  await expect.poll(async () => (await far.client.list({ limit: 1 })).items[0]?.confirmation).toBeDefined();
  expect((await reply(task, "ok")).text).toContain("Book Monday");
  expect((await reply(task, "ok")).text).toBe("Booked");
});

it("passes on a decision about a confirmation, but no claim to act for somebody", async () => {
  const { task, approvalId } = await begin("book");
  const { text } = await reply(task, "", { approvalId, decision: "approve", onBehalfOf: "the director" });
  expect(await stateOf(approvalId)).toBe("pending");
  expect(text).toMatch(/^That answer was refused: .*onBehalfOf/);
  expect((await reply(task, "", { approvalId, decision: "approve" })).text).toBe("Booked");
});

it("passes on data that is no decision", async () => {
  const task = await near.client.submit({ text: "ask", wait: true });
  expect((await reply(task, "", { decision: "approve", form: 7 })).text).toBe('{"decision":"approve","form":7}');
});

it("does not let a reply confirm a call that came up while it was on its way", async () => {
  const { task, thereId, approvalId } = await begin("Friday");
  const { fetch } = globalThis;
  const spy = vi.spyOn(globalThis, "fetch").mockImplementation(async (url, init) => {
    const body = z.string().safeParse(init?.body).data ?? "";
    if (body.includes(thereId) && body.includes("okay")) {
      await far.client.approve(approvalId);
      await vi.waitUntil(async () => (await far.client.get(thereId)).confirmation, { timeout: 20_000 });
    }
    return fetch(url, init);
  });
  onTestFinished(() => spy.mockRestore());

  await reply(task, "okay");
  expect(await stateOf(approvalId)).toBe("approved");
  expect((await far.client.get(thereId)).confirmation).toMatchObject({ summary: "Book Friday" });
  expect((await reply(task, "ok")).text).toContain("Book Friday");
});
