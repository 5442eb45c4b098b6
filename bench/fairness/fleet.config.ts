import { setTimeout as sleep } from "node:timers/promises";
import { defineAgent, defineConfig } from "taskfleet";

const timed = defineAgent({
  name: "timed",
  description: "Takes as many milliseconds as its text says, and answers with the time at which it began",
  async run({ text }) {
    const began = Date.now();
    await sleep(Number(text));
    return String(began);
  },
});

export default defineConfig({ agents: [timed] });
