import { defineAgent, defineConfig, defineDatabase, defineTool, ToolError } from "taskfleet";
import { z } from "zod";

const DAY = 24 * 60 * 60_000;
const Invoice = z.object({ invoice: z.string() });

export const billing = defineDatabase({
  name: "billing",
  url: process.env.BILLING_URL,
  standIn: `
    create table if not exists invoices (id text primary key, due_on date not null, paid_on date, chased_on date);
    create table if not exists fees (invoice text not null, cents integer not null);
    insert into invoices values ('INV-7', '2020-01-31') on conflict do nothing`,
});

const claimOverdue = defineTool({
  name: "claim_overdue",
  description: "Marks the overdue invoices as chased, so that no later day chases them again",
  kind: "write",
  database: billing,
  input: z.object({ today: z.iso.date() }),
  output: z.object({ invoices: z.array(Invoice) }),
  async run({ today }, { db }) {
    const { rows } = await db.query<{ invoice: string }>(
      `update invoices set chased_on = $1 where due_on < $1 and paid_on is null and chased_on is null
       returning id as invoice`,
      [today],
    );
    return { invoices: rows };
  },
});

const sendMail = defineTool({
  name: "send_mail",
  description: "Sends a reminder. With no MAIL_URL it only prints one.",
  kind: "external",
  concurrency: 5,
  input: Invoice,
  output: z.object({}),
  async run({ invoice }, { signal }) {
    const body = `Please pay ${invoice} within three days.`;
    if (!process.env.MAIL_URL) {
      console.log(body);
      return {};
    }
    const reply = await fetch(process.env.MAIL_URL, { method: "POST", body, signal });
    const words = await reply.text();
    if (reply.status === 429) throw new ToolError("The mail server is busy", { retry: true });
    if (!reply.ok) throw new Error(`The mail server answered ${reply.status}: ${words}`);
    return {};
  },
});

const addFee = defineTool({
  name: "add_fee",
  description: "Adds the late fee to an invoice",
  kind: "write",
  database: billing,
  input: Invoice,
  output: z.object({}),
  async run({ invoice }, { db }) {
    await db.query("insert into fees values ($1, 500)", [invoice]);
    return {};
  },
});

const dunning = defineAgent({
  name: "dunning",
  description: "Chases one invoice",
  tools: [sendMail, addFee],
  accepts: Invoice,
  returns: z.object({ paid: z.boolean() }),
  async run(ctx) {
    await ctx.call(sendMail, ctx.data);
    const payment = await ctx.waitFor(`payment/${ctx.data.invoice}`, { timeoutMs: 3 * DAY });
    if (!payment) await ctx.call(addFee, ctx.data);
    return { paid: payment !== null };
  },
});

const overdue = defineAgent({
  name: "overdue",
  description: "Chases every overdue invoice",
  tools: [claimOverdue],
  delegates: [dunning],
  returns: z.object({ chased: z.int(), paid: z.int(), failed: z.int() }),
  async run(ctx) {
    const { invoices } = await ctx.call(claimOverdue, { today: ctx.today });
    const requests = invoices.map((data) => ({ data }));
    const results = await ctx.map(dunning, requests);
    const paid = results.filter(({ data }) => data?.paid).length;
    return { chased: results.length, paid, failed: results.filter(({ error }) => error).length };
  },
});

export default defineConfig({
  agents: [overdue, dunning],
  schedules: [
    // Monday's task stays open for three days, and must not keep Tuesday's from starting.
    {
      name: "weekdays",
      cron: "0 8 * * 1-5",
      timezone: "Europe/Berlin",
      agent: "overdue",
      text: "Chase",
      overlap: "allow",
    },
  ],
});
