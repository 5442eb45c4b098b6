import { defineAgent, defineConfig } from "taskfleet";
import { refund } from "./refund.ts";

const refunds = defineAgent({
  name: "refunds",
  description: "Refunds orders",
  examples: ["Refund $80 of order 1"],
  tools: [refund],
  instructions: "Refund what the customer asks for. Ask for the order or the amount if you lack it.",
  offline({ text, results: [result] }) {
    if (result?.ok) return { answer: `Refunded $${(refund.output.parse(result.output).cents / 100).toFixed(2)}.` };
    if (result) return { answer: `Not refunded. ${result.error}` };
    const dollars = /\$(\d+(\.\d\d?)?)/.exec(text)?.[1];
    const order = /order (\d+)/i.exec(text)?.[1];
    if (!dollars || !order) return undefined;
    const cents = Math.round(Number(dollars) * 100);
    return { calls: [{ tool: refund.name, arguments: { orderId: Number(order), cents } }] };
  },
});

export default defineConfig({
  agents: [refunds],
  migrations: {
    "001-orders": `create table orders (
      id int primary key, customer_id text not null, paid_cents int not null, refunded_cents int not null default 0)`,
  },
  async sampleData(db) {
    await db.query("insert into orders select id, 'c-1', 20000 from generate_series(1, 5) id on conflict do nothing");
  },
});
