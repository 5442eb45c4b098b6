import assert from "node:assert/strict";
import { after, test } from "node:test";
import { startFleet } from "taskfleet/testing";
import config from "./taskfleet.config.ts";

const fleet = await startFleet(config);
after(fleet.stop);

const asCustomer = { metadata: { customerId: "c-1" } };

async function refundedCents(orderId: number) {
  const { rows } = await fleet.db.query("select refunded_cents from orders where id = $1", [orderId]);
  return rows[0]?.refunded_cents;
}

test("a small refund needs no approval", async () => {
  const task = await fleet.ask("Refund $19.99 of order 1", asCustomer);

  assert.equal(task.text, "Refunded $19.99.");
  assert.equal(await refundedCents(1), 1999);
});

test("a large refund waits for a person", async () => {
  const waiting = await fleet.ask("Refund $80 of order 2", asCustomer);
  assert.equal(waiting.waiting?.reason, "approval");
  assert.equal(await refundedCents(2), 0);

  assert.equal((await fleet.approve(waiting)).text, "Refunded $80.00.");
  assert.equal(await refundedCents(2), 8000);
});

test("the approver can change the amount", async () => {
  const waiting = await fleet.ask("Refund $80 of order 3", asCustomer);
  const task = await fleet.approve(waiting, { arguments: { orderId: 3, cents: 6000 } });

  assert.equal(task.text, "Refunded $60.00.");
  assert.equal(await refundedCents(3), 6000);
});

test("a rejection changes nothing, and the agent learns why", async () => {
  const waiting = await fleet.ask("Refund $80 of order 4", asCustomer);
  const task = await fleet.reject(waiting, { comment: "The order is too old" });

  assert.match(task.text ?? "", /^Not refunded\..*The order is too old/s);
  assert.equal(await refundedCents(4), 0);
});

test("a customer cannot refund another's order", async () => {
  const task = await fleet.ask("Refund $10 of order 5", { metadata: { customerId: "c-2" } });

  assert.match(task.text ?? "", /You have no order 5/);
  assert.equal(await refundedCents(5), 0);
});
