import { defineAgent, defineConfig, defineTool } from "taskfleet";
import { z } from "zod";

const Item = z.object({ item: z.int() });
const write = defineTool({
  name: "write",
  description: "Stores a number, with nothing to keep it from being stored twice",
  kind: "write",
  input: Item,
  output: Item,
  async run({ item }, { db }) {
    await db.query("insert into written values ($1)", [item]);
    return { item };
  },
});

export default defineConfig({
  migrations: { written: "create table written (item integer not null)" },
  agents: [
    defineAgent({
      name: "parent",
      description: "Maps as many children as it is told",
      delegates: ["child"],
      async run(ctx) {
        const requests = Array.from({ length: Number(ctx.text) }, (_, item) => String(item));
        return (await ctx.map("child", requests, { concurrency: 5 })).map(({ text }) => text).join();
      },
    }),
    defineAgent({
      name: "child",
      description: "Writes its number. From HANG_AT on, it then hangs",
      tools: [write],
      async run(ctx) {
        const { item } = await ctx.call(write, { item: Number(ctx.text) });
        if (item >= Number(process.env.HANG_AT)) await new Promise(() => console.log("hanging"));
        return ctx.text;
      },
    }),
  ],
});
