import { defineAgent, defineConfig, defineTool } from "taskfleet";
import { z } from "zod";

const file = defineTool({
  name: "file",
  description: "File a request",
  kind: "write",
  input: z.object({ text: z.string() }),
  output: z.object({ text: z.string() }),
  run: ({ text }) => ({ text }),
});

const filer = defineAgent({
  name: "filer",
  description: "Files requests",
  instructions: "File the request.",
  tools: [file],
  offline: ({ text, results }) =>
    results.length === 0 ? { calls: [{ tool: "file", arguments: { text } }] } : { answer: `Filed ${text}` },
});

const desk = defineAgent({
  name: "desk",
  description: "Passes requests on",
  delegates: ["filer"],
  run: async ({ text, delegate }) => `${process.env.DESK_GREETING ?? "Hello"}. ${(await delegate("filer", text)).text}`,
});

export default defineConfig({ agents: [desk, filer] });
