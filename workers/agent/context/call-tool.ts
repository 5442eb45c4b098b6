import { z } from "zod";
import { ToolError, type Tool } from "../../../sdk/index.ts";
import { asStored, fingerprint } from "../../../shared/db/index.ts";
import { LeaseLost } from "../../../shared/errors.ts";
import { reviewsApproving, type SpanDetail } from "../../../shared/tasks/index.ts";
import { CallOutcome, hasLimits, type CallMeta, type NeedsApproval } from "../../../shared/tools/index.ts";
import type { Entry } from "../history/entry.ts";
import { LIMITS } from "../limits.ts";
import type { OpenSpan } from "../run/recorder.ts";
import { never, type Run } from "../run/run.ts";
import { sizeOf } from "../size-of.ts";
import type { ToolReply, ToolRequest } from "../tools/tool-client.ts";
import { withComment } from "../tools/tool-failure.ts";
import type { Send, ToolLine } from "../tools/tool-line.ts";
import { contentKey, isGuarded, pathOf, suspend, uniqueKey, type Frame } from "./frame.ts";
import { perform } from "./perform.ts";
import { attach } from "./report.ts";

const Arguments = z.record(z.string(), z.unknown());
const StoredCall = z.object({ fingerprint: z.string(), outcome: CallOutcome });
/** A result is shown in its event only up to this length of JSON. */
const MAX_SHOWN_OUTPUT = 16_384;

/** Where a call stands in its history. The rest is for an adopted tool, whose code runs inside the call. */
interface Making {
  key: string;
  /** Its part in the keys of the calls that its code makes. */
  name?: string;
  /** Takes the place of the tool client. It rejects only with a pause. */
  carry?(this: void, inside: Frame, request: ToolRequest): Promise<ToolReply>;
}

/** Calls a tool over MCP, or gives the outcome that an earlier run got. `name` tells the call from its siblings. */
export async function callTool(frame: Frame, tool: Tool, input: unknown, name?: string): Promise<CallOutcome> {
  const { run } = frame;
  if (!run.agent.tools?.some((listed) => listed.name === tool.name)) {
    throw new ToolError(`The agent ${run.agent.name} does not list the tool ${tool.name}`, { code: "not_allowed" });
  }
  const refusal = refusalOfSize(tool, input);
  if (refusal) return refusal;
  const given = Arguments.safeParse(asStored(input)).data;
  if (!given) throw new ToolError(`The arguments for ${tool.name} must be an object`, { code: "invalid_arguments" });

  const isRead = tool.kind === "read";
  // The node's own `interrupt()` has thrown, and this call comes from a `catch` or a `finally`. It must not be made,
  // since the node runs again once it has its answer. Throwing here would replace the interrupt and lose the question,
  // so it gets an empty result, which is discarded with the node's.
  if (!isRead && frame.flow.isLeaving?.()) return { status: "ok", output: {} };
  if (name === undefined && isRead)
    return performCall(frame, tool, given, { key: contentKey(frame, `read/${tool.name}`, given) });

  // A call that its caller has corrected has had no effect, so the next proposal needs no new name from the code. Every
  // replay meets the same corrections, and so numbers the proposals alike.
  const call = `call/${name ?? tool.name}`;
  const { uses } = frame.flow.place();
  const counter = `corrected/${pathOf(frame, call)}`;
  const corrections = uses.get(counter) ?? 0;
  const key = uniqueKey(
    frame,
    corrections === 0 ? call : `${call}#proposal-${corrections + 1}`,
    "give each call its own { key }",
  );
  const outcome = await performCall(frame, tool, given, { key });
  if (outcome.status === "error" && outcome.correction) uses.set(counter, corrections + 1);
  return outcome;
}

export function refusalOfSize({ name }: Tool, input: unknown): Extract<CallOutcome, { status: "error" }> | undefined {
  if (sizeOf(input, LIMITS.toolArguments.bytes).total <= LIMITS.toolArguments.bytes) return undefined;
  return { status: "error", code: "invalid_arguments", message: `The arguments for ${name} are too large` };
}

export async function performCall(
  frame: Frame,
  tool: Tool,
  given: Record<string, unknown>,
  { key, name, carry }: Making,
): Promise<CallOutcome> {
  const { run } = frame;
  const print = fingerprint([tool.name, given]);
  const value = await perform(frame, {
    key,
    name,
    kind: tool.kind === "read" ? "read" : "call",
    tool: tool.name,
    fingerprint: print,
    live: async (inside, entry) => ({
      fingerprint: print,
      outcome: await outcomeOf(inside, tool, given, entry, carry),
    }),
    accepts: (value) => StoredCall.parse(value).fingerprint === print,
    failureIn(value) {
      const { outcome } = StoredCall.parse(value);
      if (outcome.status === "ok") return undefined;
      // A retry may put a call that was refused to a person again.
      const wasRefused = outcome.code === "rejected" && !outcome.done && run.stored.waits.has(key);
      return { message: outcome.message, recorded: !wasRefused && (outcome.recorded ?? false) };
    },
  });
  const { outcome } = StoredCall.parse(value);
  const artifact = outcome.status === "ok" && tool.artifact?.(Arguments.parse(outcome.output));
  if (artifact) attach(frame, artifact);
  return outcome;
}

/** For hand-written code, to which a failure is an exception. */
export function outputOf(outcome: CallOutcome): unknown {
  if (outcome.status === "ok") return outcome.output;
  throw new ToolError(withComment(outcome), { code: outcome.code, correction: outcome.correction });
}

async function outcomeOf(
  frame: Frame,
  tool: Tool,
  given: Record<string, unknown>,
  entry: Entry,
  carry: Making["carry"],
): Promise<CallOutcome> {
  const { run, flow } = frame;
  const { key } = entry;
  if (run.claim.budget) await run.pay("toolCalls", key);
  const finished = announce(frame, tool, given, key);
  if (tool.kind !== "read" || tool.approval) await flow.beforeEffect();
  const reviews = tool.approval ? reviewsOf(run, tool.name, given).map(({ id }) => id) : undefined;
  let span: OpenSpan | undefined;
  const noteBegun = (): void => {
    span?.end({ cutOff: true });
    if (!run.stored.steps.has(announcedKey(key))) run.note(announcedKey(key), undefined, "pause");
  };
  const send = (turn?: CallMeta["turn"]): Promise<ToolReply> => {
    const { settings, tools } = run.runtime;
    span ??= run.recorder.begin("tool", tool.name, { input: given, ...(carry && { foreign: true }) });
    const trace = { id: run.claim.task.traceId, call: span.number };
    const request = {
      name: tool.name,
      arguments: given,
      meta: { taskId: run.request.taskId, lease: run.claim.lease, key, turn, reviews, trace },
      timeoutMs: (tool.timeoutMs ?? settings.toolTimeoutMs) + settings.leaseMs,
      signal: run.signal,
    };
    if (!carry) return tools.call(request).catch((error: unknown) => run.stop(error));
    return carry(frame, request).catch((pause: unknown) => {
      noteBegun();
      throw pause;
    });
  };
  const sent = !carry && needsLine(run, tool, entry) ? undefined : await send();
  // The tool service may know of a limit that this worker's config does not have yet.
  const reply = sent && sent.status !== "busy" ? sent : await sendInLine(run, tool, key, send);
  if (run.over) return never();
  if (reply.status === "in-line") {
    noteBegun();
    if (tool.kind !== "read") run.history.timelineOf(key).heldBack.add(reply.wait);
    return suspend(frame, key, reply.wait);
  }
  if (reply.status === "halt") {
    const { code, message } = reply;
    return code === "lease_lost" ? run.stop(new LeaseLost(run.request.taskId)) : run.diverge(entry, message);
  }
  span?.end(spanDetail(reply));
  if (reply.status === "approval") {
    const { approvalId, status: _status, ...wait } = reply;
    return suspend(frame, key, approvalId ?? { kind: "approval", ...wait });
  }
  entry.acted ||= isInLedger(tool, reply);
  // A node's retry policy may run it again within this run. That try must come to this call too, as a later run would.
  if (tool.kind !== "read" && (reply.status === "ok" || reply.done))
    entry.binding = { what: `called ${tool.name}`, finished: true };
  finished(reply);
  return reply;
}

/** The approvals that a graph's review has got for a call with these arguments. */
export function reviewsOf({ stored }: Run, tool: string, given: unknown): ReturnType<typeof reviewsApproving> {
  return stored.waits.size === 0 ? [] : reviewsApproving(stored.waits.values(), fingerprint([tool, given]));
}

/** A call that the ledger or an open approval will answer takes no place, and so must not wait behind those that do. */
function needsLine({ lines, stored }: Run, tool: Tool, { key, binding }: Entry): boolean {
  if (binding?.finished || stored.waits.get(key)?.state === "pending") return false;
  return hasLimits(tool) || lines.has(tool.name);
}

async function sendInLine(run: Run, tool: Tool, key: string, send: Send): ReturnType<ToolLine["call"]> {
  if (run.over) return never();
  const reply = await run.lineFor(tool).call(key, send);
  if (reply.status !== "in-line") run.runtime.advanceLine?.(tool.name);
  return reply;
}

const announcedKey = (key: string): string => `announced/${key}`;

/** A write that fails is rolled back with its row. An external call has its row from before it starts. */
function isInLedger({ kind }: Tool, outcome: CallOutcome): boolean {
  if (outcome.status === "ok") return kind !== "read";
  return outcome.recorded ?? (kind === "external" && outcome.code !== "invalid_arguments");
}

function spanDetail(reply: CallOutcome | NeedsApproval): SpanDetail {
  if (reply.status === "approval") return { cutOff: true };
  const { editedArguments, comment } = reply;
  const review = editedArguments === undefined && comment === undefined ? undefined : { editedArguments, comment };
  // A copy, because the agent may change its result before the span is written.
  if (reply.status === "ok") return { review, output: structuredClone(reply.output) };
  const { code, message, done, thrown, correction } = reply;
  return {
    review: correction ? { ...review, correction } : review,
    output: done ? undefined : thrown,
    error: { code, message },
  };
}

/** Emits `tool_start`, and returns the way to emit `tool_end`. A call that has waited has started already. */
function announce(frame: Frame, { name }: Tool, given: unknown, key: string): (outcome: CallOutcome) => void {
  const { run } = frame;
  const isHidden = isGuarded(frame);
  const call = { callId: fingerprint([run.claim.task.scope, key]).slice(0, 12), tool: name };
  const hasWaited = run.stored.waits.has(key) || run.stored.steps.has(announcedKey(key));
  if (!hasWaited) run.journal.emit({ type: "tool_start", data: { ...call, arguments: given } });
  const startedAt = performance.now();
  const isShown = (output: unknown): boolean => !isHidden && JSON.stringify(output).length <= MAX_SHOWN_OUTPUT;
  return (outcome) => {
    const durationMs = Math.round(performance.now() - startedAt);
    const result =
      outcome.status === "error"
        ? { ok: false, error: { code: outcome.code, message: isHidden ? `${name} failed` : outcome.message } }
        : { ok: true, output: isShown(outcome.output) ? outcome.output : undefined };
    run.journal.count({ toolCalls: 1 });
    run.journal.emit({ type: "tool_end", data: { ...call, durationMs, ...result } });
  };
}
