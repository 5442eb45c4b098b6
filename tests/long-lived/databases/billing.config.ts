import { defineAgent, defineConfig, defineDatabase, defineTool } from "taskfleet";
import { z } from "zod";

const billing = defineDatabase({
  name: "billing",
  url: () => process.env.BILLING_URL,
  standIn: "create table if not exists fees (id serial, task_id uuid, text text not null)",
});

const addFee = defineTool({
  name: "add_fee",
  description: "Adds a fee, and counts them all",
  kind: "write",
  database: billing,
  input: z.object({}),
  output: z.object({ count: z.int() }),
  async run(_input, { db, taskId }) {
    await db.query("insert into fees (task_id, text) values ($1, $2)", [taskId, process.pid]);
    // A test may hold the tool here.
    await db.query("select pg_advisory_xact_lock_shared(7)");
    return { count: (await db.query("select from fees")).rowCount };
  },
});

export default defineConfig({
  agents: [
    defineAgent({
      name: "dunning",
      description: "Adds a fee",
      tools: [addFee],
      run: async (ctx) => `${(await ctx.call(addFee, {})).count} fees`,
    }),
  ],
});
