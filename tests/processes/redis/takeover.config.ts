import { existsSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { defineAgent, defineConfig } from "taskfleet";

// Stands for a machine whose clock is wrong.
const skewMs = Number(process.env.CLOCK_SKEW_MS ?? 0);
const trueNow = Date.now;
Date.now = () => trueNow() + skewMs;

export default defineConfig({
  agents: [
    defineAgent({
      name: "waiter",
      description: "Runs until a file exists, and answers with its process's id",
      attempts: 100,
      async run({ taskId, metadata }) {
        console.log(`running ${taskId}`);
        if (process.env.FAILS) throw new Error("Not here");
        if (process.env.BLOCKS) {
          while (!existsSync(String(metadata.until))) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 10);
        }
        while (typeof metadata.until === "string" && !existsSync(metadata.until)) await sleep(10);
        return String(process.pid);
      },
    }),
  ],
});
