import assert from "node:assert/strict";
import { after, test } from "node:test";
import { startFleet } from "taskfleet/testing";
import config from "./taskfleet.config.ts";

const fleet = await startFleet(config);
after(fleet.stop);

test("a child's question shows on the supervisor's task, and the answer reaches the child", async () => {
  const asked = await fleet.ask("Plan a workshop for 12 people");
  assert.equal(asked.text, "Which diet should the lunch suit?");

  const done = await fleet.answer(asked, "vegan");
  assert.equal(done.text, "rooms: use the library\ncatering: order a vegan lunch");
});

test("a child that fails is a result, which the supervisor reports", async () => {
  const done = await fleet.answer(await fleet.ask("Plan a party for 500 people"), "halal");

  assert.equal(done.state, "completed");
  assert.equal(done.text, "rooms: failed (no room seats 500)\ncatering: order a halal lunch");
});
