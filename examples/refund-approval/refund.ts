import { defineTool, ToolError } from "taskfleet";
import { z } from "zod";

interface Shop {
  orders: { id: number; customer_id: string; paid_cents: number; refunded_cents: number };
}

export const refund = defineTool({
  name: "refund",
  description: "Refund part or all of one of the customer's orders",
  kind: "write",
  input: z.object({ orderId: z.int(), cents: z.int().positive() }),
  output: z.object({ cents: z.int() }),
  approval: {
    when: ({ cents }) => cents > 5000,
    summary: ({ orderId, cents }) => `Refund $${(cents / 100).toFixed(2)} of order ${orderId}`,
  },
  // `db` is the ledger's transaction. `metadata` comes from the task, so no prompt can choose the customer.
  async run({ orderId, cents }, { db, metadata }) {
    const { numUpdatedRows } = await db
      .kysely<Shop>()
      .updateTable("orders")
      .set((order) => ({ refunded_cents: order("refunded_cents", "+", cents) }))
      .where("id", "=", orderId)
      .where("customer_id", "=", String(metadata.customerId))
      .where((order) => order(order("refunded_cents", "+", cents), "<=", order.ref("paid_cents")))
      .executeTakeFirstOrThrow();
    if (numUpdatedRows === 0n) throw new ToolError(`You have no order ${orderId} with that much left to refund`);
    return { cents };
  },
});
