import { afterAll, expect, it } from "vitest";
import { defineAgent } from "../../sdk/index.ts";
import { startTestFleet } from "../support/fleet.ts";
import type { ScriptedReply } from "../support/scripted-model.ts";
import { startScriptedOpenAi } from "../support/scripted-openai.ts";
import { file, png } from "./sample-files.ts";

const [model, fallback, gone] = await Promise.all([1, 2, 3].map(() => startScriptedOpenAi(() => "Fine")));
const on = ({ url }) => ({ name: "openai:m", baseUrl: url, apiKey: "k", timeoutMs: 1_500 });
const frugal = { description: "Chats", instructions: "Chat.", fallbackModel: on(fallback), budget: { modelCalls: 1 } };
const fleet = await startTestFleet({
  agents: [
    defineAgent({ ...frugal, name: "frugal", model: on(model) }),
    defineAgent({ ...frugal, name: "unplugged", model: on(gone) }),
  ],
});
await gone.stop();
afterAll(() => Promise.all([fleet.stop(), model.stop(), fallback.stop()]));

it.each<[string, ScriptedReply]>([
  ["timed out", { cut: "hang" }],
  ["was cut off", { cut: "destroy" }],
  ["was cut off after some words", { text: "Well", cut: "end" }],
  ["met a server's error", { error: { status: 500 } }],
  ["met a gateway's timeout", { error: { status: 504 } }],
])("a budget pays for a request that %s", async (_, reply) => {
  model.script(() => reply);
  fallback.script(() => "Fine");
  const task = await fleet.client.submit({ agent: "frugal", text: "Hello", wait: true });
  expect(task.error).toMatchObject({ code: "budget_exceeded" });
  expect([model.requests.length, fallback.requests.length]).toEqual([1, 0]);
});

it.each([429, 503, 529])("a budget does not pay for one that was turned away with %i", async (status) => {
  model.script(() => ({ error: { status } }));
  expect((await fleet.client.submit({ agent: "frugal", text: "Hello", wait: true })).text).toBe("Fine");
});

it("nor for a refused connection", async () => {
  expect((await fleet.client.submit({ agent: "unplugged", text: "Hello", wait: true })).text).toBe("Fine");
});

it("a budget pays for a refused prompt, so one that is spent sends it in no other form", async () => {
  model.script([{ error: { status: 400, message: "No images" } }, "Fine"]);
  const files = [file("a.png", png())];
  expect((await fleet.client.submit({ agent: "frugal", text: "Look", files, wait: true })).error).toMatchObject({
    code: "budget_exceeded",
  });
  expect(model.requests).toHaveLength(1);
});
