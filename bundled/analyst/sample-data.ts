import type { Database, Knowledge } from "../../sdk/index.ts";
import type { Tables } from "./tables.ts";

const documents = [
  {
    source: "sample/refund-policy.md",
    title: "Refund policy (sample data)",
    text: `A customer may return any product within 30 days of delivery for a full refund.
Refunds go to the original payment method within 5 working days. Above $500, a refund needs a manager's approval.`,
  },
  {
    source: "sample/sales-handbook.md",
    title: "Sales handbook (sample data)",
    text: `Sales are reported each month for four regions: North, South, East and West. Amounts are US dollars before tax.
A salesperson may give a discount of up to 10%. The regional director approves a larger one, up to 25%.`,
  },
  {
    source: "sample/travel-expenses.zh.md",
    title: "差旅报销制度（示例数据）",
    text: "员工出差须提前三天申请。住宿费每晚不超过500元，餐费每天不超过150元。回程后十个工作日内凭发票报销。",
  },
  {
    source: "sample/refund-policy.zh.md",
    title: "退款政策（示例数据）",
    text: "客户可在收货后30天内退货并获得全额退款。退款在5个工作日内原路退回；金额超过500美元的，须经理批准。",
  },
];

/** Loaded once, so that a restart does not bring back a row or a document that was deleted. */
export async function sampleData(db: Database, { knowledge }: { knowledge: Knowledge }): Promise<void> {
  const isFirstLoad = await db
    .kysely<Tables>()
    .insertInto("taskfleet_sample.loaded_samples")
    .values({ name: "analyst" })
    .onConflict((conflict) => conflict.doNothing())
    .returning("name")
    .executeTakeFirst();
  if (!isFirstLoad) return;
  await db.query(`
    insert into taskfleet_sample.sales (month, region, product, units, amount)
    select '2025-0' || month, region, product, units, units * price
    from generate_series(1, 6) as month,
      (values ('North', 12), ('South', 8), ('East', 15), ('West', 10)) as regions (region, size),
      (values ('Laptop', 899.00, 1), ('Monitor', 249.50, 2), ('Keyboard', 59.90, 4)) as products (product, price, demand),
      lateral (select size * demand + (month * size + demand) % 7 + month as units) as sold
    order by month, region, product`);
  for (const document of documents) await knowledge.add(document);
}
