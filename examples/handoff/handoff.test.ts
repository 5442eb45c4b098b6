import assert from "node:assert/strict";
import { after, test } from "node:test";
import { startFleet } from "taskfleet/testing";
import config from "./taskfleet.config.ts";

const fleet = await startFleet(config);
after(fleet.stop);

test("the same task moves to billing, with the note", async () => {
  const asked = await fleet.ask("I need a copy of my invoice");
  assert.equal(asked.agent, "billing");
  assert.equal(asked.text, "front-desk passed on a question about an invoice. Which month is it for?");

  const done = await fleet.answer(asked, "May");
  assert.equal(done.text, "Your invoice for May is at /invoices/May");
  const handoffs = (await fleet.events(done)).filter((event) => event.type === "handoff");
  assert.deepEqual(
    handoffs.map(({ data }) => [data.agent, data.to]),
    [["front-desk", "billing"]],
  );
});

test("the front desk keeps what it can answer", async () => {
  const task = await fleet.ask("When are you open?");

  assert.equal(task.agent, "front-desk");
  assert.equal(task.text, "We are open from 9 to 5.");
});
