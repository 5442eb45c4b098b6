import { createAgent } from "langchain";
import { defineAgent, defineConfig, defineTool } from "taskfleet";
import { analyst, analystConfig, router } from "taskfleet/bundled";
import { z } from "zod";

const ledger = defineTool({
  name: "read_ledger",
  description: "Reads one page of the ledger",
  kind: "read",
  // Postgres would put these keys in another order, if a reply were stored as jsonb.
  input: z.object({ section: z.string(), page: z.int() }),
  output: z.object({ rows: z.array(z.object({ line: z.int(), text: z.string() })) }),
  run: ({ page }) => ({
    rows: Array.from({ length: 40 }, (_, line) => ({ line, text: `Entry ${line} of page ${page}` })),
  }),
});

const pay = defineTool({
  name: "pay",
  description: "Pays",
  kind: "write",
  input: z.object({ payee: z.string() }),
  output: z.object({ paid: z.boolean() }),
  approval: true,
  async run({ payee }, { db }) {
    await db.query("insert into payments values ($1)", [payee]);
    return { paid: true };
  },
});

/** Each of the four forms of agent, on each of the models in MODELS. */
const agents = JSON.parse(process.env.MODELS ?? "[]").flatMap((model, number) => {
  const common = { model, compression: { keepTurns: 1 } };
  const clerk = { ...common, description: "Pays bills", tools: [ledger, pay] };
  const others = [`instructed-${number}`];
  return [
    defineAgent({ ...clerk, name: `instructed-${number}`, instructions: "Pay what is due." }),
    defineAgent({
      ...clerk,
      name: `graph-${number}`,
      graph: ({ model, tools }) => createAgent({ model, tools, systemPrompt: "Pay what is due." }),
    }),
    defineAgent({ ...router, ...common, name: `router-${number}`, delegates: others, handoffs: others }),
    defineAgent({ ...analyst, ...common, name: `analyst-${number}` }),
  ];
});

export default defineConfig({
  agents,
  migrations: { ...analystConfig.migrations, payments: "create table payments (payee text)" },
});
