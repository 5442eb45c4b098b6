import { defineAgent, defineConfig } from "taskfleet";
import { releaseNotes } from "./graph.ts";

const releases = defineAgent({
  name: "releases",
  description: "Writes release notes from a list of changes",
  examples: ["Faster search; Dark mode"],
  graph: () => releaseNotes,
  input: ({ text }) => ({ changes: text.split(/\s*;\s*/) }),
  output: ({ published, title, draft }) => `Release ${published.length}: ${title}\n${draft}`,
});

export default defineConfig({ agents: [releases] });
