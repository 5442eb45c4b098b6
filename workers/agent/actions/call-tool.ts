import { z } from "zod";
import { TaskError, ToolError, type Tool } from "../../../sdk/index.ts";
import { asStored, fingerprint } from "../../../shared/db/json.ts";
import { LeaseLost } from "../../../shared/tasks/refusal.ts";
import type { SpanDetail } from "../../../shared/tasks/spans.ts";
import { CallOutcome, type NeedsApproval } from "../../../shared/tools/call-protocol.ts";
import { contentKey, suspend, suspendIfCaught, uniqueKey, type Frame } from "../frame.ts";
import { never, type Run } from "../run.ts";
import { withComment } from "../tool-failure.ts";
import { attach } from "./report.ts";

const Arguments = z.record(z.string(), z.unknown());
const Remembered = z.object({ fingerprint: z.string(), outcome: CallOutcome });
/** A result is shown in its event only up to this length of JSON. */
const MAX_SHOWN_OUTPUT = 16_384;

/** Calls a tool over MCP, or gives the outcome that an earlier run got. `name` tells the call from its siblings. */
export async function callTool(frame: Frame, tool: Tool, input: unknown, name?: string): Promise<CallOutcome> {
  const { run } = frame;
  if (run.over) return never();
  if (!run.agent.tools?.some((listed) => listed.name === tool.name)) {
    throw new ToolError(`The agent ${run.agent.name} does not list the tool ${tool.name}`, { code: "not_allowed" });
  }
  const given = Arguments.safeParse(asStored(input)).data;
  if (!given) throw new ToolError(`The arguments for ${tool.name} must be an object`, { code: "invalid_arguments" });

  const paused = tool.kind === "read" ? undefined : suspendIfCaught(frame);
  if (paused) return paused;

  const release = run.hold();
  const key = await (name === undefined && tool.kind === "read"
    ? contentKey(frame, `read/${tool.name}`, given)
    : uniqueKey(frame, `call/${name ?? tool.name}`, "give each call its own { key }"));
  const reply = await outcomeOf(frame, tool, given, key).finally(release);
  const artifact = reply.status === "ok" && tool.artifact?.(Arguments.parse(reply.output));
  if (artifact) attach(frame, artifact);
  if (reply.status !== "approval") return reply;

  const { approvalId, request, expiresInMs } = reply;
  run.waitFor(approvalId ?? { kind: "approval", key: reply.key, fingerprint: reply.fingerprint, request, expiresInMs });
  return suspend(frame, reply.key);
}

/** For hand-written code, to which a failure is an exception. */
export function outputOf(outcome: CallOutcome): unknown {
  if (outcome.status === "ok") return outcome.output;
  throw new ToolError(withComment(outcome), { code: outcome.code });
}

async function outcomeOf(
  { run, flow }: Frame,
  tool: Tool,
  given: Record<string, unknown>,
  key: string,
): Promise<CallOutcome | NeedsApproval> {
  const print = fingerprint([tool.name, given]);
  const remembered = Remembered.safeParse(run.memory.steps.get(key)?.value).data;
  if (remembered) return remembered.fingerprint === print ? remembered.outcome : run.stop(diverged(key));

  if (run.claim.budget) await run.pay("toolCalls", key);
  const finished = announce(run, tool, given, key);
  if (tool.kind !== "read" || tool.approval) await flow.beforeEffect();
  const { settings, tools } = run.runtime;
  const span = run.recorder.begin("tool", tool.name, { input: given });
  const reply = await tools
    .call({
      name: tool.name,
      arguments: given,
      meta: {
        taskId: run.request.taskId,
        lease: run.claim.lease,
        key,
        trace: { id: run.claim.task.traceId, call: span.number },
      },
      patienceMs: (tool.timeoutMs ?? settings.toolTimeoutMs) + settings.leaseMs,
      signal: run.signal,
    })
    .catch((error: unknown) => run.stop(error));
  if (run.over) return never();
  if (reply.status === "halt") {
    const { code, message } = reply;
    return run.stop(code === "lease_lost" ? new LeaseLost(run.request.taskId) : new TaskError(message, { code }));
  }
  span.end(spanDetail(reply));
  if (reply.status === "approval") return reply;
  run.remember(key, { fingerprint: print, outcome: reply }, "call");
  finished(reply);
  return reply;
}

function spanDetail(reply: CallOutcome | NeedsApproval): SpanDetail {
  if (reply.status === "approval") return { cutOff: true };
  const { editedArguments, comment } = reply;
  const review = editedArguments === undefined && comment === undefined ? undefined : { editedArguments, comment };
  // A copy, because the agent may change its result before the span is written.
  if (reply.status === "ok") return { review, output: structuredClone(reply.output) };
  return { review, error: { code: reply.code, message: reply.message } };
}

export function diverged(key: string): TaskError {
  const message = `"${key}" was made before with other arguments. Put what can change between runs inside ctx.step()`;
  return new TaskError(message, { code: "replay_diverged" });
}

/** Emits `tool_start`, and returns the way to emit `tool_end`. A call that waited for approval has started already. */
function announce(run: Run, { name }: Tool, given: unknown, key: string): (outcome: CallOutcome) => void {
  const call = { callId: fingerprint([run.claim.task.scope, key]).slice(0, 12), tool: name };
  if (!run.memory.waits.has(key)) run.journal.emit({ type: "tool_start", data: { ...call, arguments: given } });
  const startedAt = performance.now();
  return (outcome) => {
    const durationMs = Math.round(performance.now() - startedAt);
    const result =
      outcome.status === "error"
        ? { ok: false, error: { code: outcome.code, message: outcome.message } }
        : { ok: true, output: JSON.stringify(outcome.output).length <= MAX_SHOWN_OUTPUT ? outcome.output : undefined };
    run.journal.count({ toolCalls: 1 });
    run.journal.emit({ type: "tool_end", data: { ...call, durationMs, ...result } });
  };
}
