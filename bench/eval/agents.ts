import type { TestFleet } from "../../apps/launcher/testing.ts";
import { bundledConfig } from "../../bundled/index.ts";
import type { Agent } from "../../sdk/index.ts";
import { bundledAgents, withFleet, type Rig } from "./rig.ts";

/** Sends each bundled agent the first examples of its card, and reports how each task ended and what it wrote. */
export function evaluateAgents(examplesEach: number, rig: Rig) {
  const agents = bundledAgents().filter(({ offline }) => offline);
  return withFleet(rig, bundledConfig, async (fleet) => {
    const scenes = [];
    for (const agent of agents) {
      for (const text of agent.examples?.slice(0, examplesEach) ?? []) scenes.push(await play(fleet, agent, text, rig));
    }
    return scenes;
  });
}

async function play(fleet: TestFleet, { name: agent }: Agent, text: string, { miss }: Rig) {
  const task = await fleet.ask(text, { agent });
  if (task.state === "input-required") await fleet.client.cancel(task.id);
  const events = await fleet.events(task);
  const effects = new Set(
    bundledAgents().flatMap(({ tools = [] }) => tools.flatMap(({ name, kind }) => (kind === "read" ? [] : name))),
  );
  const ends = new Map(events.flatMap(({ type, data }) => (type === "tool_end" ? [[data.callId, data] as const] : [])));
  const calls = events.flatMap(({ type, data }) =>
    type === "tool_start" ? { ...data, ...ends.get(data.callId) } : [],
  );
  const written = ({ tool, arguments: given }: (typeof calls)[number]) => `${tool} ${JSON.stringify(given)}`;
  for (const call of calls) if (call.error) miss(text, `${written(call)}: ${call.error.message}`);
  if (task.error) miss(text, task.error.message);
  return {
    agent,
    text,
    state: task.state,
    error: task.error?.code,
    modelCalls: task.usage.modelCalls,
    calls: calls.map(written),
    writes: calls.filter(({ ok, tool }) => ok && effects.has(tool)).map(written),
    answer: task.text,
  };
}
