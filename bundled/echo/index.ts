import { setTimeout as sleep } from "node:timers/promises";
import { z } from "zod";
import { defineAgent, defineConfig, TaskError } from "../../sdk/index.ts";

const Pace = z.object({
  chunks: z.coerce.number().int().min(1).max(1000).default(1),
  delayMs: z.coerce.number().min(0).max(600_000).default(0),
});

export const echo = defineAgent({
  name: "echo",
  description: "Answers with the text that it got, `metadata.chunks` times, `metadata.delayMs` apart. For tests.",
  routable: false,
  async run(ctx) {
    const pace = Pace.safeParse(ctx.metadata);
    if (!pace.success) {
      const faults = pace.error.issues.map(({ path, message }) => `metadata.${path.join(".")}: ${message}`);
      throw new TaskError(faults.join("; "), { state: "rejected", code: "invalid_metadata" });
    }
    const { chunks, delayMs } = pace.data;
    for (let sent = 0; sent < chunks; sent++) {
      if (sent > 0 && delayMs > 0) await sleep(delayMs, undefined, { signal: ctx.signal });
      ctx.write(ctx.text);
    }
  },
});

export const echoConfig = defineConfig({ agents: [echo] });
