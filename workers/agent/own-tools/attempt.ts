import { setTimeout as sleep } from "node:timers/promises";
import type { AdoptedTry, AttemptEnd, CallOutcome, CallReply } from "../../../shared/tools/index.ts";
import type { Frame } from "../context/frame.ts";
import type { ToolGate, ToolRequest } from "../tools/tool-client.ts";

const FIRST_REPORT_DELAY_MS = 50;
const MAX_REPORT_DELAY_MS = 1_000;
/** For this long after its run has ended, a worker tries to report an end, which spares a person the question. */
const KEEP_REPORTING_MS = 10 * 60_000;

/** The code has thrown a pause, or its run has paused around it. It begins again from its top, as its node does. */
export const PAUSED: AttemptEnd = { how: "put-off", outcome: { status: "later", message: "The call has paused" } };

export interface Attempt {
  /** The frame inside the call. */
  frame: Frame;
  gate: ToolGate;
  request: ToolRequest;
  adopted: AdoptedTry;
  /** It never rejects. */
  code(this: void, signal: AbortSignal): Promise<AttemptEnd>;
}

export interface Attended {
  end: AttemptEnd;
  /** What the ledger then has, if it has an outcome. */
  outcome?: CallOutcome;
}

/**
 * Runs the code of an external call whose intent is stored, and keeps the ledger told.
 *
 * The call outlives a run that ends for another cause, such as a lost lease or another call's outage, because the task's
 * next run needs its outcome.
 */
export async function attend(attempt: Attempt): Promise<Attended> {
  const { frame, gate, request, adopted, code } = attempt;
  const { run } = frame;
  const { leaseMs, toolTimeoutMs } = run.runtime.settings;
  let giveUpAt = Infinity;

  function tell(end?: AttemptEnd): Promise<CallReply> {
    const report = { scope: run.claim.task.scope, end };
    return gate.tell({ ...request, arguments: {}, meta: { ...request.meta, adopted: { ...adopted, report } } });
  }

  /** Only this process knows how the call ended, so it waits for the tool service rather than let a person be asked. */
  async function report(end: AttemptEnd): Promise<CallOutcome | undefined> {
    for (let ms = FIRST_REPORT_DELAY_MS; performance.now() < giveUpAt; ms = Math.min(ms * 2, MAX_REPORT_DELAY_MS)) {
      const reply = await tell(end);
      if (reply.status === "ok" || reply.status === "error") return reply;
      if (reply.status !== "later" || reply.noted) break;
      await sleep(ms, undefined, { ref: false });
    }
    return undefined;
  }

  const controller = new AbortController();
  let stop: (end: AttemptEnd) => void = () => {};
  const stopped = new Promise<AttemptEnd>((resolve) => (stop = resolve));
  const cutOff = (message: string): void =>
    stop({ how: "aborted", outcome: { status: "error", code: "aborted", message } });
  async function beat(): Promise<void> {
    if ((await tell()).status === "halt") cutOff("Its task ended during the call");
  }

  let end: AttemptEnd | undefined;
  const heartbeat = setInterval(() => void beat(), leaseMs / 3).unref();
  void run.outcome.then((outcome) => {
    giveUpAt = performance.now() + KEEP_REPORTING_MS;
    if (end) return;
    if (outcome?.type === "pause") return stop(PAUSED);
    // What the code asks of a run that is over never settles, so it may not be able to end.
    const graceMs = frame.within.at(-1)?.usesContext ? 0 : toolTimeoutMs;
    setTimeout(() => cutOff("Its worker gave up the task during the call"), graceMs).unref();
    void beat();
  });

  try {
    const running = run.over ? Promise.resolve(PAUSED) : code(controller.signal);
    end = await Promise.race([running, stopped]);
    if (end.how === "aborted") {
      controller.abort();
      void running.then((late) => (late.how === "returned" ? report(late) : undefined));
    }
    return { end, outcome: await report(end) };
  } finally {
    clearInterval(heartbeat);
  }
}
