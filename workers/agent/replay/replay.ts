import type { Artifact, Task } from "../../../sdk/client/schemas.ts";
import type { Trace } from "../../../sdk/client/traces.ts";
import type { Agent } from "../../../sdk/index.ts";
import { describeAgent, isRemote, type Registry } from "../../../shared/agents/index.ts";
import { asStored, fingerprint } from "../../../shared/db/index.ts";
import { SetupError } from "../../../shared/errors.ts";
import { groupBy } from "../../../shared/group-by.ts";
import { replaySegment, type Surroundings } from "./replay-segment.ts";
import type { Difference, ReplayReport } from "./report.ts";
import { segmentsOf } from "./segments.ts";

/**
 * Runs each task of a trace again on today's code. Each is given what was recorded, its children's results included, so
 * a difference shows at the agent that has changed and not at all those after it.
 */
export async function replay(
  trace: Trace,
  agents: Agent[],
  { settings, log }: Pick<Surroundings, "settings" | "log">,
): Promise<ReplayReport> {
  const { retryOf, timezone } = trace.replay;
  if (retryOf !== null) {
    throw new SetupError(
      `This task is a retry, and began half way. Replay the trace of ${retryOf}, which it went on from.`,
    );
  }
  if (trace.truncated) throw new SetupError("This trace lacks some of its tasks. Fetch it again, with no limit.");
  const own = agents.filter((agent) => !isRemote(agent));
  const surroundings: Surroundings = {
    trace,
    tasks: new Map(trace.tasks.map((task) => [task.id, task])),
    spansUnder: groupBy(trace.spans, ({ parentId }) => parentId),
    log,
    settings: { ...settings, timezone },
    registry: registryOf(trace, own),
  };
  const report: ReplayReport = { taskId: trace.taskId, matches: true, tasks: 0, calls: 0, differences: [], notes: [] };
  for (const task of trace.tasks) await replayTask(task, own, surroundings, report);
  if (report.tasks === 0) {
    const why = report.notes[0] ?? "No worker had taken the task when its trace was made.";
    throw new SetupError(`There is nothing to replay. ${why}`);
  }
  return { ...report, matches: report.differences.length === 0, notes: [...new Set(report.notes)] };
}

async function replayTask(
  task: Task,
  agents: Agent[],
  surroundings: Surroundings,
  report: ReplayReport,
): Promise<void> {
  const { trace } = surroundings;
  const { differences, notes } = report;
  const made: Artifact[] = [];
  let ran = false;
  let whole = task.state === "completed";

  for (const segment of segmentsOf(surroundings.spansUnder, task)) {
    const place = { taskId: task.id, agent: segment.agent };
    const agent = agents.find(({ name }) => name === segment.agent);
    if (!agent) {
      notes.push(`The config has no code for the agent "${segment.agent}", so it was not run.`);
      whole = false;
      continue;
    }
    if (agent.graph && task.id === trace.taskId && trace.replay.history.some((turn) => turn.agent === agent.name)) {
      notes.push(
        `The graph of ${agent.name} began from the transcript: a trace lacks the state that earlier tasks left.`,
      );
    }
    const { tape, ending, refused, artifacts } = await replaySegment(agent, segment, surroundings);
    if (refused !== undefined) {
      throw new SetupError(
        `${agent.name} cannot be replayed: it calls ${refused}, which the fleet cannot stand in for.`,
      );
    }
    if (ending) tape.finish();
    differences.push(...tape.findings.map((finding) => ({ ...place, ...finding })));
    if (ending && segment.ending)
      differences.push(...compare({ ...place, kind: "ending", name: "" }, segment.ending, ending));
    else if (tape.findings.length === 0) notes.push(`The trace ends before ${agent.name} did, and so did the replay.`);
    made.push(...artifacts);
    report.calls += tape.used;
    ran = true;
    whole &&= ending !== undefined;
  }

  if (ran) report.tasks++;
  if (!ran || !whole) return;
  for (const name of new Set([...task.artifacts, ...made].map((artifact) => artifact.name))) {
    const [recorded, replayed] = [task.artifacts, made].map((all) => all.findLast((each) => each.name === name));
    differences.push(...compare({ taskId: task.id, agent: task.agent, kind: "artifact", name }, recorded, replayed));
  }
}

function compare(place: Omit<Difference, "change">, recorded: unknown, replayed: unknown): Difference[] {
  if (fingerprint(recorded) === fingerprint(asStored(replayed))) return [];
  const change = recorded === undefined ? "added" : replayed === undefined ? "missing" : "changed";
  return [{ ...place, change, recorded, replayed }];
}

/** The fleet's agents as the trace has them, and as the config describes its own today. */
function registryOf(trace: Trace, own: Agent[]): Registry {
  const agents = [
    ...new Map([...trace.replay.agents, ...own.map(describeAgent)].map((info) => [info.name, info])).values(),
  ];
  return {
    agents: async () => agents,
    agent: async (name) => agents.find((agent) => agent.name === name),
    tools: async () => [],
  };
}
