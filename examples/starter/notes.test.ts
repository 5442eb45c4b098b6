import assert from "node:assert/strict";
import { after, test } from "node:test";
import { startFleet } from "taskfleet/testing";
import config from "./taskfleet.config.ts";

const fleet = await startFleet(config);
after(fleet.stop);

test("saves a note", async () => {
  const task = await fleet.ask("Buy milk");

  assert.equal(task.text, "Saved: Buy milk");
  const { rows } = await fleet.db.query("select text from notes");
  assert.deepEqual(rows, [{ text: "Buy milk" }]);
});
