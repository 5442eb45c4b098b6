import assert from "node:assert/strict";
import { after, test } from "node:test";
import { startFleet } from "taskfleet/testing";
import config from "./taskfleet.config.ts";

const fleet = await startFleet(config);
after(fleet.stop);

test("an interrupt in the subgraph is a question, and the answer resumes it", async () => {
  const asked = await fleet.ask("Faster search; Dark mode");
  assert.equal(asked.state, "input-required");
  assert.equal(asked.text, "What is the title of this?\n- Faster search\n- Dark mode");

  const done = await fleet.answer(asked, "Spring");
  assert.equal(done.text, "Release 1: Spring\n- Faster search\n- Dark mode");
});

test("the graph keeps its own state from one task of a context to the next", async () => {
  const first = await fleet.answer(await fleet.ask("Sign-in"), "Alpha");
  const second = await fleet.answer(await fleet.ask("Sign-out", { contextId: first.contextId }), "Beta");

  assert.equal(second.text, "Release 2: Beta\n- Sign-out");
});
