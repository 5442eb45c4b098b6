import { existsSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { defineAgent, defineConfig, defineTool } from "taskfleet";
import { z } from "zod";

const hold = defineTool({
  name: "hold",
  description: "Says that it has begun, and waits until a file exists",
  kind: "external",
  idempotent: true,
  concurrency: 1,
  timeoutMs: 120_000,
  input: z.object({ label: z.string(), file: z.string() }),
  output: z.object({}),
  async run({ label, file }) {
    console.log(`began ${label}`);
    while (!existsSync(file)) await sleep(10);
    return {};
  },
});

export default defineConfig({
  agents: [
    defineAgent({
      name: "caller",
      description: "Calls the tool",
      tools: [hold],
      run: async (ctx) => JSON.stringify(await ctx.call(hold, { label: ctx.text, file: String(ctx.metadata.file) })),
    }),
  ],
});
