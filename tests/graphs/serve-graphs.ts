import { afterAll, beforeAll } from "vitest";
import { defineAgent, type GraphAgent } from "../../sdk/index.ts";
import type { NewTask } from "../../sdk/client/index.ts";
import { startTestFleet, type TestFleet } from "../support/fleet.ts";
import { eventsOf, notesConfig } from "../support/notes.ts";
import type { ScriptedModel } from "../support/scripted-model.ts";
import { startScriptedOpenAi } from "../support/scripted-openai.ts";

type Options = Omit<GraphAgent<never>, "name" | "description" | "graph"> & Pick<GraphAgent, "graph">;

/** One fleet and one scripted model for a file's graphs, each of which is an agent of its key's name. */
export function serveGraphs(graphs: Record<string, Options | GraphAgent["graph"]>) {
  const rig = {
    fleet: undefined as unknown as TestFleet,
    model: undefined as unknown as ScriptedModel,
    async run(agent: string, request: Partial<NewTask> = {}) {
      const { id } = await rig.fleet.client.submit({ agent, ...(!request.data && { text: "Hello" }), ...request });
      return rig.outcome(id);
    },
    async outcome(id: string) {
      const events = await eventsOf(rig.fleet.client, id);
      const dataOf = (wanted: string) =>
        events.flatMap(({ type, data }) => (type === wanted ? [data as { text: string; data: unknown }] : []));
      return {
        ...(await rig.fleet.client.get(id)),
        events,
        tokens: dataOf("token")
          .map(({ text }) => text)
          .join(""),
        thoughts: dataOf("thought").map(({ text }) => text),
        progress: dataOf("progress").map(({ data }) => data),
      };
    },
  };
  beforeAll(async () => {
    rig.model = await startScriptedOpenAi([]);
    const model = { name: "openai:scripted", baseUrl: rig.model.url, apiKey: "key" };
    const agents = Object.entries(graphs).map(([name, given]) => {
      const options = typeof given === "function" ? { graph: given } : given;
      return defineAgent({ name, description: name, model, attempts: 1, ...options });
    });
    rig.fleet = await startTestFleet({ ...notesConfig, agents });
  });
  afterAll(async () => {
    await rig.fleet?.stop();
    await rig.model?.stop();
  });
  return rig;
}
