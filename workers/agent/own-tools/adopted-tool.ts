import type { RunnableConfig } from "@langchain/core/runnables";
import { isGraphBubbleUp } from "@langchain/langgraph";
import { v7 } from "uuid";
import { z } from "zod";
import type { AdoptedCall } from "../../../sdk/adopt-tool.ts";
import { ToolError } from "../../../sdk/index.ts";
import { TIMEOUT_FUNCTION } from "../../../shared/checkpoints/index.ts";
import { derivedId, fingerprint, toJson } from "../../../shared/db/index.ts";
import { causeOf } from "../../../shared/errors.ts";
import {
  ADOPTED_TOOL,
  declaredTerms,
  MAX_OUTPUT_BYTES,
  standInFor,
  type Adoption,
  type AttemptEnd,
  type CallOutcome,
} from "../../../shared/tools/index.ts";
import { outputOf, performCall, refusalOfSize } from "../context/call-tool.ts";
import { contentKey, frames, pathOf, type Frame, type Place } from "../context/frame.ts";
import { resultMessage } from "../context/result-message.ts";
import { reviveError, storeError, type StoredError } from "../history/stored-error.ts";
import { countApart, type Counting } from "../langgraph/invocations/node-counters.ts";
import { nodeConfig } from "../langgraph/node-config.ts";
import { Outage } from "../outage.ts";
import { never, type Run } from "../run/run.ts";
import type { Review, ToolGate, ToolReply, ToolRequest } from "../tools/tool-client.ts";
import { editSchemaOf, parseArguments, readInvocation, type Invocation } from "./arguments.ts";
import { attend, PAUSED, type Attended } from "./attempt.ts";
import { addReview, handOver, returnedBy, reviveResult, storeResult, type Returned } from "./results.ts";

type Failed = Extract<CallOutcome, { status: "error" }>;

/** @langchain/mcp-adapters throws this at a caller with no tool call, if the server answers that the call failed. */
const McpRefusal = z.object({ name: z.literal("ToolException"), result: z.object({ isError: z.literal(true) }) });

/** In each execution of a node, the answers to a model's calls that have an effect. */
const answers = new WeakMap<Place, Map<string, Promise<unknown>>>();

/** The `AdoptionHost` of a worker. */
export function callAdopted(call: AdoptedCall): Promise<unknown> | undefined {
  const frame = frames.getStore();
  return frame && invokeOnce(frame, call);
}

/** Middleware may make one call of the model many times. It is made anew only after it has thrown, and so has not acted. */
async function invokeOnce(frame: Frame, call: AdoptedCall): Promise<unknown> {
  const invocation = readInvocation(call.input, call.config);
  const { isToolCall, callId, given } = invocation;
  if (call.options.kind === "read" || !isToolCall || !callId) return invoke(frame, call, invocation);

  const place = frame.flow.place();
  const known = answers.get(place) ?? new Map<string, never>();
  answers.set(place, known);
  const identity = fingerprint([frame.within.at(-1)?.name, callId, call.tool.name, given]);
  // A node's retry policy clears its uses, and the node then makes its calls from the first.
  const answer = (place.uses.has(identity) && known.get(identity)) || invoke(frame, call, invocation);
  place.uses.set(identity, 1);
  known.set(identity, answer);
  return answer.catch((error: unknown) => {
    if (known.get(identity) === answer) known.delete(identity);
    throw error;
  });
}

async function invoke(frame: Frame, call: AdoptedCall, invocation: Invocation): Promise<unknown> {
  const { name } = call.tool;
  const counting = countApart(frame, name);
  const { given, callId: id } = invocation;
  const adoption = adoptionOf(frame, call, await parseArguments(call.tool, invocation.args));
  const tool = standInFor(adoption);
  const refusal = refusalOfSize(tool, given);
  if (refusal) return failWith(refusal, { id, name });
  // As in `callTool`, this result is discarded with the node's.
  if (tool.kind !== "read" && frame.flow.isLeaving?.()) return "";

  // The graph's author gives no keys. Equal calls can stand in for each other, and one whose arguments have changed
  // leaves its effect unclaimed, which stops the run before it acts.
  const key = contentKey(frame, `${tool.kind === "read" ? "read" : "call"}/${name}`, given);
  const code = new ToolCode(call, invocation, adoption, key, counting);
  const part = fingerprint(key).slice(0, 12);
  const path = pathOf(frame, part);
  const outcome = await performCall(frame, tool, given, {
    key,
    name: part,
    carry: (inside, request) => code.carry(inside, request, path),
  });
  counting.catchUp();

  const { own } = code;
  if (outcome.status === "error") {
    if (own && "error" in own && outcome.thrown !== undefined && !outcome.done) throw own.error;
    return failWith(outcome, { id, name });
  }
  const returned = own && !("error" in own) ? own : await reviveResult(outcome.output, { id, name });
  return handOver(addReview(returned, id, outcome));
}

/**
 * The tool's own error is thrown again. Any other failure answers a model's call as a message, since middleware that
 * retries what throws would make a new call of one that was refused or may have taken effect.
 */
export function failWith(outcome: Failed, call: { id?: string; name: string }): unknown {
  if (outcome.thrown !== undefined && !outcome.done) throw reviveError(z.custom<StoredError>().parse(outcome.thrown));
  return call.id === undefined ? outputOf(outcome) : resultMessage(call, outcome);
}

/** The rules are the app's code, so they run here. The tool service holds the call to what they say. */
function adoptionOf({ run }: Frame, { tool, options }: AdoptedCall, input: unknown): Adoption {
  const { kind, approval } = options;
  const { name } = tool;
  // The promise of an async `when` must not pass for a yes.
  const said: unknown = typeof options.idempotent === "object" ? options.idempotent.when(input) : options.idempotent;
  const idempotent = Boolean(said) && !(said instanceof Promise);
  const adoption = { name, kind, idempotent, terms: declaredTerms(approval) };

  const { tenant, metadata, taskId, timezone } = run.request;
  const caller = { tenant, metadata, taskId, timezone };
  const rule = approval === true ? {} : approval;
  if (!rule || (rule.when && !rule.when(input, caller))) return adoption;
  const summary: unknown = rule.summary?.(input, caller) ?? `Call ${name}`;
  if (typeof summary !== "string") throw new TypeError(`The approval's summary of ${name} must be a string`);
  return { ...adoption, approval: { summary, expiresInMs: rule.expiresInMs, inputSchema: editSchemaOf(tool) } };
}

/** The part of one call that runs in the worker: the tool's code, between the gate and the ledger. */
class ToolCode {
  /** How the code ended in this run, if that is the call's outcome. It has all that storage would lose. */
  own: Returned | { error: unknown } | undefined;
  readonly #counting: Counting;
  readonly #call: AdoptedCall;
  readonly #invocation: Invocation;
  readonly #adoption: Adoption;
  readonly #key: string;
  #throwPause: (pause: unknown) => void = () => {};
  /** A result that is too large for the ledger, and that only the task's history keeps. */
  #large: CallOutcome | undefined;

  constructor(call: AdoptedCall, invocation: Invocation, adoption: Adoption, key: string, counting: Counting) {
    this.#call = call;
    this.#invocation = invocation;
    this.#adoption = adoption;
    this.#key = key;
    this.#counting = counting;
  }

  /** It rejects only with a pause that the code has thrown. The keys of the code's own calls begin with `path`. */
  async carry(inside: Frame, request: ToolRequest, path: string): Promise<ToolReply> {
    const { run, within } = inside;
    const { tools } = run.runtime;
    const asking = tools.gate ? this.#throughGate(inside, tools.gate, request) : tools.call(request);
    const reply = await asking.catch((error: unknown) => {
      if (isGraphBubbleUp(error)) throw error;
      return run.stop(error);
    });
    // The reply stands for the calls that the code made in earlier runs, as a step's result does.
    const inner = run.history.timelineOf(this.#key).claimInside(path);
    within.at(-1)?.entry.inner.push(...inner);
    return reply;
  }

  async #throughGate(inside: Frame, gate: ToolGate, given: ToolRequest): Promise<ToolReply> {
    const { run } = inside;
    const { kind, approval, idempotent } = this.#adoption;
    const { trace: _trace, ...meta } = given.meta;
    const request = { ...given, name: ADOPTED_TOOL, meta };
    // An approval that was asked for binds the call, whatever its rule says by now.
    const isFree = kind === "read" && !approval && !run.stored.waits.has(this.#key);

    for (;;) {
      const adopted = { ...this.#adoption, tryId: v7() };
      const leave = isFree
        ? { status: "proceed" as const, review: {} }
        : await gate.ask({ ...request, meta: { ...meta, adopted } });
      if (leave.status !== "proceed") return leave;

      const code = async (signal: AbortSignal): Promise<AttemptEnd> => {
        const end = await this.#run(inside, leave.review, signal);
        await this.#counting.stored();
        return end;
      };
      const { end, outcome } = await this.#unlessPaused(run, async () =>
        kind === "read" ? { end: await code(run.signal) } : attend({ frame: inside, gate, request, adopted, code }),
      );
      if (run.over) return never();
      if (end.how === "put-off") throw new Outage(end.outcome.message, { code: "tool_error", ...end.outcome });
      if (kind === "read") return this.#large ?? end.outcome;
      if (outcome) return outcome.status === "error" && outcome.done ? (this.#large ?? outcome) : outcome;

      // The outcome is unknown. The gate now has a person asked, unless the call may be repeated after a while.
      this.own = undefined;
      if (idempotent && end.how !== "returned") throw new Outage(end.outcome.message, end.outcome);
    }
  }

  /**
   * A pause is thrown on at once, because a node stops at whichever reaches it first, and that must be the one that was
   * asked first. The run then waits until the ledger has taken the attempt back.
   */
  #unlessPaused(run: Run, attempt: () => Promise<Attended>): Promise<Attended> {
    return new Promise((resolve, reject) => {
      let release: (() => void) | undefined;
      this.#throwPause = (pause) => {
        release = run.activity.hold();
        reject(pause);
      };
      attempt()
        .finally(() => release?.())
        .then(resolve, reject);
    });
  }

  async #run(inside: Frame, review: Review, stop: AbortSignal): Promise<AttemptEnd> {
    const { tool, config } = this.#call;
    const failure = (code: string, message: string): Failed => ({ status: "error", code, message, ...review });
    let { input } = this.#call;
    if (review.editedArguments !== undefined) {
      const edited = this.#invocation.edited(review.editedArguments);
      input = edited.input;
      try {
        await parseArguments(tool, edited.args);
      } catch (error) {
        const message = `The arguments as approved are invalid, so ${tool.name} was not run: ${causeOf(error)}`;
        return { how: "failed", outcome: { ...failure("invalid_arguments", message), recorded: true } };
      }
    }

    const { signal, release } = signalFor(config, stop);
    const idempotencyKey = derivedId(inside.run.claim.task.scope, this.#key);
    let returned: Returned;
    try {
      returned = await this.#counting.run(() =>
        returnedBy(() => this.#call.run(input, { ...config, signal }, idempotencyKey)),
      );
    } catch (error) {
      return this.#threw(error, failure);
    } finally {
      release();
    }

    this.own = returned;
    try {
      const outcome = {
        status: "ok" as const,
        output: storeResult(returned, this.#invocation.callId),
        ...review,
      };
      if (Buffer.byteLength(toJson(outcome.output)) <= MAX_OUTPUT_BYTES) return { how: "returned", outcome };
      this.#large = outcome;
      const message = `${tool.name} returned more than ${MAX_OUTPUT_BYTES} bytes, which were lost in a crash`;
      return { how: "returned", outcome: failure("invalid_output", message) };
    } catch (error) {
      const message = `${tool.name} returned something that cannot be stored: ${causeOf(error)}`;
      return { how: "returned", outcome: failure("invalid_output", message) };
    }
  }

  #threw(error: unknown, failure: (code: string, message: string) => Failed): AttemptEnd {
    if (isGraphBubbleUp(error)) {
      this.#throwPause(error);
      return PAUSED;
    }
    this.own = { error };
    const isToolError = error instanceof ToolError;
    if (isToolError && error.retry) {
      const { code, message, retry } = error;
      const afterMs = retry === true || !Number.isFinite(retry.afterMs) ? undefined : Math.max(0, retry.afterMs);
      return { how: "put-off", outcome: { status: "later", code, message, retryAfterMs: afterMs } };
    }
    const outcome = { ...failure(isToolError ? error.code : "tool_error", causeOf(error)), thrown: storeError(error) };
    return { how: isToolError || McpRefusal.safeParse(error).success ? "failed" : "threw", outcome };
  }
}

/**
 * LangGraph aborts a node's signal as soon as another call or node pauses or fails. A tool that was cut off by that would
 * have an unknown outcome for no fault of its own. So it hears only of a timeout, of its caller's own signal and of `stop`.
 */
function signalFor(
  config: RunnableConfig | undefined,
  stop: AbortSignal,
): { signal: AbortSignal; release: () => void } {
  const controller = new AbortController();
  const released = new AbortController();
  const node = nodeConfig()?.signal;
  const callers = config?.signal ?? node;
  const follow = (signal: AbortSignal, counts: () => boolean): void => {
    function abort(): void {
      if (counts()) controller.abort(signal.reason);
    }
    if (signal.aborted) abort();
    else signal.addEventListener("abort", abort, { signal: released.signal });
  };
  follow(stop, () => true);
  if (callers) follow(callers, () => !node?.aborted || isTimeout(callers.reason));
  return { signal: controller.signal, release: () => released.abort() };
}

function isTimeout(reason: unknown): boolean {
  return reason instanceof Error && (reason.name === "TimeoutError" || String(reason.stack).includes(TIMEOUT_FUNCTION));
}
