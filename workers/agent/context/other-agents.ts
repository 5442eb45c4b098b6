import { Message } from "../../../sdk/client/schemas.ts";
import { ToolError, type AgentInfo } from "../../../sdk/index.ts";
import { faultInData } from "../../../shared/agents/index.ts";
import { asStored, fingerprint } from "../../../shared/db/index.ts";
import { describeIssues } from "../../../shared/errors.ts";
import type { Entry } from "../history/entry.ts";
import { checkSize, LIMITS } from "../limits.ts";
import { never, type Run } from "../run/run.ts";
import { answersSoFar } from "./ask.ts";
import { contentKey, leaveCalls, pathOf, pauseCaught, suspend, uniqueKey, type Frame } from "./frame.ts";
import { perform } from "./perform.ts";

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

/** For an agent's own code, which must be shown the same list on a replay, though the fleet has changed. */
export function reachableAgents(frame: Frame): Promise<unknown> {
  const live = async (): Promise<unknown> => asStored(await listedAgents(frame.run, "delegates", "handoffs"));
  return perform(frame, { key: contentKey(frame, "agents", null), kind: "read", live });
}

const ChildRequest = Message.partial({ text: true })
  .strict()
  .refine(({ text, data, files }) => [text, data, files].some((part) => part !== undefined), "It is empty");

/** What a child task is asked, from a request as an agent's code gives it. */
export function childInput(request: unknown): Message {
  checkSize(LIMITS.childInput, request);
  const given = asStored(typeof request === "string" ? { text: request } : request);
  // Strictly, since the likely mistake is to pass the data itself.
  const { data, error } = ChildRequest.safeParse(given);
  if (data) return { text: "", ...data };
  const whole = Message.safeParse(given).data;
  if (whole) return whole;
  const message = `A request to another agent is a text, or { text, data, files }. ${describeIssues(error)}`;
  throw new ToolError(message, { code: "invalid_arguments" });
}

/**
 * Gives the child's `ChildResult`. Data that does not fit gives a child that is rejected. With `checkFirst`, for a model
 * that can mend its request, it is an error, and no child is made.
 */
export async function delegate(
  frame: Frame,
  agent: string,
  request: unknown,
  name?: string,
  { checkFirst = false } = {},
): Promise<unknown> {
  const { run } = frame;
  const input = childInput(request);
  const print = fingerprint([agent, input]);
  const key = uniqueKey(frame, `delegate/${name ?? agent}`, "give each delegation its own { key }");
  const wait = run.stored.waits.get(key);

  async function live(inside: Frame): Promise<never> {
    if (!wait) await checkListed(run, "delegates", agent);
    if (!wait && checkFirst) await checkAccepted(run, agent, input.data);
    return suspend(inside, key, wait?.id ?? { kind: "child", key, fingerprint: print, request: { agent }, input });
  }
  function failureIn(): Entry["failure"] {
    if (wait?.state === "completed") return undefined;
    return { message: wait?.child?.error?.message ?? "", recorded: wait?.childIsFinal ?? false };
  }
  return perform(frame, { key, kind: "child", fingerprint: print, live, failureIn });
}

export async function handOff(frame: Frame, to: string, note: string): Promise<never> {
  const { run } = frame;
  if (run.over) run.noteWentOn();
  frame.flow.stopIfPauseCaught?.();
  if (frame.flow.isLeaving?.()) return run.stop(pauseCaught());
  const words = answersSoFar(run).map(({ question, answer: { text, data } }) => [question, text, data]);
  checkSize(LIMITS.handoff, [note, words]);
  await checkHandoff(run, to).finally(run.activity.hold());
  leaveCalls(frame);
  const timeline = run.history.timelineOf(pathOf(frame, "handoff"));
  await run.conclude(`hand off to ${to}`, timeline, () => ({ type: "handoff", to, note, answers: answersSoFar(run) }));
  return never();
}

/** The task's data goes with it, and so does the result that its caller was promised. */
async function checkHandoff(run: Run, to: string): Promise<void> {
  await checkListed(run, "handoffs", to);
  await checkAccepted(run, to, run.request.data);
  if (!run.agent.returns || run.claim.task.entryAgent !== run.agent.name) return;
  if ((await run.read(run.runtime.registry.agent(to)))?.returns) return;
  const message = `${run.agent.name} returns data, and so cannot hand its task to ${to}, which returns none. Delegate instead`;
  throw new ToolError(message, { code: "not_allowed" });
}

async function checkAccepted(run: Run, name: string, data: unknown): Promise<void> {
  const agent = await run.read(run.runtime.registry.agent(name));
  const fault = agent && faultInData(agent, data);
  if (fault) throw new ToolError(fault, { code: "invalid_arguments" });
}

export async function checkListed(run: Run, relation: Relation, agent: string): Promise<void> {
  const listed = run.agent[relation];
  if (listed !== "*" && listed?.includes(agent)) return;
  const names = (await listedAgents(run, relation)).map(({ name }) => name);
  if (names.includes(agent)) return;
  const may = names.length > 0 ? `It lists: ${names.join(", ")}` : "It lists none";
  throw new ToolError(`${run.agent.name} does not list "${agent}" under ${relation}. ${may}`, { code: "not_allowed" });
}
