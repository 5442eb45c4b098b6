import { createAgent, createMiddleware, piiMiddleware } from "langchain";
import { interrupt } from "@langchain/langgraph";
import { expect, it } from "vitest";
import { serveGraphs } from "../serve-graphs.ts";

const asking = createMiddleware({
  name: "asking",
  afterAgent: ({ messages }) => {
    if (messages.at(-2)!.text !== "Hello") interrupt("Send it?");
  },
});

const rig = serveGraphs({
  blocking: {
    attempts: 3,
    graph: ({ model }) => createAgent({ model, middleware: [piiMiddleware("email", { strategy: "block" })] }),
  },
  redacting: ({ model }) => createAgent({ model, middleware: [piiMiddleware("email"), asking] }),
});

const text = "I am ann@example.com";
const sentToModel = () => JSON.stringify(rig.model.requests.map(({ body }) => body));

it("ends a blocked request at once, and never tells it to the model", async () => {
  rig.model.script(() => "Hi");
  const { state, attempts, error, contextId } = await rig.run("blocking", { text });
  expect({ state, attempts, code: error?.code }).toEqual({ state: "rejected", attempts: 1, code: "blocked" });
  expect((await rig.run("blocking", { contextId })).text).toBe("Hi");
  expect(sentToModel()).not.toContain("ann@");
});

it("does not retell past its guard a request that is open, or was canceled", async () => {
  rig.model.script(() => "Hi");
  const { id, state, contextId } = await rig.fleet.client.submit({ agent: "redacting", text, wait: true });
  expect(state).toBe("input-required");
  expect((await rig.run("redacting", { contextId })).text).toBe("Hi");
  await rig.fleet.client.cancel(id);
  expect((await rig.run("redacting", { contextId })).text).toBe("Hi");
  expect(sentToModel()).not.toContain("ann@");
});
