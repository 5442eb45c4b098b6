import { Message } from "../../../sdk/client/schemas.ts";
import { ToolError, type AgentInfo, type ChildResult } from "../../../sdk/index.ts";
import { asStored, fingerprint } from "../../../shared/db/json.ts";
import { leaveSteps, suspend, suspendIfCaught, uniqueKey, type Frame } from "../frame.ts";
import { never, type Run } from "../run.ts";
import { answersSoFar } from "./ask.ts";
import { diverged } from "./call-tool.ts";

type Relation = "delegates" | "handoffs";

/** The registered agents that the run's agent lists under any of these. */
export async function listedAgents(run: Run, ...relations: Relation[]): Promise<AgentInfo[]> {
  const lists = relations.flatMap((relation) => run.agent[relation] ?? []);
  if (lists.length === 0) return [];
  const registered = await run.read(run.runtime.registry.agents());
  const any = lists.includes("*");
  return registered.filter(
    ({ name, routable }) => lists.includes(name) || (any && routable && name !== run.agent.name),
  );
}

export async function delegate(
  frame: Frame,
  agent: string,
  request: string | Message,
  name?: string,
): Promise<ChildResult> {
  const { run } = frame;
  if (run.over) return never();
  const paused = suspendIfCaught(frame);
  if (paused) return paused;
  const input = Message.parse(asStored(typeof request === "string" ? { text: request } : request));
  const print = fingerprint([agent, input]);
  const key = await uniqueKey(frame, `delegate/${name ?? agent}`, "give each delegation its own { key }");

  const wait = run.memory.waits.get(key);
  if (wait && wait.fingerprint !== print) return run.stop(diverged(key));
  if (wait?.child) return wait.child;
  if (!wait) await checkListed(run, "delegates", agent);
  run.waitFor(wait?.id ?? { kind: "child", key, fingerprint: print, request: { agent }, input });
  return suspend(frame, key);
}

export async function handOff(frame: Frame, to: string, note: string): Promise<never> {
  const { run } = frame;
  const paused = suspendIfCaught(frame);
  if (paused) return paused;
  await checkListed(run, "handoffs", to);
  leaveSteps(frame);
  await run.endWhenQuiet(() => ({ type: "handoff", to, note, answers: answersSoFar(run) }));
  return never();
}

async function checkListed(run: Run, relation: Relation, agent: string): Promise<void> {
  const listed = run.agent[relation];
  if (listed !== "*" && listed?.includes(agent)) return;
  const names = (await listedAgentsHeld(run, relation)).map(({ name }) => name);
  if (names.includes(agent)) return;
  const may = names.length > 0 ? `It lists: ${names.join(", ")}` : "It lists none";
  throw new ToolError(`${run.agent.name} does not list "${agent}" under ${relation}. ${may}`, { code: "not_allowed" });
}

/** Counts as in flight, so that a sibling's pause waits for this delegation to join it. */
function listedAgentsHeld(run: Run, relation: Relation): Promise<AgentInfo[]> {
  return listedAgents(run, relation).finally(run.hold());
}
